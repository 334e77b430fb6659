/* The commands `projection verify` and `projection rebuild`. */
#include "runtime/entry/module.h"
#include "consumers/projection/projection.h"
#include "consumers/subscription/operate.h"
#include "runtime/commands/client.h"
#include "runtime/commands/command.h"
#include "runtime/control/control.h"
#include "runtime/entry/host.h"
#include "runtime/script/task.h"

static void on_answered(struct method_call *method_call, struct error *error) {
    struct control_call *call = method_call->data;
    if (method_call->answer)
        control_write(call, slice_of(method_call->answer));
    control_finish(call, error);
}

static void on_canceled(struct control_call *call) {
    const struct method_call *method_call = call->data;
    task_cancel(method_call->task, error_new(ERROR_CANCELED, "interrupted"));
}

static int push_is_live(lua_State *L, struct method_call *method_call) {
    lua_pushboolean(L, method_call->projection->lifecycle.subscription != NULL);
    return 1;
}

static struct error *find_projection(const struct control_call *call,
                                     struct projection **projection) {
    struct entry *entry;
    TRY(host_find_entry(json_get_text(call->params, "id"), &entry));
    if (entry->kind != &projection_kind)
        return error_new(ERROR_INVALID, "%s is a %s, not a cdc.projection", entry->id,
                         entry->kind->name);
    *projection = entry->instance;
    if ((*projection)->lifecycle.phase >= CONSUMER_CLOSING || (*projection)->lifecycle.is_stopping)
        return error_new(ERROR_UNAVAILABLE, "%s is restarting; try again", entry->id);
    return NULL;
}

static void run_method(struct control_call *call, const char *method) {
    struct projection *projection = NULL;
    struct error *error = find_projection(call, &projection);
    if (error) {
        control_finish(call, error);
        return;
    }
    struct method_call *method_call = method_call_start(&(struct method_call){
        .projection = projection,
        .method = method,
        .push = push_is_live,
        .done = on_answered,
        .data = call,
    });
    if (method_call) {
        call->data = method_call;
        call->canceled = on_canceled;
    }
}

void projection_verify(struct control_call *call) {
    run_method(call, json_get_flag(call->params, "repair") ? "repair" : "verify");
}

static void on_revived(void *call, struct error *error) {
    if (error)
        control_finish(call, error);
    else
        run_method(call, "rebuild");
}

/* A stale subscription delivers again only after a snapshot, so a rebuild requests one. */
static void handle_rebuild(struct control_call *call) {
    struct projection *projection = NULL;
    error_free(find_projection(call, &projection));
    struct subscription *subscription = projection ? projection_subscription(projection) : NULL;
    enum subscription_state state =
        subscription ? subscription_info(subscription).state : SUBSCRIPTION_ACTIVE;
    if (state == SUBSCRIPTION_STALE)
        subscription_snapshot(subscription, (struct backfill_request){.discards_backlog = true},
                              "projection rebuild", on_revived, call);
    else if (state == SUBSCRIPTION_DEAD)
        subscription_revive(subscription, "projection rebuild", on_revived, call);
    else
        run_method(call, "rebuild");
}

/* With no host running, only the databases start. */
static int ask(const struct invocation *call, const char *name) {
    struct host_plan plan = {.manifest = call->manifest, .tiers = TIERS_THROUGH(TIER_RESOURCE)};
    return command_exit(control_ask_or_host(&plan, name, call->params));
}

static int verify_main(const struct invocation *call) {
    return ask(call, "projection verify");
}

static int rebuild_main(const struct invocation *call) {
    return ask(call, "projection rebuild");
}

static const struct command commands[] = {
    {
        .name = "projection verify",
        .operands = "ID",
        .summary = "Compare a projection with its source rows",
        .details = "Recomputes every target twice, in short transactions that are rolled back. "
                   "Exits 1 and "
                   "names the targets that have drifted, fail, or differ between the two runs.",
        .options =
            (const struct command_option[]){
                {"repair", NULL, "Recompute the targets that have drifted"}, {0}},
        .examples = "moontail projection verify app:user_points",
        .main = verify_main,
    },
    {
        .name = "projection rebuild",
        .operands = "ID",
        .summary = "Recompute all of a projection",
        .details =
            "It works in short transactions, beside live changes, and never empties the output. "
            "If it is interrupted, the host or the next such command goes on with it.",
        .examples = "moontail projection rebuild app:user_points",
        .main = rebuild_main,
    },
    {0},
};

static const struct control_handler handlers[] = {
    {"projection verify", projection_verify},
    {"projection rebuild", handle_rebuild},
    {0},
};

static const struct kind *const kinds[] = {&projection_kind, NULL};

const struct module projection_module = {
    .name = "projection",
    .kinds = kinds,
    .commands = commands,
    .handlers = handlers,
};
