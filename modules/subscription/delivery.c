/* Hands batches to the consumer, and decides what follows a failure. */
#include <inttypes.h>

#include "modules/subscription/engine.h"
#include "modules/subscription/naming.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum { DEFAULT_ATTEMPTS = 5, DEFAULT_SNAPSHOT_HOLD_MS = 5 * 60 * 1000 };

static uint64_t setting(const cJSON *retry, const char *name, uint64_t fallback) {
    return config_get(retry, name) ? (uint64_t)config_integer(retry, name) : fallback;
}

struct retry_policy retry_policy_of(const struct subscription_options *options) {
    static const struct retry_policy direct = {.initial_ms = 1000, .max_ms = 60000};
    static const struct retry_policy feed = {
        .initial_ms = 30000, .max_ms = 480000, .dead_after = 10};
    const struct retry_policy *defaults = options->view ? &feed : &direct;
    struct retry_policy policy = {
        .initial_ms = setting(options->retry, "initial_delay", defaults->initial_ms),
        .dead_after = setting(options->retry, "dead_after", defaults->dead_after),
        .snapshot_hold_ms = setting(options->retry, "snapshot_hold", DEFAULT_SNAPSHOT_HOLD_MS),
    };
    policy.max_ms =
        setting(options->retry, "max_delay",
                policy.initial_ms > defaults->max_ms ? policy.initial_ms : defaults->max_ms);
    policy.attempts = setting(options->retry, "attempts",
                              options->view || policy.dead_after ? DEFAULT_ATTEMPTS : 0);
    return policy;
}

/* The number of the next attempt in its round, from 1. */
static uint64_t next_attempt(const struct subscription *subscription) {
    uint64_t failures = subscription->record.failures, most = subscription->delivery.retry.attempts;
    return (most ? failures % most : failures) + 1;
}

void delivery_forgive(struct subscription *subscription) {
    subscription->record.failures = subscription->record.rounds = 0;
    subscription->reading.stalls = subscription->delivery.failing_ms = 0;
    subscription->delivery.blocked = false;
    engine_set_error(subscription, NULL);
    timer_stop(subscription->backoff);
    saving_soon(subscription);
}

bool delivery_recall(void *data) {
    struct subscription *subscription = data;
    if (subscription->delivery.out)
        return false;
    queue_clear(&subscription->queue);
    subscription->delivery.suspects = 0;
    subscription->delivery.blocked = false;
    if (subscription->record.state == SUBSCRIPTION_ACTIVE)
        delivery_forgive(subscription);
    return true;
}

static void record_attempt(struct subscription *subscription, const struct error *error,
                           int http_status) {
    const struct delivery *delivery = &subscription->delivery;
    const struct batch *batch = &delivery->batch;
    if (!batch->count && !error)
        return;
    struct buffer first = {0}, last = {0};
    if (batch->count) {
        batch_write_id(&first, batch, 0);
        batch_write_id(&last, batch, batch->count - 1);
    }
    struct attempt attempt = {
        .number = ++subscription->record.attempts,
        .attempt = next_attempt(subscription),
        .first_id = batch->count ? buffer_text(&first) : NULL,
        .last_id = batch->count ? buffer_text(&last) : NULL,
        .count = batch->count + subscription->reading.gathered,
        .http_status = http_status,
        .error = error ? error->message : NULL,
        .duration_us = clock_monotonic_us() - delivery->started_us,
    };
    history_add_attempt(&subscription->saving.history, &attempt, subscription->retention_us);
    buffer_free(&first);
    buffer_free(&last);
    saving_soon(subscription);
}

static void succeed(struct subscription *subscription) {
    struct delivery *delivery = &subscription->delivery;
    struct record *record = &subscription->record;
    if (record->failures)
        log_info(record->owner, "%s delivers again", record->id);
    if (record->error)
        delivery_forgive(subscription);
    record->delivered_us = clock_wall_us();
    delivery->delivered += delivery->batch.count + subscription->reading.gathered;
    delivery->suspects -= delivery->suspects ? delivery->taken : 0;
    reading_handled(subscription, delivery->taken);
}

static void log_failure(struct subscription *subscription, const struct error *error,
                        const char *sequel) {
    struct buffer subject = {0};
    if (subscription->delivery.blocked)
        event_describe(&subject, queue_front(&subscription->queue));
    else
        buffer_put_text(&subject, "a batch");
    log_warn(subscription->record.owner, "%s failed on %s, and %s: %s", subscription->record.id,
             buffer_text(&subject), sequel, error->message);
    buffer_free(&subject);
}

/* Halving costs no wait, and its failures do not count. Trouble that may pass by itself first gets
 * one plain retry. */
static bool narrow(struct subscription *subscription, const struct error *error) {
    struct delivery *delivery = &subscription->delivery;
    if (!subscription->options.consumer->narrows)
        return false;
    bool patient = error->retryable && !delivery->suspects && !subscription->record.failures;
    if (!patient || delivery->taken == 1)
        delivery->suspects = delivery->taken;
    return !patient && delivery->taken > 1;
}

static void fail(struct subscription *subscription, const struct error *error) {
    struct delivery *delivery = &subscription->delivery;
    struct record *record = &subscription->record;
    const struct retry_policy *retry = &delivery->retry;
    bool is_outage = error_has_code(error, CONSUMER_OUTAGE);
    if (!is_outage && narrow(subscription, error))
        return;
    uint64_t attempt = next_attempt(subscription);
    record->failures++;
    record->rounds += attempt == retry->attempts;
    delivery->blocked = !is_outage && delivery->batch.count == 1 && !subscription->reading.gathered;
    if (retry->dead_after && record->rounds >= retry->dead_after) {
        log_failure(subscription, error, "gives up");
        engine_halt(subscription, SUBSCRIPTION_DEAD,
                    error_new(error->kind,
                              "%s; after %" PRIu64 " failed attempts, only `moontail subscription "
                              "replay %s` tries again",
                              error->message, record->failures, record->id));
        return;
    }
    uint64_t delay_ms = backoff_ms(retry->initial_ms, retry->max_ms, attempt);
    engine_set_error(subscription, error->message);
    char *sequel = text_format("tries again in %g s", (double)delay_ms / 1000);
    log_failure(subscription, error, sequel);
    free(sequel);
    delivery->failing_ms +=
        (uint64_t)(clock_monotonic_us() - delivery->started_us) / 1000 + delay_ms;
    if (delivery->failing_ms > retry->snapshot_hold_ms)
        reading_release_snapshot(subscription);
    timer_start(subscription->backoff, delay_ms);
}

void subscription_delivered(struct subscription *subscription, struct error *error,
                            int http_status) {
    struct delivery *delivery = &subscription->delivery;
    bool abandoned = error && error->kind == ERROR_CANCELED && subscription->closed;
    delivery->out = false;
    if (!abandoned)
        record_attempt(subscription, error, http_status);
    if (!delivery->superseded) {
        if (delivery->skipping)
            reading_handled(subscription, 1);
        else if (!error)
            succeed(subscription);
        else if (!abandoned)
            fail(subscription, error);
    }
    error_free(error);
    engine_schedule(subscription);
}

static void take_out(struct delivery *delivery) {
    delivery->out = true;
    delivery->superseded = delivery->skipping = false;
}

static enum batch_kind batch_kind_of(enum op op) {
    switch (op) {
    case OP_SNAPSHOT_BEGIN:
        return BATCH_SNAPSHOT_BEGIN;
    case OP_SNAPSHOT_END:
        return BATCH_SNAPSHOT_END;
    case OP_GAP:
        return BATCH_MALFORMED;
    default:
        return BATCH_EVENTS;
    }
}

static bool refuses_truncates(const struct subscription *subscription) {
    return subscription->reading.input && subscription->options.consumer->exact;
}

static void make_batch(struct subscription *subscription) {
    struct delivery *delivery = &subscription->delivery;
    const struct queue *queue = &subscription->queue;
    const struct reading *reading = &subscription->reading;
    size_t most =
        delivery->suspects ? (delivery->suspects + 1) / 2 : subscription->options.batch_size;
    unsigned alone = OPS_MARKERS | (refuses_truncates(subscription) ? OP_BIT(OP_TRUNCATE) : 0);
    delivery->taken = queue_batch_size(queue, most, subscription->options.batch_bytes, alone);
    delivery->batch = (struct batch){
        .kind = batch_kind_of(queue_front(queue)->op),
        .origin = reading->input ? reading->input->origin : source_origin(subscription->source),
        .view = subscription->options.view,
        .events = queue_front(queue),
        .parts = queue->parts + queue->first,
        .count = delivery->taken,
    };
    struct batch *batch = &delivery->batch;
    if (batch->kind == BATCH_SNAPSHOT_BEGIN || batch->kind == BATCH_SNAPSHOT_END) {
        batch->count = 0;
        batch->tables = &reading->snapshot_tables;
    }
}

/* What an input can bring that this consumer must not get. */
static struct error *refusal(const struct subscription *subscription) {
    const struct event *event = queue_front(&subscription->queue);
    if (event->op == OP_GAP && !subscription->options.consumer->takes_malformed)
        return error_new(ERROR_INVALID, "%.*s", (int)event->after.size, event->after.data);
    if (event->op == OP_TRUNCATE && refuses_truncates(subscription))
        return error_new(ERROR_INVALID,
                         "%s was truncated, and %s keeps order for each key only, so the truncate "
                         "cannot be put in its place; deal with it by hand, then skip it",
                         event->relation->name, subscription->options.from->id);
    return NULL;
}

static void deliver(struct subscription *subscription) {
    struct delivery *delivery = &subscription->delivery;
    make_batch(subscription);
    take_out(delivery);
    delivery->started_us = clock_monotonic_us();
    struct error *error = refusal(subscription);
    if (error)
        subscription_delivered(subscription, error, 0);
    else
        subscription->options.consumer->deliver(subscription->options.data, &delivery->batch);
}

static void on_fetched(void *data, struct error *error) {
    struct subscription *subscription = data;
    subscription->delivery.out = false;
    if (error && !subscription->delivery.superseded)
        reading_stall(subscription, error_wrap(error, "cannot fetch unchanged columns"));
    else
        error_free(error);
    engine_schedule(subscription);
}

static bool start_fetch(struct subscription *subscription) {
    struct queue *queue = &subscription->queue;
    if (!subscription->options.fetch_unchanged || !subscription->source || queue->fetched ||
        !(queue->ops & OP_BIT(OP_UPDATE)))
        return false;
    queue->fetched = memory_alloc(queue->count * sizeof *queue->fetched);
    take_out(&subscription->delivery);
    source_fetch(subscription->source, queue->events, queue->fetched, queue->count, on_fetched,
                 subscription);
    return true;
}

void delivery_step(struct subscription *subscription) {
    if (subscription->delivery.out)
        return;
    if (subscription->reading.restart)
        reading_stop(subscription);
    if (!subscription->options.consumer->deliver ||
        engine_state(subscription) != SUBSCRIPTION_ACTIVE || timer_active(subscription->backoff))
        return;
    const struct upstream *upstream = upstream_of(subscription->options.from);
    if (upstream->withholds && upstream->withholds(subscription->options.from))
        return;
    if (!queue_size(&subscription->queue) || subscription->reading.gathering)
        reading_fill(subscription);
    const struct event *front = queue_front(&subscription->queue);
    if (!front || subscription->reading.gathering)
        return;
    if (front->op == OP_GAP && subscription->source)
        engine_lost(subscription, reader_gap_error(source_origin(subscription->source), front),
                    front->sequence);
    else if (!start_fetch(subscription))
        deliver(subscription);
}
