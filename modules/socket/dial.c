#include "modules/socket/dial.h"

#include <fcntl.h>
#include <sys/param.h>

#include "runtime/http/transfers.h"

struct dial {
    struct transfer transfer;
    dial_done_fn *done;
    void *data;
    char reason[CURL_ERROR_SIZE];
};

struct error *dial_parse(const char *host, int64_t port, struct http_origin *address) {
    if (port < 1 || port > UINT16_MAX)
        return error_new(ERROR_INVALID, "the port must be from 1 to 65535");
    bool needs_brackets = strchr(host, ':') && host[0] != '[';
    char *url = text_format(needs_brackets ? "http://[%s]:%d" : "http://%s:%d", host, (int)port);
    struct error *error = http_origin_parse(url, address);
    free(url);
    if (!error && !strpbrk(host, "/@?#%\\"))
        return NULL;
    error_free(error);
    return error_new(ERROR_INVALID, "the host must be a name or an IP address, and nothing more");
}

/* libcurl closes its descriptor with the handle, so the caller gets a duplicate. */
static struct error *take_descriptor(struct dial *dial, CURLcode code, int *fd) {
    if (code != CURLE_OK)
        return error_new(code == CURLE_OPERATION_TIMEDOUT ? ERROR_TIMEOUT : ERROR_UNAVAILABLE, "%s",
                         dial->reason[0] ? dial->reason : curl_easy_strerror(code));
    curl_socket_t socket = CURL_SOCKET_BAD;
    curl_easy_getinfo(dial->transfer.easy, CURLINFO_ACTIVESOCKET, &socket);
    *fd = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    return *fd < 0 ? error_from_errno("cannot keep the connection") : NULL;
}

static void on_ended(struct transfer *transfer, CURLcode code) {
    struct dial *dial = CONTAINER_OF(transfer, struct dial, transfer);
    int fd = -1;
    struct error *error = take_descriptor(dial, code, &fd);
    dial_done_fn *done = dial->done;
    void *data = dial->data;
    dial_cancel(dial);
    done(data, fd, error);
}

struct error *dial_start(const struct http_origin *address, uint64_t timeout_ms, dial_done_fn *done,
                         void *data, struct dial **started) {
    CURL *easy;
    TRY(transfer_create_handle(&easy));
    struct dial *dial = *started = memory_alloc(sizeof *dial);
    *dial = (struct dial){.transfer = {easy, on_ended}, .done = done, .data = data};
    char *url = text_format("http://%s:%d", address->host, address->port);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    free(url);
    curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)MIN(timeout_ms, INT32_MAX));
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, dial->reason);
    transfer_start(&dial->transfer);
    return NULL;
}

void dial_cancel(struct dial *dial) {
    if (!dial)
        return;
    transfer_end(&dial->transfer);
    free(dial);
}
