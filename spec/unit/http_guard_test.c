/* The HTTP client's address guard, against a loopback server of this test's own. */
#undef NDEBUG
#include <arpa/inet.h>
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "runtime/http/client.h"
#include "runtime/loop/loop.h"

static int listener;
static atomic_int connections, requests, proxied_requests;
static char *url;

static void *serve(void *unused) {
    static const char answer[] = "HTTP/1.1 204 No Content\r\n\r\n";
    for (int peer; (peer = accept(listener, NULL, NULL)) >= 0; close(peer)) {
        connections++;
        for (char request[4096] = ""; read(peer, request, sizeof request - 1) > 0;) {
            requests++;
            proxied_requests += strncmp(request, "GET http://", 11) == 0;
            if (write(peer, answer, sizeof answer - 1) < 0)
                break;
        }
    }
    return unused;
}

static void listen_on_loopback(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    assert(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 8) == 0);
    assert(getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    url = text_format("http://127.0.0.1:%d/", ntohs(address.sin_port));
}

static bool guard(void *verdict, const struct sockaddr *address) {
    assert(((const struct sockaddr_in *)address)->sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    return *(bool *)verdict;
}

static void on_done(void *status, struct http_answer *answer, struct error *error) {
    assert(answer || error->kind == ERROR_PERMISSION_DENIED);
    *(int *)status = answer ? answer->status : -1;
    http_answer_free(answer);
    error_free(error);
}

/* Whether a request got through. */
static bool get(bool verdict) {
    struct http_call_options options = {
        .method = "GET", .url = url, .guard = guard, .guard_data = &verdict};
    struct http_call *call;
    int status = 0;
    assert(!http_call_start(&options, on_done, &status, &call));
    while (!status)
        uv_run(loop_get(), UV_RUN_ONCE);
    return status == 204;
}

int main(void) {
    pthread_t server;
    loop_init();
    listen_on_loopback();
    assert(pthread_create(&server, NULL, serve, NULL) == 0);
    setenv("http_proxy", url, true);
    setenv("no_proxy", "", true);
    setenv("NO_PROXY", "", true);

    assert(!get(false) && connections == 0);
    assert(get(true) && get(true) && connections == 1 && proxied_requests == 0);
    assert(!get(false) && requests == 2); /* the kept connection is judged again */

    http_client_shutdown();
    assert(loop_run());
    shutdown(listener, SHUT_RDWR);
    pthread_join(server, NULL);
    free(url);
    return 0;
}
