/* The life of a projection: set up its tables, open its subscription, then fill and keep up. The
 * subscription comes before the fill, so that no change falls between them. */
#include "consumers/projection/projection.h"

#include "consumers/projection/coverage.h"
#include "runtime/script/binding.h"

enum { BATCH_EVENTS_AT_MOST = 20000, BATCH_BYTES = 4 << 20 };

/* NULL for an input. */
static struct source *source_behind(const struct projection *projection) {
    return upstream_source(projection->lifecycle.from);
}

static struct projection *projection_of(struct consumer_entry *lifecycle) {
    return CONTAINER_OF(lifecycle, struct projection, lifecycle);
}

/* A batch that is out is simply abandoned: handling it again is harmless. */
static void abandon(struct consumer_entry *lifecycle) {
    struct error *reason = error_new(ERROR_CANCELED, "%s is stopping", lifecycle->entry->id);
    method_calls_abort(projection_of(lifecycle), reason);
    error_free(reason);
}

static void release(struct consumer_entry *lifecycle) {
    abandon(lifecycle);
    routes_clear(projection_of(lifecycle)->routes);
    consumer_entry_released(lifecycle);
}

static bool wants(void *data, const struct relation *relation) {
    const struct projection *projection = data;
    return routes_want(projection->routes, relation);
}

static bool gather(void *data, const struct event *event) {
    struct projection *projection = data;
    return routes_add(projection->routes, event);
}

static int push_routes(lua_State *L, struct method_call *method_call) {
    routes_push(L, method_call->projection->routes);
    return 1;
}

static int push_malformed(lua_State *L, struct method_call *method_call) {
    binding_push_bytes(L, method_call->projection->batch->events[0].after);
    return 1;
}

static int push_backfill(lua_State *L, struct method_call *method_call) {
    const struct projection *projection = method_call->projection;
    const struct batch *batch = projection->batch;
    lua_newtable(L);
    for (size_t i = 0, count = 0; i < batch->tables->count; i++) {
        CONFIG_EACH (table, config_get(projection->lifecycle.entry->config, "tables")) {
            if (!relation_matches(batch->tables->items[i], table->string))
                continue;
            lua_newtable(L);
            binding_set_text(L, "table", table->string);
            binding_set_text(L, "where", batch->coverage[i].where);
            lua_pushboolean(L, batch->coverage[i].needed);
            lua_setfield(L, -2, "needed");
            lua_rawseti(L, -2, (lua_Integer)++count);
        }
    }
    return 1;
}

static void on_handled(struct method_call *method_call, struct error *error) {
    struct projection *projection = method_call->projection;
    if (!error && method_call->push == push_routes)
        routes_clear(projection->routes);
    const struct batch *batch = projection->batch;
    projection->batch = NULL;
    subscription_delivered(projection->lifecycle.subscription, batch, error, 0);
}

static void deliver(void *data, const struct batch *batch) {
    struct projection *projection = data;
    struct method_call method_call = {
        .projection = projection, .method = "handle", .push = push_routes, .done = on_handled};
    if (batch->kind == BATCH_MALFORMED) {
        method_call.method = "set_aside";
        method_call.push = push_malformed;
    } else if (batch->kind == BATCH_SNAPSHOT_BEGIN) {
        method_call.method = "backfill";
        method_call.push = push_backfill;
    }
    for (size_t i = 0; i < batch->count && batch->kind == BATCH_EVENTS; i++)
        routes_add(projection->routes, &batch->events[i]);
    projection->batch = batch;
    method_call_start(&method_call);
}

static struct consumer_policy policy(void *data) {
    (void)data;
    return (struct consumer_policy){
        .ops = OPS_CHANGES | OP_BIT(OP_SCHEMA),
        .batch_size = BATCH_EVENTS_AT_MOST,
        .batch_bytes = BATCH_BYTES,
        .refreshes = true,
        .sweeps = true,
        .backfills_itself = true,
        .takes_malformed = true,
    };
}

static int push_is_wrong(lua_State *L, struct method_call *method_call) {
    const struct subscription *subscription = projection_subscription(method_call->projection);
    lua_pushboolean(L, !subscription || subscription_info(subscription).needs_backfill);
    return 1;
}

static void on_canceled(struct method_call *method_call, struct error *error) {
    method_call->then(method_call->data, error);
}

static void cancel_backfill(void *data, subscription_done_fn *done, void *done_data) {
    struct projection *projection = data;
    if (!projection_subscription(projection))
        done(done_data, error_new(ERROR_UNAVAILABLE, "%s is restarting; try again",
                                  projection->lifecycle.entry->id));
    else
        method_call_start(&(struct method_call){.projection = projection,
                                                .method = "cancel",
                                                .push = push_is_wrong,
                                                .done = on_canceled,
                                                .data = done_data,
                                                .then = done});
}

/* Names the checkpoint under which the output is filled. A new checkpoint starts after changes that
 * were never handled, so it gets another name, which causes a rebuild. All the workers behind an
 * input share one checkpoint. */
static int push_checkpoint_name(lua_State *L, struct method_call *method_call) {
    const struct projection *projection = method_call->projection;
    const struct source *source = source_behind(projection);
    if (source)
        lua_pushfstring(
            L, "%I/%I", (lua_Integer)source_origin(source)->journal,
            (lua_Integer)subscription_info(projection->lifecycle.subscription).created_us);
    else
        lua_pushliteral(L, "input");
    return 1;
}

static void on_upkeep_ended(struct method_call *method_call, struct error *error) {
    consumer_entry_fail(&method_call->projection->lifecycle, error);
}

static void on_subscribed(struct consumer_entry *lifecycle) {
    struct projection *projection = projection_of(lifecycle);
    if (method_call_start(&(struct method_call){.projection = projection,
                                                .method = "keep_up",
                                                .push = push_checkpoint_name,
                                                .done = on_upkeep_ended}))
        entry_running(projection->lifecycle.entry);
}

static void on_set_up(struct method_call *method_call, struct error *error) {
    struct consumer_entry *lifecycle = &method_call->projection->lifecycle;
    struct subscription_options options = consumer_entry_options(lifecycle);
    char *id = text_format("projection:%s", options.group_id);
    options.id = id;
    options.start = START_NOW;
    consumer_entry_prepared(lifecycle, error, &options);
    free(id);
}

/* Whether a running source tells of every change that can touch a target. */
static struct error *check_coverage(const struct projection *projection, struct source *source) {
    TRY(source_check_complete(source));
    return coverage_check(config_get(projection->lifecycle.entry->config, "tables"),
                          source_tables(source));
}

static struct error *check_source(const struct projection *projection) {
    struct source *source = source_behind(projection);
    if (!source)
        return NULL;
    TRY(source_check_running(source));
    return check_coverage(projection, source);
}

/* The source's tables are checked for each report, and not only at the start, because one migration
 * can remove something that the projection needs and the next can restore it. */
static struct consumer_report report(void *data) {
    struct projection *projection = data;
    struct source *source = source_behind(projection);
    struct error *stopped = source ? source_check_running(source) : NULL;
    struct error *found = source && !stopped ? check_coverage(projection, source) : NULL;
    error_free(stopped);
    /* An earlier caller may still hold the message. */
    if (found && projection->coverage_error &&
        strcmp(found->message, projection->coverage_error->message) == 0) {
        error_free(found);
    } else {
        error_free(projection->coverage_error);
        projection->coverage_error = found;
    }
    return (struct consumer_report){
        .error =
            projection->coverage_error ? projection->coverage_error->message : projection->error,
        .backfill = projection->backfill,
        .backfill_runs = projection->backfill_runs,
        .backfill_needed = projection->backfill_needed,
    };
}

static void prepare(struct consumer_entry *lifecycle) {
    struct projection *projection = projection_of(lifecycle);
    struct error *error = check_source(projection);
    if (error)
        consumer_entry_prepared(lifecycle, error, NULL);
    else
        method_call_start(
            &(struct method_call){.projection = projection, .method = "start", .done = on_set_up});
}

static const struct consumer_steps steps = {
    .consumer = &(const struct consumer){.kind = "projection",
                                         .policy = policy,
                                         .deliver = deliver,
                                         .wants = wants,
                                         .gather = gather,
                                         .report = report,
                                         .cancel_backfill = cancel_backfill},
    .prepare = prepare,
    .subscribed = on_subscribed,
    .abort = abandon,
    .release = release,
};

static struct error *create(struct entry *entry) {
    struct projection *projection = memory_alloc(sizeof *projection);
    consumer_entry_init(&projection->lifecycle, entry, &steps);
    projection->is_input = !source_behind(projection);
    projection->routes = routes_create(config_get(entry->config, "tables"), projection->is_input,
                                       config_text(entry->config, "source") != NULL);
    return NULL;
}

static void destroy(struct entry *entry) {
    struct projection *projection = entry->instance;
    abandon(&projection->lifecycle);
    consumer_entry_free(&projection->lifecycle);
    routes_destroy(projection->routes);
    error_free(projection->coverage_error);
    free(projection);
}

static void status(struct entry *entry, struct json_writer *json) {
    const struct projection *projection = entry->instance;
    json_text_field(json, "group_id", config_text(entry->config, "group_id"));
    json_text_field(json, "output", config_text(entry->config, "output"));
    if (projection->status) /* its fields, without the braces */
        json_raw(json, (struct slice){projection->status + 1, strlen(projection->status) - 2});
}

const struct kind projection_kind = {
    .name = "cdc.projection",
    .schema = "consumers/projection/schema.lua",
    .tier = TIER_CONSUMER,
    .create = create,
    .start = consumer_entry_start,
    .stop = consumer_entry_stop,
    .destroy = destroy,
    .status = status,
    .check = coverage_check_entry,
};
