/* The host's HTTP side: the kind `http.server`, and what answers its requests. */
#include "runtime/entry/module.h"
#include "runtime/commands/command.h"
#include "server/api/describe.h"
#include "server/api/exchange.h"
#include "server/api/samples.h"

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

static int openapi_main(const struct invocation *call) {
    (void)call;
    struct buffer text = {0};
    struct error *error = describe("server.api.openapi", &text);
    buffer_put_byte(&text, '\n');
    int code = error ? command_exit(error) : command_print(buffer_slice(&text));
    buffer_free(&text);
    return code;
}

static const struct command commands[] = {
    {.name = "generate openapi",
     .summary = "Print the HTTP API's OpenAPI document, as JSON",
     .examples = "moontail generate openapi > openapi.json",
     .main = openapi_main},
    {0},
};

const struct module api_module = {
    .name = "api",
    .kinds = (const struct kind *const[]){&http_server_kind, NULL},
    .commands = commands,
    .init = init,
    .shutdown = shut_down,
};
