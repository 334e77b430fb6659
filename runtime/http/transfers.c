#include "runtime/http/transfers.h"

#include "runtime/loop/loop.h"
#include "runtime/loop/timer.h"

enum { KEPT_CONNECTIONS = 64 };

struct watcher {
    uv_poll_t poll;
    curl_socket_t socket;
};

static CURLM *multi;
static struct timer *timer;

static void advance(curl_socket_t socket, int events) {
    int count;
    curl_multi_socket_action(multi, socket, events, &count);
    for (CURLMsg *message; multi && (message = curl_multi_info_read(multi, &count));) {
        char *owner;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
        struct transfer *transfer = (struct transfer *)owner;
        transfer->ended(transfer, message->data.result);
    }
}

static void on_timer(void *data) {
    (void)data;
    advance(CURL_SOCKET_TIMEOUT, 0);
}

static int set_timer(CURLM *owner, long delay_ms, void *data) {
    (void)owner;
    (void)data;
    if (delay_ms < 0)
        timer_stop(timer);
    else
        timer_start(timer, (uint64_t)delay_ms);
    return 0;
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    if (status < 0) /* reading or writing finds the cause */
        events = UV_READABLE | UV_WRITABLE;
    advance(CONTAINER_OF(poll, struct watcher, poll)->socket,
            (events & UV_READABLE ? CURL_CSELECT_IN : 0) |
                (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void free_watcher(uv_handle_t *handle) {
    free(CONTAINER_OF(handle, struct watcher, poll));
}

static int watch_socket(CURL *easy, curl_socket_t socket, int wanted, void *data, void *assigned) {
    (void)easy;
    (void)data;
    struct watcher *watcher = assigned;
    if (wanted == CURL_POLL_REMOVE) {
        if (watcher)
            uv_close((uv_handle_t *)&watcher->poll, free_watcher);
        return 0;
    }
    if (!watcher) {
        watcher = memory_alloc(sizeof *watcher);
        watcher->socket = socket;
        if (uv_poll_init_socket(loop_get(), &watcher->poll, socket) != 0) {
            free(watcher);
            return 0; /* the transfer times out; -1 would end every other too */
        }
        curl_multi_assign(multi, socket, watcher);
    }
    uv_poll_start(&watcher->poll,
                  (wanted & CURL_POLL_IN ? UV_READABLE : 0) |
                      (wanted & CURL_POLL_OUT ? UV_WRITABLE : 0),
                  on_ready);
    return 0;
}

/* A new transfer starts from a post, since the timer would make it wait for a millisecond. */
static void on_kick(struct post *post) {
    (void)post;
    advance(CURL_SOCKET_TIMEOUT, 0);
}

static struct post kick = {.run = on_kick};

struct error *transfer_create_handle(CURL **easy) {
    if (!multi && curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK &&
        (multi = curl_multi_init())) {
        timer = timer_create_for(on_timer, NULL);
        curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
        curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
        curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, (long)KEPT_CONNECTIONS);
    }
    *easy = multi ? curl_easy_init() : NULL;
    return *easy ? NULL : error_new(ERROR_INTERNAL, "cannot start libcurl");
}

void transfer_start(struct transfer *transfer) {
    curl_easy_setopt(transfer->easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(transfer->easy, CURLOPT_NOSIGNAL, 1L);
    /* Without this, ending a transfer would block the loop until its name look-up returns. */
    curl_easy_setopt(transfer->easy, CURLOPT_QUICK_EXIT, 1L);
    curl_easy_setopt(transfer->easy, CURLOPT_PRIVATE, transfer);
    curl_multi_add_handle(multi, transfer->easy);
    loop_post(&kick);
}

void transfer_end(struct transfer *transfer) {
    curl_multi_remove_handle(multi, transfer->easy);
    curl_easy_cleanup(transfer->easy);
}

void transfers_shutdown(void) {
    if (!multi)
        return;
    curl_multi_cleanup(multi);
    multi = NULL;
    timer_destroy(timer);
    loop_unpost(&kick);
}
