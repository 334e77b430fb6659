/* The command `verify`, for mirrors and projections. */
#include "runtime/entry/module.h"
#include "consumers/projection/projection.h"
#include "consumers/sink/sink.h"
#include "consumers/verify/verification.h"
#include "pipeline/source/source.h"
#include "runtime/commands/client.h"
#include "runtime/entry/host.h"

static struct error *check_is_mirror(const struct entry *entry) {
    const char *connector = entry->kind == &sink_kind ? config_text(entry->config, "use") : NULL;
    if (!connector || strcmp(connector, "sql") != 0)
        return error_new(ERROR_INVALID,
                         "%s is neither a sink with `use: sql` nor a projection, so it has no copy "
                         "to verify",
                         entry->id);
    if (!source_of(host_entry(config_text(entry->config, "from"))))
        return error_new(ERROR_INVALID,
                         "%s does not read from a database, so there is nothing to compare it with",
                         entry->id);
    return NULL;
}

/* Unless it fails, the call will be finished. */
static struct error *start(struct control_call *call, const cJSON *tables) {
    const char *name = json_get_text(call->params, "id");
    const struct subscription *subscription = subscription_find(name);
    struct entry *entry;
    TRY(host_find_entry(subscription ? subscription_info(subscription).options->owner : name,
                        &entry));
    if (tables && !tables->child)
        return usage_error("--tables names no table");
    if (entry->kind == &projection_kind) {
        if (tables)
            return usage_error("--tables is for a mirror, and %s is a projection", entry->id);
        projection_verify(call);
        return NULL;
    }
    TRY(check_is_mirror(entry));
    return verification_start(call, entry, tables, json_get_flag(call->params, "repair"));
}

static void handle_verify(struct control_call *call) {
    const char *list = json_get_text(call->params, "tables");
    cJSON *tables = list ? command_split_list(list) : NULL;
    struct error *error = start(call, tables);
    cJSON_Delete(tables);
    if (error)
        control_finish(call, error);
}

/* With no host, one is run without sources and consumers, which is enough for a projection. */
static int verify_main(const struct invocation *call) {
    struct host_plan plan = {.manifest = call->manifest, .tiers = TIERS_THROUGH(TIER_RESOURCE)};
    return command_exit(control_ask_or_host(&plan, call->name, call->params));
}

static const struct command commands[] = {
    {.name = "verify",
     .operands = "ID",
     .summary = "Compare a mirror or a projection with its source",
     .details = "It names the rows that are missing, extra or changed, and then exits 1. Writes "
                "may go on meanwhile. A mirror must be running.",
     .options = (const struct command_option[]){{"tables", "A,B", "Only these tables of a mirror"},
                                                {"repair", NULL, "Mend the rows that differ"},
                                                {0}},
     .examples = "moontail verify mirror\n"
                 "moontail verify mirror --tables public.posts --repair",
     .main = verify_main},
    {0},
};

const struct module verify_module = {
    .name = "verify",
    .commands = commands,
    .handlers = (const struct control_handler[]){{"verify", handle_verify}, {0}},
};
