/* The life of a projection: set up its tables, open its subscription, then fill and keep up. The
 * subscription comes before the fill, so that no change falls between them. */
#include "modules/projection/projection.h"

#include "modules/projection/coverage.h"
#include "runtime/entry/host.h"
#include "runtime/script/binding.h"

enum { BATCH_EVENTS_AT_MOST = 20000, BATCH_BYTES = 4 << 20 };

static struct entry *upstream_entry(const struct projection *projection) {
    return host_entry(config_text(projection->entry->config, "from"));
}

/* NULL for an input. */
static struct source *source_behind(const struct projection *projection) {
    return upstream_source(upstream_entry(projection));
}

static void on_closed(void *data, struct error *error) {
    struct projection *projection = data;
    struct error *failure = projection->failure;
    error_free(error);
    projection->subscription = NULL;
    projection->failure = NULL;
    projection->is_closing = false;
    routes_clear(projection->routes);
    if (projection->is_stopping) {
        error_free(failure);
        entry_stopped(projection->entry);
    } else {
        entry_failed(projection->entry, failure);
    }
}

/* Takes `failure`. A batch that is out is simply abandoned: handling it again is harmless. */
static void wind_up(struct projection *projection, struct error *failure) {
    if (projection->is_closing) {
        error_free(failure);
        return;
    }
    projection->is_closing = true;
    projection->failure = failure;
    if (projection->subscription)
        subscription_close(projection->subscription, on_closed, projection);
    struct error *reason = error_new(ERROR_CANCELED, "%s is stopping", projection->entry->id);
    errands_abort(projection, reason);
    error_free(reason);
    if (!projection->subscription)
        on_closed(projection, NULL);
}

static bool wants(void *data, const struct relation *relation) {
    const struct projection *projection = data;
    return routes_want(projection->routes, relation);
}

static bool gather(void *data, const struct event *event) {
    struct projection *projection = data;
    return routes_add(projection->routes, event);
}

static int push_routes(lua_State *L, struct errand *errand) {
    routes_push(L, errand->projection->routes);
    return 1;
}

static int push_malformed(lua_State *L, struct errand *errand) {
    binding_push_bytes(L, errand->projection->batch->events[0].after);
    return 1;
}

static void on_handled(struct errand *errand, struct error *error) {
    struct projection *projection = errand->projection;
    if (!error && errand->push == push_routes)
        routes_clear(projection->routes);
    projection->batch = NULL;
    subscription_delivered(projection->subscription, error, 0);
}

static void deliver(void *data, const struct batch *batch) {
    struct projection *projection = data;
    if (batch->count == 0) {
        subscription_delivered(projection->subscription, NULL, 0);
        return;
    }
    bool is_malformed = batch->kind == BATCH_MALFORMED;
    for (size_t i = 0; i < batch->count && !is_malformed; i++)
        routes_add(projection->routes, &batch->events[i]);
    projection->batch = batch;
    errand_start(&(struct errand){
        .projection = projection,
        .method = is_malformed ? "set_aside" : "handle",
        .push = is_malformed ? push_malformed : push_routes,
        .done = on_handled,
    });
}

static const struct consumer consumer = {
    .kind = "projection",
    .ops = OPS_CHANGES | OP_BIT(OP_SCHEMA),
    .takes_malformed = true,
    .wants = wants,
    .gather = gather,
    .deliver = deliver,
};

/* A fill counts only for the checkpoint that it was made under: a new one starts after changes that
 * were never handled. An input's checkpoint is shared by every worker. */
static int push_checkpoint_name(lua_State *L, struct errand *errand) {
    const struct projection *projection = errand->projection;
    const struct source *source = source_behind(projection);
    if (source)
        lua_pushfstring(L, "%I/%I", (lua_Integer)source_origin(source)->journal,
                        (lua_Integer)subscription_info(projection->subscription).created_us);
    else
        lua_pushliteral(L, "input");
    return 1;
}

static void on_upkeep_ended(struct errand *errand, struct error *error) {
    wind_up(errand->projection, error);
}

static void on_opened(void *data, struct error *error) {
    struct projection *projection = data;
    if (error) {
        wind_up(projection, error);
        return;
    }
    if (errand_start(&(struct errand){.projection = projection,
                                      .method = "keep_up",
                                      .push = push_checkpoint_name,
                                      .done = on_upkeep_ended}))
        entry_running(projection->entry);
}

static void on_set_up(struct errand *errand, struct error *error) {
    struct projection *projection = errand->projection;
    if (error) {
        wind_up(projection, error);
        return;
    }
    const cJSON *config = projection->entry->config;
    char *id = text_format("projection:%s", config_text(config, "group_id"));
    struct subscription_options options = {
        .id = id,
        .owner = projection->entry->id,
        .group_id = config_text(config, "group_id"),
        .from = upstream_entry(projection),
        .consumer = &consumer,
        .data = projection,
        .retry = config_get(config, "retry"),
        .start = START_NOW,
        .batch_size = BATCH_EVENTS_AT_MOST,
        .batch_bytes = BATCH_BYTES,
    };
    projection->subscription = subscription_open(&options, on_opened);
    free(id);
}

static struct error *check_source(const struct projection *projection) {
    struct source *source = source_behind(projection);
    if (!source)
        return NULL;
    TRY(source_check_running(source));
    TRY(source_check_complete(source));
    return coverage_check(config_get(projection->entry->config, "tables"), source_tables(source));
}

static void start(struct entry *entry) {
    struct projection *projection = entry->instance;
    struct error *error = check_source(projection);
    if (error)
        entry_failed(entry, error);
    else
        errand_start(
            &(struct errand){.projection = projection, .method = "start", .done = on_set_up});
}

static void stop(struct entry *entry) {
    struct projection *projection = entry->instance;
    projection->is_stopping = true;
    wind_up(projection, NULL);
}

static struct error *create(struct entry *entry) {
    struct projection *projection = entry->instance = memory_alloc(sizeof *projection);
    projection->entry = entry;
    projection->is_input = !source_behind(projection);
    projection->routes = routes_create(config_get(entry->config, "tables"), projection->is_input,
                                       config_text(entry->config, "source") != NULL);
    return NULL;
}

static void destroy(struct entry *entry) {
    struct projection *projection = entry->instance;
    routes_destroy(projection->routes);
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
    .schema = "modules/projection/schema.lua",
    .tier = TIER_CONSUMER,
    .create = create,
    .start = start,
    .stop = stop,
    .destroy = destroy,
    .status = status,
    .check = coverage_check_entry,
};
