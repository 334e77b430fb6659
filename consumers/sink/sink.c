/* A sink joins a script to a subscription. It starts the script first, because that says which
 * tables it wants and how it is to be served, and stops it last. */
#include "consumers/sink/sink.h"

#include "consumers/sink/grants.h"
#include "consumers/sink/handler.h"
#include "consumers/subscription/consumer_entry.h"
#include "consumers/subscription/operate.h"
#include "runtime/base/list.h"
#include "runtime/entry/check.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

/* How long a stop waits for a call, however long the sink's timeout is. */
enum { DRAIN_MS = 5000 };
/* When the script's `idle` is first due, and how often after that. */
enum { FIRST_IDLE_MS = 500, IDLE_MS = 3000 };

/* A batch that the subscription has handed to the sink. If a sink_call is under way, the batch
 * waits for its end. */
struct delivery {
    struct list link;
    struct sink *sink;
    const struct batch *batch;
};

struct sink {
    struct consumer_entry lifecycle;
    struct table_filter filter;
    struct handler *handler; /* NULL while the entry is idle */
    struct list deliveries;
    struct timer *idle;
    task_done_fn *called; /* NULL unless a sink_call is under way */
    void *call_data;
    bool idle_failed;         /* the last time */
    uint64_t admitted_serial; /* the last relation that was checked against the grants */
};

static struct sink *sink_of(struct consumer_entry *lifecycle) {
    return CONTAINER_OF(lifecycle, struct sink, lifecycle);
}

static bool fetches_unchanged(const cJSON *config) {
    return strcmp(config_text(config, "unchanged"), "fetch") == 0;
}

static struct consumer_policy policy(void *data) {
    struct sink *sink = data;
    const cJSON *config = sink->lifecycle.entry->config;
    struct script_traits traits = handler_traits(sink->handler);
    bool reads_source = source_of(sink->lifecycle.from);
    bool is_mirror =
        traits.sweeps && consumer_entry_options(&sink->lifecycle).start == START_SNAPSHOT;
    struct consumer_policy policy = {
        .ops = OPS_CHANGES | (traits.follows_schema ? OP_BIT(OP_SCHEMA) : 0),
        .timeout_ms = (uint64_t)config_integer(config, "timeout"),
        .halves = true,
        .schema_apart = !sink->filter.view,
        .transactional = traits.transactional && reads_source,
        .fetches_unchanged = fetches_unchanged(config) && !config_get(config, "tables"),
        .refreshes = config_get(config, "refresh") ? config_flag(config, "refresh") : is_mirror,
        .sweeps = traits.sweeps,
        .sweeps_bounds = traits.sweeps_bounds && reads_source,
        .exact = true,
    };
    consumer_policy_read(&policy, config);
    return policy;
}

static bool wants(void *data, const struct relation *relation) {
    return table_filter_passes(&((struct sink *)data)->filter, relation);
}

static void pass_on_requests(struct sink *sink) {
    cJSON *requests = handler_take_requests(sink->handler);
    CONFIG_EACH (request, requests) {
        const char *table = json_get_text(request, "table"),
                   *reason = json_get_text(request, "reason");
        if (json_get_flag(request, "only_marks"))
            subscription_list_table(sink->lifecycle.subscription, table, reason);
        else
            subscription_repair(sink->lifecycle.subscription, table, reason);
    }
    cJSON_Delete(requests);
}

static void on_handled(void *data, struct error *error) {
    struct delivery *delivery = data;
    struct sink *sink = delivery->sink;
    const char *status = error_detail(error, "http_status");
    const struct batch *batch = delivery->batch;
    list_remove(&delivery->link);
    free(delivery);
    pass_on_requests(sink);
    subscription_delivered(sink->lifecycle.subscription, batch, error,
                           status ? (int)strtol(status, NULL, 10) : 0);
}

/* A copy cannot be kept from a source that leaves some kinds of change out. */
static struct error *check_complete(struct sink *sink) {
    struct source *source = upstream_source(sink->lifecycle.from);
    struct consumer_policy served = policy(sink);
    return source && (served.sweeps || served.refreshes) ? source_check_complete(source) : NULL;
}

/* A table may have appeared since the start, and made a bare name ambiguous. */
static struct error *admit(struct sink *sink, const struct batch *batch) {
    TRY(error_with_code(check_complete(sink), CONSUMER_OUTAGE));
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

static void hand_to_script(struct delivery *delivery) {
    struct sink *sink = delivery->sink;
    const struct batch *batch = delivery->batch;
    struct error *error = admit(sink, batch);
    if (error) {
        on_handled(delivery, error);
        return;
    }
    if (source_of(sink->lifecycle.from))
        handler_set_checkpoint(sink->handler, batch->origin->journal,
                               subscription_info(sink->lifecycle.subscription).last_delivered);
    handler_deliver(sink->handler, batch, on_handled, delivery);
}

static void deliver(void *data, const struct batch *batch) {
    struct sink *sink = data;
    struct delivery *delivery = memory_alloc(sizeof *delivery);
    *delivery = (struct delivery){.sink = sink, .batch = batch};
    list_append(&sink->deliveries, &delivery->link);
    if (!sink->called)
        hand_to_script(delivery);
}

static void on_called(void *data, struct error *error) {
    struct sink *sink = data;
    task_done_fn *called = sink->called;
    bool is_canceled = error && error->kind == ERROR_CANCELED;
    sink->called = NULL;
    if (sink->lifecycle.phase == CONSUMER_SUBSCRIBED)
        pass_on_requests(sink);
    called(sink->call_data, error_copy(error));
    LIST_EACH (link, &sink->deliveries) {
        struct delivery *delivery = CONTAINER_OF(link, struct delivery, link);
        if (is_canceled)
            on_handled(delivery, error_copy(error));
        else if (!sink->called)
            hand_to_script(delivery);
    }
    error_free(error);
}

bool sink_call(struct entry *entry, struct script_call call, task_done_fn *done) {
    struct sink *sink = entry->instance;
    struct subscription_info info = subscription_info(sink->lifecycle.subscription);
    if (!list_empty(&sink->deliveries) || sink->called)
        return false;
    if (source_of(sink->lifecycle.from))
        handler_set_checkpoint(sink->handler, info.cursor.journal, info.last_delivered);
    if (!handler_call(sink->handler, call, on_called, sink))
        return false;
    sink->called = done;
    sink->call_data = call.data;
    return true;
}

static void on_idled(void *data, struct error *error) {
    struct sink *sink = data;
    if (error && error->kind != ERROR_CANCELED && !sink->idle_failed)
        log_warn(sink->lifecycle.entry->id, "idle: %s", error->message);
    sink->idle_failed = error;
    error_free(error);
}

/* A script can look at its destination while it has nothing to handle, and ask for a backfill. */
static void on_idle_due(void *data) {
    struct sink *sink = data;
    if (sink->lifecycle.phase != CONSUMER_SUBSCRIBED)
        return;
    timer_start(sink->idle, IDLE_MS);
    struct subscription_info info = subscription_info(sink->lifecycle.subscription);
    bool reads_source = source_of(sink->lifecycle.from);
    if (info.state != SUBSCRIPTION_ACTIVE || info.failures || info.in_snapshot ||
        (reads_source && !info.has_cursor))
        return;
    sink_call(sink->lifecycle.entry, (struct script_call){.function = "idle", .data = sink},
              on_idled);
}

static void roll_back(void *data) {
    handler_roll_back(((struct sink *)data)->handler);
}

static struct error *review_tables(struct sink *sink, struct source *source) {
    TRY(source_check_open(source));
    TRY(check_complete(sink));
    const struct relations *tables = source_tables(source);
    if (tables->count)
        TRY(table_filter_review(&sink->filter, sink->lifecycle.entry, tables));
    relations_free(&sink->filter.seen);
    sink->admitted_serial = 0;
    return table_filter_admit_all(&sink->filter, tables);
}

static void on_script_started(void *data, struct error *error) {
    struct sink *sink = data;
    struct source *source = upstream_source(sink->lifecycle.from);
    cJSON_Delete(sink->filter.narrowed);
    sink->filter.narrowed = handler_take_tables(sink->handler);
    if (!error && source)
        error = review_tables(sink, source);
    struct subscription_options options = consumer_entry_options(&sink->lifecycle);
    options.id = handler_subscription_id(sink->handler);
    options.view = sink->filter.view;
    options.fetches_unchanged = options.tables && fetches_unchanged(sink->lifecycle.entry->config);
    consumer_entry_prepared(&sink->lifecycle, error, &options);
}

static void prepare(struct consumer_entry *lifecycle) {
    struct sink *sink = sink_of(lifecycle);
    sink->handler = handler_create(lifecycle->entry, &lifecycle->subscription);
    if (config_flag(lifecycle->entry->config, "enabled"))
        handler_start(sink->handler, on_script_started, sink);
    else
        on_script_started(sink, NULL);
}

static void on_subscribed(struct consumer_entry *lifecycle) {
    struct sink *sink = sink_of(lifecycle);
    pass_on_requests(sink);
    if (handler_traits(sink->handler).idles)
        timer_start(sink->idle, FIRST_IDLE_MS);
    entry_running(lifecycle->entry);
}

static void abort_call(struct consumer_entry *lifecycle) {
    handler_abort(sink_of(lifecycle)->handler, error_new(ERROR_CANCELED, "the sink is stopping"));
}

static void on_script_closed(void *data, struct error *error) {
    struct sink *sink = data;
    if (error)
        log_error(sink->lifecycle.entry->id, "close: %s", error->message);
    error_free(error);
    handler_destroy(sink->handler);
    sink->handler = NULL;
    consumer_entry_released(&sink->lifecycle);
}

static void release(struct consumer_entry *lifecycle) {
    abort_call(lifecycle); /* only a sink_call can be under way */
    handler_close(sink_of(lifecycle)->handler, on_script_closed, sink_of(lifecycle));
}

static const struct consumer_steps steps = {
    .consumer = &(const struct consumer){.kind = "sink",
                                         .policy = policy,
                                         .deliver = deliver,
                                         .wants = wants,
                                         .roll_back = roll_back},
    .prepare = prepare,
    .subscribed = on_subscribed,
    .abort = abort_call,
    .drain_ms = DRAIN_MS,
    .release = release,
};

static struct error *create(struct entry *entry) {
    struct sink *sink = memory_alloc(sizeof *sink);
    consumer_entry_init(&sink->lifecycle, entry, &steps);
    sink->idle = timer_create_for(on_idle_due, sink);
    table_filter_init(&sink->filter, entry->config, upstream_view(sink->lifecycle.from));
    return NULL;
}

static void destroy(struct entry *entry) {
    struct sink *sink = entry->instance;
    consumer_entry_free(&sink->lifecycle);
    timer_destroy(sink->idle);
    table_filter_free(&sink->filter);
    free(sink);
}

static void status(struct entry *entry, struct json_writer *json) {
    json_text_field(json, "from", ((struct sink *)entry->instance)->lifecycle.from->id);
}

static void check_entry(struct entry *entry, struct check *check) {
    struct source *source = upstream_source(((struct sink *)entry->instance)->lifecycle.from);
    if (source && config_flag(entry->config, "keeps_copy"))
        check_problem(check, source_check_complete(source));
    grants_check(entry, check);
}

static struct error *grant(struct entry *entry, struct permissions *permissions) {
    grants_add(entry->config, permissions);
    return NULL;
}

const struct kind sink_kind = {
    .name = "cdc.sink",
    .schema = "consumers/sink/schema.lua",
    .tier = TIER_CONSUMER,
    .create = create,
    .start = consumer_entry_start,
    .stop = consumer_entry_stop,
    .destroy = destroy,
    .status = status,
    .check = check_entry,
    .grant = grant,
};
