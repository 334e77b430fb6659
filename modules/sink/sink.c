/* A sink joins a script to a subscription. It starts the script first, because that may narrow the
 * tables, and stops it last. */
#include "modules/sink/sink.h"

#include "modules/sink/grants.h"
#include "modules/sink/handler.h"
#include "modules/subscription/subscription.h"
#include "runtime/entry/host.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

/* How long a stop waits for a call, however long the sink's timeout is. */
enum { DRAIN_MS = 5000 };

struct sink {
    struct entry *entry;
    struct entry *from;
    struct table_filter filter;
    struct handler *handler; /* NULL unless it is starting, running or winding down */
    struct subscription *subscription;
    struct timer *drain;
    uint64_t admitted_serial; /* the last relation that was checked against the grants */
    bool winding_down;
    bool stopping;
    struct error *failure; /* why it is winding down, unless it is stopping */
};

static bool wants(void *data, const struct relation *relation) {
    return table_filter_passes(&((struct sink *)data)->filter, relation);
}

static void on_handled(void *data, struct error *error) {
    const char *status = error_detail(error, "http_status");
    subscription_delivered(((struct sink *)data)->subscription, error,
                           status ? (int)strtol(status, NULL, 10) : 0);
}

/* A table may have appeared since the start, and made a bare name ambiguous. */
static struct error *admit(struct sink *sink, const struct batch *batch) {
    if (batch->tables)
        return table_filter_admit_all(&sink->filter, batch->tables);
    for (size_t i = 0; i < batch->count; i++) {
        struct relation *relation = batch->events[i].relation;
        if (relation->serial != sink->admitted_serial)
            TRY(table_filter_admit(&sink->filter, relation));
        sink->admitted_serial = relation->serial;
    }
    return NULL;
}

static void deliver(void *data, const struct batch *batch) {
    struct sink *sink = data;
    struct error *error = admit(sink, batch);
    if (error)
        on_handled(sink, error);
    else
        handler_deliver(sink->handler, batch, on_handled, sink);
}

static const struct consumer consumer = {
    .kind = "sink",
    .ops = OPS_CHANGES,
    .narrows = true,
    .exact = true,
    .wants = wants,
    .deliver = deliver,
};

static void log_failure(struct sink *sink, const char *step, struct error *error) {
    if (error)
        log_error(sink->entry->id, "%s: %s", step, error->message);
    error_free(error);
}

static void on_script_closed(void *data, struct error *error) {
    struct sink *sink = data;
    struct error *failure = sink->failure;
    log_failure(sink, "close", error);
    handler_destroy(sink->handler);
    timer_stop(sink->drain);
    sink->handler = NULL;
    sink->failure = NULL;
    sink->winding_down = false;
    if (sink->stopping) {
        error_free(failure);
        entry_stopped(sink->entry);
    } else {
        entry_failed(sink->entry, failure);
    }
}

static void on_subscription_closed(void *data, struct error *error) {
    struct sink *sink = data;
    log_failure(sink, "the last checkpoint", error);
    sink->subscription = NULL;
    timer_start(sink->drain, DRAIN_MS);
    handler_close(sink->handler, on_script_closed, sink);
}

static void wind_down(struct sink *sink, struct error *failure) {
    sink->winding_down = true;
    sink->failure = failure;
    if (sink->subscription)
        subscription_close(sink->subscription, on_subscription_closed, sink);
    else
        on_subscription_closed(sink, NULL);
}

static void on_drain_over(void *data) {
    struct sink *sink = data;
    handler_abort(sink->handler, error_new(ERROR_CANCELED, "the sink is stopping"));
}

static void on_opened(void *data, struct error *error) {
    struct sink *sink = data;
    if (error)
        wind_down(sink, error);
    else
        entry_running(sink->entry);
}

static struct error *review_tables(struct sink *sink, struct source *source) {
    TRY(source_check_open(source));
    const struct relations *tables = source_tables(source);
    if (tables->count)
        TRY(table_filter_review(&sink->filter, sink->entry, tables));
    relations_free(&sink->filter.seen);
    sink->admitted_serial = 0;
    return table_filter_admit_all(&sink->filter, tables);
}

static void subscribe(struct sink *sink, const struct source *source) {
    const struct entry *entry = sink->entry;
    const char *group_id = config_text(entry->config, "group_id");
    bool snapshot = config_flag(entry->config, "snapshot") ||
                    (source && config_flag(source_entry(source)->config, "snapshot"));
    char *id = text_format("ext:%s", entry->name);
    struct subscription_options options = {
        .id = id,
        .owner = entry->id,
        .group_id = group_id ? group_id : entry->id,
        .from = sink->from,
        .consumer = &consumer,
        .data = sink,
        .view = sink->filter.view,
        .retry = config_get(entry->config, "retry"),
        .start = snapshot ? START_SNAPSHOT : START_OLDEST,
        .batch_size = (size_t)config_integer(entry->config, "batch_size"),
        .fetch_unchanged = strcmp(config_text(entry->config, "unchanged"), "fetch") == 0,
        .refreshes = config_flag(entry->config, "refresh"),
        .disabled = !config_flag(entry->config, "enabled"),
    };
    sink->subscription = subscription_open(&options, on_opened);
    free(id);
}

static void on_script_started(void *data, struct error *error) {
    struct sink *sink = data;
    struct source *source = upstream_source(sink->from);
    cJSON_Delete(sink->filter.narrowed);
    sink->filter.narrowed = handler_take_tables(sink->handler);
    if (!error && source)
        error = review_tables(sink, source);
    if (error || sink->stopping)
        wind_down(sink, error);
    else
        subscribe(sink, source);
}

static struct error *create(struct entry *entry) {
    struct sink *sink = entry->instance = memory_alloc(sizeof *sink);
    sink->entry = entry;
    sink->from = host_entry(config_text(entry->config, "from"));
    sink->drain = timer_create_for(on_drain_over, sink);
    table_filter_init(&sink->filter, entry->config, upstream_view(sink->from));
    return NULL;
}

static void start(struct entry *entry) {
    struct sink *sink = entry->instance;
    sink->handler = handler_create(entry);
    if (config_flag(entry->config, "enabled"))
        handler_start(sink->handler, on_script_started, sink);
    else
        on_script_started(sink, NULL);
}

/* A script that is still starting winds down when it has. */
static void stop(struct entry *entry) {
    struct sink *sink = entry->instance;
    sink->stopping = true;
    if (!sink->handler) {
        entry_stopped(entry);
        return;
    }
    timer_start(sink->drain, DRAIN_MS);
    if (sink->subscription && !sink->winding_down)
        wind_down(sink, NULL);
}

static void destroy(struct entry *entry) {
    struct sink *sink = entry->instance;
    timer_destroy(sink->drain);
    table_filter_free(&sink->filter);
    free(sink);
}

static void status(struct entry *entry, struct json_writer *json) {
    json_text_field(json, "from", ((struct sink *)entry->instance)->from->id);
}

static struct error *grant(struct entry *entry, struct permissions *permissions) {
    grants_add(entry->config, permissions);
    return NULL;
}

const struct kind sink_kind = {
    .name = "cdc.sink",
    .schema = "modules/sink/schema.lua",
    .tier = TIER_CONSUMER,
    .create = create,
    .start = start,
    .stop = stop,
    .destroy = destroy,
    .status = status,
    .check = grants_check,
    .grant = grant,
};
