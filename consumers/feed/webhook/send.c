#include "consumers/feed/webhook/send.h"

#include <openssl/hmac.h>
#include <strings.h>

#include "consumers/feed/webhook/address.h"
#include "runtime/base/clock.h"

#define SIGNATURE_HEADER "X-LumiBase-Signature"
#define NEXT_SIGNATURE_HEADER SIGNATURE_HEADER "-Next"

enum { TIMEOUT_MS = 30000, KEPT_ANSWER_BYTES = 1024, MAX_HEADERS = 32, MAX_HEADER_SIZE = 4096 };

static const char *const OWN_HEADERS[] = {
    SIGNATURE_HEADER, NEXT_SIGNATURE_HEADER, "Content-Type", "Content-Length", "Host", "Connection",
    "Expect",         "Transfer-Encoding",   "Upgrade",
};

static bool is_header_name(const char *name) {
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    return size && size <= MAX_HEADER_SIZE && !name[size];
}

static bool is_header_value(const char *value) {
    size_t size = 0;
    while (value && value[size] >= ' ' && value[size] <= '~')
        size++;
    return value && size <= MAX_HEADER_SIZE && !value[size];
}

static struct error *check_header(const cJSON *header) {
    if (!is_header_name(header->string))
        return error_new(ERROR_INVALID, "a header's name is letters, digits, - and _");
    for (size_t i = 0; i < COUNT_OF(OWN_HEADERS); i++)
        if (strcasecmp(header->string, OWN_HEADERS[i]) == 0)
            return error_new(ERROR_INVALID, "the header %s is not a webhook's to set",
                             OWN_HEADERS[i]);
    if (!is_header_value(cJSON_GetStringValue(header)))
        return error_new(ERROR_INVALID,
                         "the header %s must be a string of at most %d printable ASCII characters",
                         header->string, MAX_HEADER_SIZE);
    return NULL;
}

struct error *webhook_check(const cJSON *webhook) {
    struct http_origin origin;
    if (json_get_text(webhook, "url"))
        TRY(error_wrap(http_origin_parse(json_get_text(webhook, "url"), &origin), "url"));
    if (cJSON_GetArraySize(json_get(webhook, "headers")) > MAX_HEADERS)
        return error_new(ERROR_INVALID, "a webhook has at most %d headers", MAX_HEADERS);
    CONFIG_EACH (header, json_get(webhook, "headers")) {
        TRY(check_header(header));
    }
    return NULL;
}

static bool webhook_has_secret(const cJSON *webhook) {
    const char *secret = json_get_text(webhook, "secret");
    return secret && *secret;
}

static void sign(struct buffer *signature, const char *secret, struct slice body) {
    long long now = clock_wall_us() / 1000000;
    struct buffer message = {0};
    buffer_printf(&message, "%lld.", now);
    buffer_put(&message, body.data, body.size);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    HMAC(EVP_sha256(), secret, (int)strlen(secret), (unsigned char *)message.data, message.size,
         digest, &size);
    buffer_free(&message);
    buffer_printf(signature, "t=%lld,v1=", now);
    buffer_put_hex(signature, (struct slice){(char *)digest, size});
}

static bool guard(void *allowed, const struct sockaddr *address) {
    return address_allowed(address, allowed);
}

struct error *webhook_send(const cJSON *allow_private, const cJSON *webhook, struct slice body,
                           http_done_fn *done, void *data, struct http_call **call) {
    if (!webhook_has_secret(webhook))
        return error_new(ERROR_INVALID, "not sent: the webhook %s",
                         webhook ? "has no secret to sign with" : "no longer exists");
    /* During a rotation the usual header keeps the old secret, for receivers that know no other. */
    const char *secret = json_get_text(webhook, "secret"),
               *old = json_get_text(webhook, "old_secret");
    bool overlaps = old && clock_wall_us() / 1000 < json_get_integer(webhook, "overlap_ends_ms");
    struct buffer signature = {0}, next = {0};
    sign(&signature, overlaps ? old : secret, body);
    if (overlaps)
        sign(&next, secret, body);
    struct http_field headers[3 + MAX_HEADERS] = {
        {"Content-Type", "application/json"},
        {SIGNATURE_HEADER, buffer_text(&signature)},
        {NEXT_SIGNATURE_HEADER, buffer_text(&next)},
    };
    struct http_call_options options = {
        .method = "POST",
        .url = json_get_text(webhook, "url"),
        .headers = headers,
        .header_count = overlaps ? 3 : 2,
        .body = body,
        .timeout_ms = TIMEOUT_MS,
        .max_body = KEPT_ANSWER_BYTES,
        .cuts_body = true,
        .guard = guard,
        .guard_data = (void *)allow_private,
    };
    CONFIG_EACH (header, json_get(webhook, "headers")) {
        if (options.header_count < COUNT_OF(headers))
            headers[options.header_count++] =
                (struct http_field){header->string, header->valuestring};
    }
    struct error *error = http_call_start(&options, done, data, call);
    buffer_free(&signature);
    buffer_free(&next);
    return error;
}

/* Marks a failure as an outage: the receiver accepts nothing at present, so the failure is not held
 * against any event. */
static void mark_outage(struct error *error, int64_t retry_after_ms) {
    char *wait = text_format("%lld", (long long)retry_after_ms);
    error_with_code(error, "OUTAGE");
    if (retry_after_ms)
        error_with(error, "retry_after_ms", wait);
    free(wait);
}

/* Whether the status blames what was sent, and not the receiver or the way to it. */
static bool refuses_content(int status) {
    return status == 400 || status == 409 || status == 413 || status == 422;
}

struct error *webhook_outcome(struct http_answer *answer, struct error *error) {
    if (error && error->kind == ERROR_PERMISSION_DENIED)
        error = error_wrap(error, "the address is private, and not in the feed's allow_private");
    if (error && error->kind != ERROR_TIMEOUT)
        mark_outage(error, 0);
    if (answer && answer->status / 100 != 2)
        error = error_new(refuses_content(answer->status) ? ERROR_INVALID : ERROR_UNAVAILABLE,
                          "the webhook answered %d%s", answer->status,
                          answer->redirect_url ? ", and redirects are not followed" : "");
    if (answer && (answer->status == 429 || answer->status == 503))
        mark_outage(error, answer->retry_after_ms);
    if (answer)
        error_with(error, "response_body", buffer_text(&answer->body));
    http_answer_free(answer);
    return error;
}
