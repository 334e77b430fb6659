#include <signal.h>
#include <unistd.h>

#include "runtime/entry/module.h"
#include "server/mcp/server.h"

/* There is nothing to save, and the read of stdin cannot be interrupted. */
static void stop(int number) {
    (void)number;
    _exit(EXIT_SUCCESS);
}

static int mcp_main(const struct invocation *call) {
    struct target target = {0};
    struct error *error = target_resolve(call, &target);
    if (!error) {
        signal(SIGINT, stop);
        signal(SIGTERM, stop);
        error = mcp_serve(&target, json_get_flag(call->params, "allow-delete"));
    }
    target_free(&target);
    return command_exit(error);
}

static const struct command_option options[] = {
    {"url", "URL", "The feed's server; else MOONTAIL_URL, else the running host's"},
    {"site", "SITE", "The site; else MOONTAIL_SITE, else that of the running host's feed"},
    {"token-file", "FILE", "Holds the API key's token; else MOONTAIL_TOKEN does"},
    {"allow-delete", NULL, "Also offer cdc_delete_subscription"},
    {0},
};

static const struct command commands[] = {
    {.name = "mcp",
     .summary = "Serve the change feed to an MCP client on stdio",
     .details = "Each tool call becomes a request to the feed's HTTP API with your token, so the "
                "client can do only what that key may.",
     .options = options,
     .examples = "moontail mcp --token-file feed.token\n"
                 "moontail mcp --url https://feed.example.com --site shop_eu --allow-delete",
     .main = mcp_main},
    {0},
};

const struct module mcp_module = {
    .name = "mcp",
    .commands = commands,
    .handlers = (const struct control_handler[]){{TARGET_REQUEST, target_handle}, {0}},
};
