/* Counts what a subscription has yet to handle, by reading ahead through its filter. For a consumer
 * that pulls, this is also what moves the checkpoint past filtered events and finds gaps. */
#include "consumers/subscription/engine.h"
#include "consumers/subscription/operate.h"
#include "runtime/base/clock.h"

enum { EVENTS_PER_TURN = 20000 };

struct lag_waiter {
    struct list link;
    subscription_lag_fn *measured;
    void *data;
};

void subscription_measure(struct subscription *subscription, subscription_lag_fn *measured,
                          void *data) {
    struct lag_waiter *waiter = memory_alloc(sizeof *waiter);
    *waiter = (struct lag_waiter){.measured = measured, .data = data};
    list_append(&subscription->lag.waiting, &waiter->link);
    subscription->holds++;
    engine_schedule(subscription);
}

void lag_refresh(struct subscription *subscription) {
    subscription_measure(subscription, NULL, NULL);
}

bool lag_notice_expiry(struct subscription *subscription) {
    const struct record *record = &subscription->record;
    uint64_t tail = source_tail(subscription->source);
    if (!record->has_checkpoint || checkpoint_read_point(record->checkpoint).sequence >= tail)
        return false;
    engine_lost(subscription,
                error_new(ERROR_NOT_FOUND, "retention has removed events that it had not consumed"),
                tail);
    return true;
}

static bool is_pulling(const struct subscription *subscription) {
    return !engine_delivers(subscription) && engine_state(subscription) == SUBSCRIPTION_ACTIVE;
}

/* Whether the count so far starts where the subscription is, and has found nothing. */
static bool nothing_waits(const struct subscription *subscription) {
    const struct lag *lag = &subscription->lag;
    return lag->valid && !lag->items &&
           checkpoint_equal(lag->from, subscription->record.checkpoint);
}

static void open_count(struct subscription *subscription) {
    struct lag *lag = &subscription->lag;
    const struct record *record = &subscription->record;
    if (!lag->valid || !checkpoint_equal(lag->from, record->checkpoint)) {
        lag->from = lag->to = record->checkpoint;
        lag->items = 0;
    }
    lag->valid = subscription->source && record->has_checkpoint && !subscription->closed;
    if (!lag->valid)
        return;
    if (record->state != SUBSCRIPTION_STALE)
        lag_notice_expiry(subscription);

    uint64_t tail = source_tail(subscription->source);
    if (checkpoint_read_point(lag->to).sequence < tail)
        lag->to = (struct checkpoint){.sequence = tail};
    lag->goal = source_head(subscription->source);
    if (checkpoint_read_point(lag->to).sequence < lag->goal && lag->items < SUBSCRIPTION_LAG_LIMIT)
        error_free(reading_open(subscription, lag->to, reading_ops(subscription), &lag->reader));
}

static void count_event(struct subscription *subscription, const struct event *event) {
    struct lag *lag = &subscription->lag;
    const struct view *view = subscription->options.view;
    if (event->op == OP_GAP) {
        if (is_pulling(subscription) && nothing_waits(subscription))
            engine_lost(subscription, reader_gap_error(source_origin(subscription->source), event),
                        event->sequence);
        return;
    }
    if (!lag->items)
        lag->oldest_us = event->transaction.time_us;
    uint64_t part = event->sequence == lag->to.sequence ? lag->to.part : 0;
    if (!view)
        lag->items++;
    while (view && (part = view->next_part(view, event, part)))
        lag->items++;
}

/* Whether the count is complete. */
static bool count_some(struct subscription *subscription) {
    struct lag *lag = &subscription->lag;
    for (size_t read = 0; read < EVENTS_PER_TURN; read++) {
        const struct event *event = reader_next(lag->reader);
        if (event)
            count_event(subscription, event);
        if (reader_error(lag->reader))
            return true;
        struct checkpoint reached = checkpoint_at(reader_point(lag->reader));
        if (!checkpoint_before(reached, lag->to))
            lag->to = reached;
        if (reached.sequence >= lag->goal || lag->items >= SUBSCRIPTION_LAG_LIMIT)
            return true;
        if (!event)
            return reader_caught_up(lag->reader);
    }
    engine_schedule(subscription);
    return false;
}

static void finish_count(struct subscription *subscription) {
    struct lag *lag = &subscription->lag;
    reader_close(lag->reader);
    lag->reader = NULL;
    if (is_pulling(subscription) && nothing_waits(subscription) &&
        !checkpoint_equal(lag->from, lag->to)) {
        subscription->record.checkpoint = lag->from = lag->to;
        saving_soon(subscription);
    }
    uint64_t items = lag->items < SUBSCRIPTION_LAG_LIMIT ? lag->items : SUBSCRIPTION_LAG_LIMIT;
    int64_t behind_ms = items ? (clock_wall_us() - lag->oldest_us) / 1000 : 0;
    if (subscription->reading.input)
        items = subscription_info(subscription).lag_events;
    for (struct list *link; (link = list_pop(&lag->served));) {
        struct lag_waiter *waiter = CONTAINER_OF(link, struct lag_waiter, link);
        if (waiter->measured)
            waiter->measured(waiter->data, items, behind_ms > 0 ? behind_ms : 0);
        free(waiter);
        engine_release(subscription);
    }
}

void lag_step(struct subscription *subscription) {
    struct lag *lag = &subscription->lag;
    if (!lag->reader) {
        if (list_empty(&lag->waiting))
            return;
        list_move(&lag->served, &lag->waiting);
        open_count(subscription);
    }
    if (!lag->reader || subscription->closed || count_some(subscription))
        finish_count(subscription);
}
