/* The host's HTTP side: the kind `http.server`, and what answers its requests. */
#include "runtime/entry/module.h"
#include "modules/api/exchange.h"
#include "modules/api/samples.h"

static int servers;

static void on_started(const struct entry *server) {
    (void)server;
    if (servers++ == 0)
        samples_start();
}

static void on_stopping(const struct entry *server) {
    exchanges_abandon(server);
    if (--servers == 0)
        samples_stop();
}

static void init(void) {
    static const struct http_handler handler = {exchange_begin, on_started, on_stopping};
    http_server_set_handler(&handler);
}

static void shut_down(void) {
    exchanges_shutdown();
    samples_forget();
}

const struct module api_module = {
    .name = "api",
    .kinds = (const struct kind *const[]){&http_server_kind, NULL},
    .init = init,
    .shutdown = shut_down,
};
