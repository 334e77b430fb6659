#include "pipeline/commands/commands.h"
#include "pipeline/source/operation.h"
#include "runtime/commands/client.h"
#include "runtime/entry/host.h"

struct error *source_named(const char *name, struct source **source) {
    struct entry *entry;
    TRY(host_find_entry(name ? name : "", &entry));
    *source = source_of(entry);
    return *source
               ? NULL
               : error_new(ERROR_INVALID, "%s is a %s, not a source", entry->id, entry->kind->name);
}

static const struct {
    const char *warning;
    const char *outcome;
} operations[] = {
    [SOURCE_RESET] = {"will give up its place in the database and capture from now on. Changes "
                      "that it has not stored are lost, and every reader is told of the gap.",
                      "was reset and is running; give its subscriptions a snapshot with `moontail "
                      "subscription snapshot`"},
    [SOURCE_ACCEPT] = {"will take the masked table's new columns as right, and hide only those "
                       "that `mask` names now. `moontail status` shows the change.",
                       "has accepted the change and is running"},
    [SOURCE_DROP] =
        {"will stop, and remove what it created in the database: its slot and "
         "publication, or its outbox and triggers. Its journal stays.",
         "was dropped; take it out of the manifest, or its next start sets it up again"},
};

static enum source_operation operation_of(const struct control_call *call) {
    return (enum source_operation)((uint64_t)json_get_integer(call->params, "operation") %
                                   COUNT_OF(operations));
}

static void on_done(void *data, struct error *error) {
    struct control_call *call = data;
    if (!error)
        control_note(call, "%s %s", json_get_text(call->params, "id"),
                     operations[operation_of(call)].outcome);
    control_finish(call, error);
}

void source_handle(struct control_call *call) {
    struct source *source;
    struct error *error = source_named(json_get_text(call->params, "id"), &source);
    if (!error)
        error = source_operate(source, operation_of(call), on_done, call);
    if (error)
        control_finish(call, error);
}

static struct error *operate(const struct invocation *call, enum source_operation what) {
    const char *id = json_get_text(call->params, "id");
    TRY(command_confirm(call, "The source %s %s", id, operations[what].warning));
    cJSON_AddNumberToObject(call->params, "operation", what);
    struct host_plan plan = {
        .manifest = call->manifest, .tiers = TIERS_THROUGH(TIER_RESOURCE), .only = id};
    return control_ask_or_host(&plan, "source", call->params);
}

int source_reset_main(const struct invocation *call) {
    return command_exit(operate(call, SOURCE_RESET));
}

int source_accept_main(const struct invocation *call) {
    return command_exit(operate(call, SOURCE_ACCEPT));
}

int source_drop_main(const struct invocation *call) {
    return command_exit(operate(call, SOURCE_DROP));
}
