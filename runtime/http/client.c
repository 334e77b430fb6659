#include "runtime/http/client.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <strings.h>
#include <sys/param.h>

#include "runtime/http/transfers.h"

enum { DEFAULT_TIMEOUT_MS = 30000, MAX_BODY = 64 << 20, MAX_HEAD = 100 << 10 };

struct http_call {
    struct transfer transfer;
    struct curl_slist *headers;
    struct http_origin origin;
    struct http_call_options options; /* only its numbers and its guard outlive the start */
    http_done_fn *done;
    void *data;

    struct buffer body;
    size_t head_size;
    size_t counted; /* against the allowance */
    bool too_large;
    bool over_allowance;
    bool address_refused;
    bool address_allowed;
    char reason[CURL_ERROR_SIZE];
};

static char *lower_case(char *text) {
    for (char *at = text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return text;
}

/* URLs */

static CURLUcode read_address(CURLU *url, struct http_origin *origin) {
    char *host = NULL, *port = NULL;
    CURLUcode code = curl_url_get(url, CURLUPART_HOST, &host, 0);
    if (code == CURLUE_OK)
        code = strlen(host) < sizeof origin->host
                   ? curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT)
                   : CURLUE_BAD_HOSTNAME;
    if (port) {
        size_t size = strlen(host);
        size -= size > 1 && host[size - 1] == '.'; /* "example.com." is the same host */
        memcpy(origin->host, lower_case(host), size);
        origin->port = atoi(port);
    }
    curl_free(host);
    curl_free(port);
    return code;
}

struct error *http_origin_parse(const char *text, struct http_origin *origin) {
    *origin = (struct http_origin){.secure = strncasecmp(text, "https://", 8) == 0};
    if (!origin->secure && strncasecmp(text, "http://", 7) != 0)
        return error_new(ERROR_INVALID, "the URL must start with http:// or https://");
    CURLU *url = curl_url();
    CURLUcode code = curl_url_set(url, CURLUPART_URL, text, 0);
    if (code == CURLUE_OK)
        code = read_address(url, origin);
    curl_url_cleanup(url);
    if (code != CURLUE_OK)
        return error_new(ERROR_INVALID, "the URL is malformed: %s", curl_url_strerror(code));
    return NULL;
}

/* The request */

static bool is_token(const char *text) {
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("!#$%&'*+-.^_`|~", *at))
            return false;
    return *text != '\0';
}

static struct error *check_header(const struct http_field *header) {
    if (!is_token(header->name))
        return error_new(ERROR_INVALID, "a header's name must be letters, digits and dashes");
    if (strcasecmp(header->name, "content-length") == 0 ||
        strcasecmp(header->name, "transfer-encoding") == 0)
        return error_new(ERROR_INVALID, "the header %s is set from the body", header->name);
    for (const char *at = header->value; *at; at++)
        if (iscntrl((unsigned char)*at) && *at != '\t')
            return error_new(ERROR_INVALID, "the header %s holds a line break or control character",
                             header->name);
    return NULL;
}

/* libcurl 7.88 signs the headers that it is told to remove, and no server accepts that
 * signature. A signed request therefore removes none. */
static struct curl_slist *list_headers(const struct http_call_options *options) {
    struct curl_slist *list = options->aws ? NULL : curl_slist_append(NULL, "Expect:");
    bool typed = false;
    for (size_t i = 0; i < options->header_count; i++) {
        const struct http_field *header = &options->headers[i];
        /* To libcurl, "Name:" removes a header and "Name;" sends it empty. */
        char *line = header->value[strspn(header->value, " \t")]
                         ? text_format("%s: %s", header->name, header->value)
                         : text_format("%s;", header->name);
        list = curl_slist_append(list, line);
        free(line);
        typed |= strcasecmp(header->name, "content-type") == 0;
    }
    const char *untyped = options->aws ? "Content-Type: application/octet-stream" : "Content-Type:";
    return typed ? list : curl_slist_append(list, untyped);
}

static void set_method(CURL *easy, const char *method, struct slice body) {
    if (strcmp(method, "HEAD") == 0) {
        curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
        return;
    }
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method);
    if (body.size == 0 && (strcmp(method, "GET") == 0 || strcmp(method, "DELETE") == 0))
        return;
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.size);
    curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, body.size ? body.data : "");
}

static void set_signing(CURL *easy, const struct aws_signing *aws) {
    char *scope = text_format("aws:amz:%s:%s", aws->region, aws->service);
    curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, scope);
    curl_easy_setopt(easy, CURLOPT_USERNAME, aws->access_key_id);
    curl_easy_setopt(easy, CURLOPT_PASSWORD, aws->secret_access_key);
    free(scope);
}

/* The guard */

static bool judge(struct http_call *call, const struct sockaddr *address) {
    bool allowed = call->options.guard(call->options.guard_data, address);
    call->address_allowed |= allowed;
    call->address_refused |= !allowed;
    return allowed;
}

static curl_socket_t open_guarded(void *data, curlsocktype purpose, struct curl_sockaddr *target) {
    (void)purpose;
    if (!judge(data, &target->addr))
        return CURL_SOCKET_BAD;
    return socket(target->family, target->socktype | SOCK_CLOEXEC, target->protocol);
}

static int before_sending(void *data, char *peer, char *local, int peer_port, int local_port) {
    (void)local;
    (void)local_port;
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)peer_port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = v4.sin_port};
    bool allowed =
        inet_pton(AF_INET, peer, &v4.sin_addr) == 1
            ? judge(data, (struct sockaddr *)&v4)
            : inet_pton(AF_INET6, peer, &v6.sin6_addr) == 1 && judge(data, (struct sockaddr *)&v6);
    return allowed ? CURL_PREREQFUNC_OK : CURL_PREREQFUNC_ABORT;
}

static void set_guard(CURL *easy, struct http_call *call) {
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_guarded);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, call);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, before_sending);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, call);
}

/* The answer */

static size_t on_head(char *bytes, size_t one, size_t size, void *data) {
    (void)bytes;
    (void)one;
    struct http_call *call = data;
    call->head_size += size;
    return call->head_size > MAX_HEAD ? 0 : size;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *data) {
    (void)one;
    struct http_call *call = data;
    if (call->options.cuts_body) {
        size_t room = call->options.max_body - call->body.size;
        buffer_put(&call->body, bytes, size < room ? size : room);
        return size;
    }
    call->too_large = size > call->options.max_body - call->body.size;
    struct http_allowance *allowance = call->options.allowance;
    call->over_allowance = allowance && size > allowance->limit - allowance->used;
    if (call->too_large || call->over_allowance)
        return 0;
    if (allowance) {
        allowance->used += size;
        call->counted += size;
    }
    buffer_put(&call->body, bytes, size);
    return size;
}

static struct http_answer *take_answer(struct http_call *call) {
    CURL *easy = call->transfer.easy;
    struct http_answer *answer = memory_alloc(sizeof *answer);
    long status = 0;
    char *redirect_url = NULL;
    curl_off_t retry_after_s = 0;
    curl_easy_getinfo(easy, CURLINFO_RETRY_AFTER, &retry_after_s);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(easy, CURLINFO_REDIRECT_URL, &redirect_url);
    answer->status = (int)status;
    answer->redirect_url = text_copy(redirect_url);
    answer->retry_after_ms = MIN(MAX(retry_after_s, 0), INT32_MAX) * 1000;
    answer->body = call->body;
    call->body = (struct buffer){0};
    for (struct curl_header *header = NULL;
         (header = curl_easy_nextheader(easy, CURLH_HEADER, -1, header));) {
        answer->headers =
            memory_resize(answer->headers, answer->header_count + 1, sizeof *answer->headers);
        answer->headers[answer->header_count++] =
            (struct http_field){lower_case(text_copy(header->name)), text_copy(header->value)};
    }
    return answer;
}

static struct error *describe_failure(const struct http_call *call, CURLcode code) {
    if (code == CURLE_ABORTED_BY_CALLBACK || (call->address_refused && !call->address_allowed))
        return error_new(ERROR_PERMISSION_DENIED, "its address is not allowed");
    if (call->too_large)
        return error_new(ERROR_INVALID, "the answer is larger than %zu bytes",
                         call->options.max_body);
    if (call->over_allowance)
        return error_new(ERROR_UNAVAILABLE,
                         "the answers that are arriving at once are larger than %zu bytes together",
                         call->options.allowance->limit);
    if (call->head_size > MAX_HEAD)
        return error_new(ERROR_INVALID, "the answer's headers are larger than %d bytes", MAX_HEAD);
    struct error *error =
        error_new(code == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT : ERROR_UNAVAILABLE, "%s",
                  call->reason[0] ? call->reason : curl_easy_strerror(code));
    bool is_unreachable = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_CONNECT ||
                          code == CURLE_SSL_CONNECT_ERROR || code == CURLE_PEER_FAILED_VERIFICATION;
    return is_unreachable ? error_with_code(error, "UNREACHABLE") : error;
}

static void on_ended(struct transfer *transfer, CURLcode code) {
    struct http_call *call = CONTAINER_OF(transfer, struct http_call, transfer);
    struct http_answer *answer = code == CURLE_OK ? take_answer(call) : NULL;
    struct error *error = answer ? NULL : describe_failure(call, code);
    error_wrap(error, "request to %s:%d failed", call->origin.host, call->origin.port);
    http_done_fn *done = call->done;
    void *data = call->data;
    http_call_cancel(call);
    done(data, answer, error);
}

/* A call's life */

static void configure(struct http_call *call) {
    CURL *easy = call->transfer.easy;
    curl_easy_setopt(easy, CURLOPT_URL, call->options.url);
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "moontail/" MOONTAIL_VERSION);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->headers);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)call->options.timeout_ms);
    /* libcurl keeps the parsed certificates between connections only if they are in one file. */
    curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
    if (getenv("SSL_CERT_FILE"))
        curl_easy_setopt(easy, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, call->reason);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_head);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, call);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
    set_method(easy, call->options.method, call->options.body);
    if (call->options.aws)
        set_signing(easy, call->options.aws);
    if (call->options.guard)
        set_guard(easy, call);
}

struct error *http_call_start(const struct http_call_options *options, http_done_fn *done,
                              void *data, struct http_call **started) {
    struct http_origin origin;
    *started = NULL;
    TRY(http_origin_parse(options->url, &origin));
    if (!is_token(options->method))
        return error_new(ERROR_INVALID, "the method must be one word, such as GET");
    for (size_t i = 0; i < options->header_count; i++)
        TRY(check_header(&options->headers[i]));
    const struct aws_signing *aws = options->aws;
    if (aws && !(is_token(aws->region) && is_token(aws->service) && is_token(aws->access_key_id)))
        return error_new(ERROR_INVALID,
                         "AWS's region, service and access key id must each be one word");
    CURL *easy;
    TRY(transfer_create_handle(&easy));

    struct http_call *call = *started = memory_alloc(sizeof *call);
    *call = (struct http_call){.transfer = {easy, on_ended},
                               .headers = list_headers(options),
                               .origin = origin,
                               .options = *options,
                               .done = done,
                               .data = data};
    if (!options->timeout_ms)
        call->options.timeout_ms = DEFAULT_TIMEOUT_MS;
    if (call->options.timeout_ms > INT32_MAX)
        call->options.timeout_ms = INT32_MAX;
    if (!options->max_body || options->max_body > MAX_BODY)
        call->options.max_body = MAX_BODY;
    configure(call);
    transfer_start(&call->transfer);
    return NULL;
}

void http_call_cancel(struct http_call *call) {
    if (!call)
        return;
    transfer_end(&call->transfer);
    if (call->counted)
        call->options.allowance->used -= call->counted;
    curl_slist_free_all(call->headers);
    buffer_free(&call->body);
    free(call);
}

void http_answer_free(struct http_answer *answer) {
    if (!answer)
        return;
    for (size_t i = 0; i < answer->header_count; i++) {
        free((char *)answer->headers[i].name);
        free((char *)answer->headers[i].value);
    }
    free(answer->headers);
    buffer_free(&answer->body);
    free(answer->redirect_url);
    free(answer);
}

void http_client_shutdown(void) {
    transfers_shutdown();
}
