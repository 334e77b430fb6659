/* Carries out the dispatcher's decisions: builds each batch from the queue's items, hands it to the
 * consumer, and records the outcome. */
#include <inttypes.h>

#include "consumers/subscription/engine.h"
#include "consumers/subscription/naming.h"
#include "runtime/base/clock.h"
#include "runtime/json/tree.h"
#include "runtime/log/log.h"

enum { DEFAULT_BATCH_SIZE = 500, DEFAULT_BATCH_BYTES = 1 << 20, DEFAULT_ATTEMPTS = 5 };
enum { LEAST_ITEMS_PER_LANE = 64 };

static uint64_t setting(const cJSON *settings, const char *name, uint64_t fallback) {
    return json_as_double(config_get(settings, name), &(double){0})
               ? (uint64_t)config_integer(settings, name)
               : fallback;
}

void consumer_policy_read(struct consumer_policy *policy, const cJSON *settings) {
    policy->lanes = setting(settings, "concurrency", policy->lanes);
    policy->batch_size = setting(settings, "batch_size", policy->batch_size);
    policy->batch_bytes = setting(settings, "batch_bytes", policy->batch_bytes);
    policy->wait_ms = setting(settings, "batch_wait", policy->wait_ms);
    if (cJSON_IsBool(config_get(settings, "dead_letter")))
        policy->dead_letters = config_flag(settings, "dead_letter");
    policy->halves |= policy->dead_letters;
}

static struct retry_policy retry_policy_of(const struct subscription_options *options) {
    static const struct retry_policy direct = {.initial_ms = 1000, .max_ms = 60000};
    static const struct retry_policy feed = {
        .initial_ms = 30000, .max_ms = 480000, .dead_after = 10};
    const struct retry_policy *defaults = options->view ? &feed : &direct;
    struct retry_policy policy = {
        .initial_ms = setting(options->retry, "initial_delay", defaults->initial_ms),
        .dead_after = setting(options->retry, "dead_after", defaults->dead_after),
    };
    policy.max_ms =
        setting(options->retry, "max_delay",
                policy.initial_ms > defaults->max_ms ? policy.initial_ms : defaults->max_ms);
    policy.attempts = setting(options->retry, "attempts",
                              options->view || policy.dead_after ? DEFAULT_ATTEMPTS : 0);
    return policy;
}

void delivery_init(struct subscription *subscription) {
    const struct consumer_policy *wanted = &subscription->policy;
    struct dispatch_policy policy = {
        .lanes = wanted->lanes ? wanted->lanes : 1,
        .batch_size = wanted->batch_size ? wanted->batch_size : DEFAULT_BATCH_SIZE,
        .batch_bytes = wanted->batch_bytes ? wanted->batch_bytes : DEFAULT_BATCH_BYTES,
        .wait_ms = wanted->wait_ms,
        .timeout_ms = wanted->timeout_ms,
        .halves = wanted->halves,
        .retry = retry_policy_of(&subscription->options),
    };
    dispatcher_init(&subscription->dispatcher, &policy);
    subscription->lane_batches = memory_alloc(policy.lanes * sizeof *subscription->lane_batches);
}

static void blocker_free(struct blocker *blocker) {
    free(blocker->id);
    free(blocker->description);
    free(blocker->json);
    free(blocker->skip_key);
}

void delivery_free(struct subscription *subscription) {
    for (size_t i = 0; i < subscription->dispatcher.policy.lanes; i++) {
        batch_items_free(&subscription->lane_batches[i].items);
        blocker_free(&subscription->lane_batches[i].blocker);
    }
    free(subscription->lane_batches);
    dispatcher_free(&subscription->dispatcher);
    queue_free(&subscription->queue);
}

/* Rows do not spread evenly, so several lanes need more than a batch each to stay busy. */
static size_t batches_in_window(const struct subscription *subscription) {
    return 2 * subscription->dispatcher.policy.lanes - 1;
}

size_t delivery_window(const struct subscription *subscription) {
    size_t items = batches_in_window(subscription) * subscription->dispatcher.batch_size;
    size_t least = (subscription->dispatcher.policy.lanes - 1) * LEAST_ITEMS_PER_LANE;
    return items > least ? items : least;
}

size_t delivery_window_bytes(const struct subscription *subscription) {
    return batches_in_window(subscription) * subscription->dispatcher.policy.batch_bytes;
}

bool delivery_has_room(const struct subscription *subscription) {
    return !queue_full(&subscription->queue, delivery_window(subscription),
                       delivery_window_bytes(subscription)) &&
           !dead_letters_are_full(subscription);
}

static enum batch_kind batch_kind_of(const struct subscription *subscription, enum op op) {
    switch (op) {
    case OP_SNAPSHOT_BEGIN:
        return BATCH_SNAPSHOT_BEGIN;
    case OP_SNAPSHOT_END:
        return BATCH_SNAPSHOT_END;
    case OP_GAP:
        return BATCH_MALFORMED;
    case OP_SCHEMA:
        return subscription->policy.schema_apart ? BATCH_SCHEMA : BATCH_EVENTS;
    default:
        return BATCH_EVENTS;
    }
}

static bool refuses_truncates(const struct subscription *subscription) {
    return subscription->reading.input && subscription->policy.exact;
}

static struct item item_of(struct subscription *subscription, const struct event *event) {
    struct dispatcher *dispatcher = &subscription->dispatcher;
    size_t bytes = event_bytes(event);
    struct item item = {.bytes = bytes < UINT32_MAX ? (uint32_t)bytes : UINT32_MAX,
                        .flags = event->in_snapshot ? ITEM_BACKFILL : 0};
    bool has_lanes = dispatcher->policy.lanes > 1;
    bool ends_letters = (event->op == OP_TRUNCATE || event->op == OP_SCHEMA) &&
                        (subscription->policy.dead_letters || subscription->aside.letters.count);
    uint64_t rows[2];
    if (has_lanes && event_rows(event, rows))
        dispatcher_route(dispatcher, &item, rows[0], rows[1]);
    else if (!event_has_row(event) &&
             (has_lanes || ends_letters || batch_kind_of(subscription, event->op) != BATCH_EVENTS ||
              refuses_truncates(subscription)))
        item.flags |= ITEM_BARRIER;
    return item;
}

void delivery_admit(struct subscription *subscription, bool commits) {
    struct dispatcher *dispatcher = &subscription->dispatcher;
    uint64_t first = dispatcher->end;
    while (dispatcher->end < subscription->queue.end) {
        struct queued *queued = queue_at(&subscription->queue, dispatcher->end);
        struct item item = item_of(subscription, &queued->event);
        item.flags |= (commits ? ITEM_COMMITS : 0) | (queued->letter ? ITEM_REDRIVEN : 0);
        if (commits && !queued->end)
            queued->end = ENDS_TRANSACTION;
        dispatcher_add(dispatcher, item);
    }
    dead_letters_withhold(subscription, first);
}

/* The record stores one count of failures, which is that of the worst lane. */
static void note_failures(struct subscription *subscription) {
    struct record *record = &subscription->record;
    uint64_t attempts = subscription->dispatcher.policy.retry.attempts;
    record->failures = dispatcher_worst_lane(&subscription->dispatcher)->failures;
    record->rounds = attempts ? record->failures / attempts : 0;
    saving_soon(subscription);
}

void delivery_retry_now(struct subscription *subscription) {
    dispatcher_retry_now(&subscription->dispatcher);
    timer_stop(subscription->stall);
    engine_schedule(subscription);
}

void delivery_reset_failures(struct subscription *subscription) {
    dispatcher_reset_failures(&subscription->dispatcher);
    subscription->reading.stalls = 0;
    timer_stop(subscription->stall);
    engine_set_error(subscription, NULL);
    note_failures(subscription);
}

void delivery_supersede(struct subscription *subscription) {
    dispatcher_supersede(&subscription->dispatcher);
    subscription->reading.restart = true;
    engine_schedule(subscription);
}

void delivery_cancel_batches(struct subscription *subscription) {
    const struct consumer *consumer = subscription->options.consumer;
    if (consumer->recall && (subscription->reading.restart || subscription->closed))
        consumer->recall(subscription->options.data);
}

void delivery_rewind(struct subscription *subscription) {
    const struct consumer *consumer = subscription->options.consumer;
    if (consumer->roll_back)
        consumer->roll_back(subscription->options.data);
    dead_letters_rewind(subscription);
    queue_free(&subscription->queue);
    dispatcher_rewind(&subscription->dispatcher);
    if (!subscription->is_policy_outdated)
        return;
    subscription->is_policy_outdated = false;
    subscription->policy = consumer->policy(subscription->options.data);
    delivery_free(subscription);
    delivery_init(subscription);
    dispatcher_inherit_failures(&subscription->dispatcher, subscription->record.failures);
}

bool delivery_recall(void *data) {
    struct subscription *subscription = data;
    if (dispatcher_has(&subscription->dispatcher, BATCH_OUT))
        return false;
    delivery_rewind(subscription);
    subscription->reading.sequence = 0;
    if (subscription->record.state == SUBSCRIPTION_ACTIVE)
        delivery_reset_failures(subscription);
    return true;
}

const struct blocker *delivery_blocker(const struct subscription *subscription) {
    const struct dispatcher *dispatcher = &subscription->dispatcher;
    const struct lane *lane = dispatcher_worst_lane(dispatcher);
    return lane->blocked ? &subscription->lane_batches[lane - dispatcher->lanes].blocker : NULL;
}

/* For a transactional consumer, the item cannot simply be passed over, since it may be the one that
 * ends its transaction. The transaction is read again without it instead. */
void delivery_skip(struct subscription *subscription) {
    const struct blocker *blocker = delivery_blocker(subscription);
    if (blocker->skip_key)
        skipped_remember(&subscription->record, blocker->skip_key, blocker->is_row);
    if (subscription->policy.transactional && !blocker->is_row && !blocker->is_redriven) {
        delivery_supersede(subscription);
        delivery_reset_failures(subscription);
        return;
    }
    dispatcher_skip(&subscription->dispatcher, dispatcher_worst_lane(&subscription->dispatcher));
    reading_advance(subscription);
    note_failures(subscription);
    if (!subscription->record.failures)
        engine_set_error(subscription, NULL);
}

static void note_blocker(struct lane_batch *lane_batch) {
    const struct batch *batch = &lane_batch->batch;
    const struct event *event = &batch->events[0];
    struct buffer id = {0}, description = {0}, json = {0};
    batch_write_id(&id, batch, 0);
    event_describe(&description, event);
    batch_write_item(&(struct json_writer){.out = &json}, batch, 0);
    blocker_free(&lane_batch->blocker);
    lane_batch->blocker = (struct blocker){
        .id = buffer_take(&id),
        .description = buffer_take(&description),
        .json = buffer_take(&json),
        .skip_key = lane_batch->subscription->source ? skipped_key(event, batch->parts[0]) : NULL,
        .is_row = event->in_snapshot,
        .is_redriven = batch->is_redriven,
    };
}

static size_t items_in(const struct subscription *subscription, const struct batch *batch) {
    bool is_live = batch->count && !batch->events[0].in_snapshot;
    return batch->count + (is_live ? subscription->reading.gathered : 0);
}

static void record_attempt(struct subscription *subscription, const struct batch *batch,
                           const struct error *error, int http_status) {
    const struct lane *lane = &subscription->dispatcher.lanes[batch->lane];
    if (!batch->count && !error)
        return;
    struct buffer first = {0}, last = {0};
    if (batch->count) {
        batch_write_id(&first, batch, 0);
        batch_write_id(&last, batch, batch->count - 1);
    }
    struct attempt attempt = {
        .number = ++subscription->record.attempts,
        .attempt = dispatcher_attempt(&subscription->dispatcher, lane),
        .first_id = buffer_slice(&first),
        .last_id = buffer_slice(&last),
        .count = items_in(subscription, batch),
        .http_status = http_status,
        .error = error,
        .duration_ms = (uint64_t)(clock_monotonic_ms() - lane->sent_ms),
    };
    attempts_add(&subscription->saving.history.deliveries, &attempt, subscription->retention_us);
    buffer_free(&first);
    buffer_free(&last);
    saving_soon(subscription);
}

static void succeed(struct subscription *subscription, const struct batch *batch) {
    struct record *record = &subscription->record;
    bool was_failing = record->failures;
    record->delivered_us = clock_wall_us();
    subscription->delivered += items_in(subscription, batch);
    subscription->reading.stalls = 0;
    dead_letters_note_success(subscription, &subscription->lane_batches[batch->lane]);
    note_failures(subscription);
    if (record->failures || record->state >= SUBSCRIPTION_DEAD)
        return;
    if (was_failing)
        log_info(record->owner, "%s delivers again", record->id);
    engine_set_error(subscription, NULL);
}

static void fail(struct subscription *subscription, struct lane_batch *lane_batch,
                 const struct error *error, enum outcome_kind kind, bool is_dead) {
    const struct record *record = &subscription->record;
    const struct lane *lane = &subscription->dispatcher.lanes[lane_batch->batch.lane];
    if (lane->blocked)
        note_blocker(lane_batch);
    bool is_set_aside = dead_letters_accept(subscription, lane_batch, error, kind);
    note_failures(subscription);
    if (is_set_aside && !lane->failures) {
        if (!record->failures)
            engine_set_error(subscription, NULL);
        return;
    }
    const char *subject = lane->blocked ? lane_batch->blocker.description : "a batch";
    if (is_dead) {
        log_warn(record->owner, "%s failed on %s, and gives up: %s", record->id, subject,
                 error->message);
        engine_halt(subscription, SUBSCRIPTION_DEAD,
                    error_new(error->kind,
                              "%s; after %" PRIu64 " failed attempts, only `moontail subscription "
                              "replay %s` tries again",
                              error->message, lane->failures, record->id));
        return;
    }
    engine_set_error(subscription, error->message);
    log_warn(record->owner, "%s failed on %s, and tries again in %g s: %s", record->id, subject,
             (double)lane->wait_ms / 1000, error->message);
}

static struct outcome outcome_of(const struct subscription *subscription, const struct batch *batch,
                                 const struct error *error) {
    const char *retry_after = error_detail(error, CONSUMER_RETRY_AFTER);
    struct outcome outcome = {OUTCOME_ERROR, retry_after ? strtoull(retry_after, NULL, 10) : 0};
    if (!error)
        outcome.kind = OUTCOME_SUCCESS;
    else if (error_has_code(error, CONSUMER_OUTAGE) || !batch->count ||
             items_in(subscription, batch) > batch->count)
        outcome.kind = OUTCOME_OUTAGE;
    else if (error->kind == ERROR_TIMEOUT)
        outcome.kind = OUTCOME_TIMEOUT;
    else if (error->retryable)
        outcome.kind = OUTCOME_TRANSIENT;
    return outcome;
}

static void free_fetched(struct lane_batch *lane_batch) {
    for (size_t i = 0; lane_batch->fetched && i < lane_batch->batch.count; i++)
        buffer_free(&lane_batch->fetched[i]);
    free(lane_batch->fetched);
    lane_batch->fetched = NULL;
}

void subscription_delivered(struct subscription *subscription, const struct batch *batch,
                            struct error *error, int http_status) {
    struct dispatcher *dispatcher = &subscription->dispatcher;
    struct lane_batch *lane_batch = &subscription->lane_batches[batch->lane];
    size_t size = dispatcher->batch_size;
    if (error && error->kind == ERROR_CANCELED &&
        (subscription->closed || subscription->reading.restart))
        delivery_supersede(subscription);
    else
        record_attempt(subscription, batch, error, http_status);
    struct lane *lane = &dispatcher->lanes[batch->lane];
    struct outcome outcome = outcome_of(subscription, batch, error);
    if (error && outcome.kind != OUTCOME_OUTAGE)
        dead_letters_note_failure(subscription, lane);
    enum verdict verdict = dispatcher_settle(dispatcher, lane, outcome, clock_monotonic_ms());
    if (verdict == VERDICT_HANDLED)
        succeed(subscription, batch);
    else if (error && verdict >= VERDICT_RETRY)
        fail(subscription, lane_batch, error, outcome.kind, verdict == VERDICT_DEAD);
    else if (error && dispatcher->batch_size < size)
        log_warn(subscription->record.owner, "%s sends at most %zu events at a time for now: %s",
                 subscription->record.id, dispatcher->batch_size, error->message);
    free_fetched(lane_batch);
    subscription->reading.restart |= dispatcher->must_rewind;
    reading_advance(subscription);
    error_free(error);
    engine_schedule(subscription);
}

static void make_batch(struct subscription *subscription, size_t index) {
    const struct lane *lane = &subscription->dispatcher.lanes[index];
    const struct input *input = subscription->reading.input;
    struct lane_batch *lane_batch = &subscription->lane_batches[index];
    struct batch *batch = &lane_batch->batch;
    lane_batch->subscription = subscription;
    *batch = (struct batch){
        .kind =
            batch_kind_of(subscription, queue_at(&subscription->queue, lane->items[0])->event.op),
        .lane = index,
        .is_redriven =
            dispatcher_item(&subscription->dispatcher, lane->items[0])->flags & ITEM_REDRIVEN,
        .origin = input ? input->origin : source_origin(subscription->source),
        .view = subscription->options.view,
    };
    if (batch->kind == BATCH_SNAPSHOT_BEGIN || batch->kind == BATCH_SNAPSHOT_END) {
        backfill_describe_notice(subscription, batch);
        return;
    }
    for (size_t i = 0; i < lane->count; i++)
        batch_add(batch, &lane_batch->items, queue_at(&subscription->queue, lane->items[i]));
}

/* The error for a batch from an input that this consumer must not get, or NULL. */
static struct error *refusal(const struct subscription *subscription, const struct batch *batch) {
    if (batch->kind == BATCH_MALFORMED && !subscription->policy.takes_malformed)
        return error_new(ERROR_INVALID, "%.*s", (int)batch->events->after.size,
                         batch->events->after.data);
    if (batch->count && batch->events->op == OP_TRUNCATE && refuses_truncates(subscription))
        return error_new(ERROR_INVALID,
                         "%s was truncated, and %s keeps order for each key only, so the truncate "
                         "cannot be put in its place; deal with it by hand, then skip it",
                         batch->events->relation->name, subscription->options.from->id);
    return NULL;
}

/* Gives the batch to the consumer or, if `error` is set, fails it without doing so. Takes
 * `error`. */
static void hand_over(struct lane_batch *lane_batch, struct error *error) {
    struct subscription *subscription = lane_batch->subscription;
    if (error)
        subscription_delivered(subscription, &lane_batch->batch, error, 0);
    else
        subscription->options.consumer->deliver(subscription->options.data, &lane_batch->batch);
}

static void on_fetched(void *lane_batch, struct error *error) {
    hand_over(lane_batch, error_with_code(error_wrap(error, "cannot fetch unchanged columns"),
                                          CONSUMER_OUTAGE));
}

static bool needs_fetch(const struct subscription *subscription, const struct batch *batch) {
    bool fetches = subscription->policy.fetches_unchanged && subscription->source;
    for (size_t i = 0; fetches && i < batch->count; i++)
        if (batch->events[i].op == OP_UPDATE && row_has_unchanged(batch->events[i].after))
            return true;
    return false;
}

static void send_batch(struct subscription *subscription, size_t index) {
    struct lane_batch *lane_batch = &subscription->lane_batches[index];
    const struct batch *batch = &lane_batch->batch;
    make_batch(subscription, index);
    dead_letters_note_send(subscription, lane_batch);
    if (!needs_fetch(subscription, batch)) {
        hand_over(lane_batch, refusal(subscription, batch));
        return;
    }
    lane_batch->fetched = memory_alloc(batch->count * sizeof *lane_batch->fetched);
    source_fetch(subscription->source, lane_batch->items.events, lane_batch->fetched, batch->count,
                 on_fetched, lane_batch);
}

static bool may_proceed(const struct subscription *subscription) {
    return !subscription->reading.restart && !subscription->closed &&
           engine_state(subscription) == SUBSCRIPTION_ACTIVE;
}

void delivery_step(struct subscription *subscription) {
    struct dispatcher *dispatcher = &subscription->dispatcher;
    const struct upstream *upstream = upstream_of(subscription->options.from);
    delivery_cancel_batches(subscription);
    if (subscription->reading.restart && !dispatcher_has(dispatcher, BATCH_OUT))
        reading_stop(subscription);
    struct input *input = subscription->reading.input;
    if (!may_proceed(subscription) || timer_active(subscription->stall) ||
        (input && input->withholds(input)) ||
        (upstream->withholds && upstream->withholds(subscription->options.from)))
        return;
    int64_t now_ms = clock_monotonic_ms();
    dispatcher_tick(dispatcher, now_ms);
    if (dispatcher_has(dispatcher, BATCH_IDLE))
        reading_fill(subscription);
    if (!delivery_has_room(subscription))
        dispatcher_flush(dispatcher, dispatcher->first + 1);
    for (size_t i = 0; i < dispatcher->policy.lanes; i++)
        if (may_proceed(subscription) && !subscription->reading.gathering &&
            dispatcher_send(dispatcher, &dispatcher->lanes[i], now_ms))
            send_batch(subscription, i);
    int64_t due_ms = dispatcher_tick(dispatcher, now_ms);
    if (subscription->aside.review_ms > now_ms && subscription->aside.review_ms < due_ms)
        due_ms = subscription->aside.review_ms;
    if (due_ms != INT64_MAX)
        timer_start(subscription->backoff, (uint64_t)(due_ms - now_ms));
}
