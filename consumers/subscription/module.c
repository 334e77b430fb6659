/* The engine's place in the host: its commands, its section of `status`, and its stored state. */
#include "runtime/entry/module.h"
#include "consumers/subscription/commands.h"
#include "consumers/subscription/engine.h"
#include "runtime/commands/table.h"
#include "runtime/log/log.h"

static const struct table_column columns[] = {
    {"SUBSCRIPTION", "id", TABLE_PLAIN},
    {"KIND", "kind", TABLE_PLAIN},
    {"STATE", "state", TABLE_PLAIN},
    {"SNAPSHOT", "snapshot", TABLE_PLAIN},
    {"LAG", "lag.events", TABLE_PLAIN},
    {"BEHIND", "lag.behind_ms", TABLE_MILLISECONDS},
    {"DELIVERED", "delivered", TABLE_PLAIN},
    {"FAILURES", "failures", TABLE_PLAIN},
    {0},
};

static void on_first_load(void *data, struct error *error) {
    (void)data;
    if (error && error->kind != ERROR_CANCELED)
        log_error(NULL, "cannot list the stored subscriptions: %s", error->message);
    error_free(error);
}

static void init(void) {
    retention_set_checkpoints(records_checkpoints);
    dormant_load(on_first_load, NULL);
}

const struct module subscription_module = {
    .name = "subscription",
    .commands = subscription_commands,
    .handlers = subscription_handlers,
    .status = &(const struct status_section){"subscriptions", status_write_all, columns},
    .migrations = "consumers/subscription/migrations/",
    .init = init,
    .shutdown = dormant_free,
};
