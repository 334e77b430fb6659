#include "runtime/commands/builtin.h"

#include "runtime/commands/client.h"
#include "runtime/commands/manual.h"
#include "runtime/entry/module.h"
#include "runtime/host/requests.h"
#include "runtime/manifest/manifest.h"
#include "runtime/process/program.h"

static int reload_main(const struct invocation *call) {
    return command_exit(control_ask(call->manifest, "reload", call->params, NULL));
}

static int print_made(void (*make)(struct buffer *out)) {
    struct buffer out = {0};
    make(&out);
    int code = command_print(buffer_slice(&out));
    buffer_free(&out);
    return code;
}

static int man_main(const struct invocation *call) {
    (void)call;
    return print_made(manual_man_page);
}

static int completion_main(const struct invocation *call) {
    (void)call;
    return print_made(manual_bash_completion);
}

static int print_description(struct error *(*describe)(char **text)) {
    char *text = NULL;
    struct error *error = describe(&text);
    int code = error ? command_exit(error) : command_print(slice_of(text));
    free(text);
    return code;
}

static int schema_main(const struct invocation *call) {
    (void)call;
    return print_description(manifest_json_schema);
}

static int reference_main(const struct invocation *call) {
    (void)call;
    return print_description(manifest_reference);
}

static const struct command_option check_options[] = {
    {"sql", NULL, "Print the SQL that a DBA runs for a role that is not a superuser"}, {0}};
static const struct command_option exec_options[] = {
    {"as", "ENTRY", "Have only this entry's permissions, modules and limits"}, {0}};
static const struct command_option status_options[] = {{"json", NULL, "Print one JSON object"},
                                                       {0}};

static const struct command commands[] = {
    {.name = "init",
     .summary = "Write a manifest and a script that run as they are",
     .details = "They use SQLite, so they need no server. The console gets a new token, in "
                "operator.token. No file is ever overwritten.",
     .examples = "moontail init && moontail run\nmoontail init -c shop/moontail.yaml",
     .main = init_main},
    {.name = "check",
     .summary = "Find problems in the manifest, scripts and databases",
     .details = "Connects to each database, and prints each problem with its fix. It changes "
                "nothing, and works beside a running host.",
     .options = check_options,
     .examples = "moontail check\nmoontail check --sql > grants.sql",
     .main = check_main},
    {.name = "run",
     .summary = "Start every entry of the manifest",
     .details = "Runs until SIGINT or SIGTERM, then drains, stores checkpoints and exits 0. SIGHUP "
                "reloads. Under systemd, use Type=notify.",
     .examples = "moontail run\nmoontail run -c /etc/moontail/moontail.yaml --log-format json",
     .main = run_main},
    {.name = "exec",
     .operands = "SCRIPT [ARG...]",
     .summary = "Run one script against the databases and sources",
     .details = "Starts the manifest's databases and sources, but not its scripts, subscriptions "
                "or server. The script has every permission, and its arguments in `arg`; those "
                "after -- are never read as options. Exits when it returns: 1 if it raised.",
     .options = exec_options,
     .examples = "moontail exec report.lua 2024-02\nmoontail exec --as app:audit audit.lua",
     .main = exec_main},
    {.name = "status",
     .summary = "Show the state, lag and errors of the running host",
     .options = status_options,
     .examples = "moontail status\nmoontail status --json | jq '.entries[] | select(.error)'",
     .main = status_main},
    {.name = "reload",
     .summary = "Make the running host read its manifest again",
     .details =
         "An entry is replaced if its settings, secret files or scripts have changed, and so "
         "are those that depend on it. The rest keep running. A bad manifest changes "
         "nothing.",
     .examples = "moontail reload",
     .main = reload_main},
    {.name = "generate schema",
     .summary = "Print the manifest's JSON Schema, for editors",
     .examples = "moontail generate schema > moontail.schema.json",
     .main = schema_main},
    {.name = "generate reference",
     .summary = "Print every manifest field, as Markdown",
     .examples = "moontail generate reference | less",
     .main = reference_main},
    {.name = "generate man",
     .summary = "Print the man page",
     .examples = "moontail generate man | man -l -",
     .main = man_main},
    {.name = "generate completion",
     .summary = "Print the completion script for bash",
     .examples = "source <(moontail generate completion)",
     .main = completion_main},
    {0},
};

static const struct control_handler handlers[] = {
    {"reload", host_handle_reload}, {"status", host_handle_status}, {0}};

static const struct kind *const kinds[] = {&policy_kind, &process_kind, NULL};

const struct module builtin_module = {
    .name = "host", .kinds = kinds, .commands = commands, .handlers = handlers};
