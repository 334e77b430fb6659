#include "consumers/subscription/dispatcher.h"

#include <string.h>

#include "runtime/base/memory.h"
#include "runtime/loop/timer.h"

enum {
    /* A timeout wastes all the work of a call, so it cuts the batch size sharply. The size then
     * grows back according to how long successful batches take. */
    SHRINK_DIVISOR = 4,
    TARGET_PERCENT_OF_TIMEOUT = 70,
    ROW_BITS = 14, /* rows whose hashes share these bits are kept in order as if they were one */
    SET_ASIDE_WITHOUT_WAIT = 32,
    ITEM_KINDS = ITEM_BACKFILL | ITEM_REDRIVEN,
};

enum batch_input { ON_SEND, ON_RETURN, ON_FAIL, ON_DUE, ON_SUPERSEDE, ON_SKIP };

static bool is_out(enum batch_state state) {
    return state != BATCH_IDLE && state != BATCH_BACKING_OFF;
}

/* The one place where a batch changes its state. An input that does not apply changes nothing. */
static void transition(struct lane *lane, enum batch_input input) {
    enum batch_state from = lane->state;
    if (input == ON_SEND && from == BATCH_IDLE)
        lane->state = BATCH_OUT;
    else if (input == ON_FAIL && from == BATCH_OUT)
        lane->state = BATCH_BACKING_OFF;
    else if (input == ON_SKIP && from == BATCH_OUT)
        lane->state = BATCH_SKIPPING;
    else if (input == ON_SUPERSEDE && is_out(from))
        lane->state = BATCH_SUPERSEDED;
    else if ((input == ON_RETURN && is_out(from)) || (input == ON_DUE && from == BATCH_BACKING_OFF))
        lane->state = BATCH_IDLE;
}

#define EACH_LANE(lane, dispatcher)                                                                \
    for (struct lane * (lane) = (dispatcher)->lanes;                                               \
         (lane) < (dispatcher)->lanes + (dispatcher)->policy.lanes; (lane)++)

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

void dispatcher_init(struct dispatcher *dispatcher, const struct dispatch_policy *policy) {
    *dispatcher = (struct dispatcher){
        .policy = *policy,
        .lanes = memory_alloc(policy->lanes * sizeof *dispatcher->lanes),
        .batch_size = policy->batch_size,
        .last_of_row = policy->lanes > 1 ? memory_alloc(sizeof(uint64_t) << ROW_BITS) : NULL,
    };
}

void dispatcher_inherit_failures(struct dispatcher *dispatcher, uint64_t failures) {
    dispatcher->lanes[0].failures = failures;
}

void dispatcher_free(struct dispatcher *dispatcher) {
    EACH_LANE(lane, dispatcher) {
        free(lane->items);
    }
    free(dispatcher->lanes);
    free(dispatcher->ring);
    free(dispatcher->last_of_row);
}

static void grow(struct dispatcher *dispatcher) {
    struct dispatcher old = *dispatcher;
    dispatcher->capacity = old.capacity ? 2 * old.capacity : 16;
    dispatcher->ring = memory_resize(NULL, dispatcher->capacity, sizeof *dispatcher->ring);
    for (uint64_t number = old.first; number < old.end; number++)
        *dispatcher_item(dispatcher, number) = *dispatcher_item(&old, number);
    free(old.ring);
}

static uint64_t *last_of(const struct dispatcher *dispatcher, uint64_t row) {
    return &dispatcher->last_of_row[row * 0x9e3779b97f4a7c15U >> (64 - ROW_BITS)];
}

/* The row's newest item, or NULL if it is before `first` or there is none. */
static const struct item *last_item(const struct dispatcher *dispatcher, uint64_t row) {
    uint64_t last = *last_of(dispatcher, row);
    return last > dispatcher->first ? dispatcher_item(dispatcher, last - 1) : NULL;
}

static uint16_t least_busy_lane(const struct dispatcher *dispatcher) {
    const struct lane *best = dispatcher->lanes;
    EACH_LANE(lane, dispatcher) {
        best = lane->pending < best->pending ? lane : best;
    }
    return (uint16_t)(best - dispatcher->lanes);
}

void dispatcher_route(struct dispatcher *dispatcher, struct item *item, uint64_t old_row,
                      uint64_t new_row) {
    const struct item *a = last_item(dispatcher, old_row), *b = last_item(dispatcher, new_row);
    const struct item *followed = a ? a : b;
    item->lane = followed ? followed->lane : least_busy_lane(dispatcher);
    if (a && b && a->lane != b->lane)
        item->flags |= ITEM_BARRIER;
    *last_of(dispatcher, old_row) = *last_of(dispatcher, new_row) = dispatcher->end + 1;
}

void dispatcher_flush(struct dispatcher *dispatcher, uint64_t number) {
    if (number > dispatcher->flushed)
        dispatcher->flushed = number;
}

void dispatcher_add(struct dispatcher *dispatcher, struct item item) {
    if (dispatcher->end - dispatcher->first == dispatcher->capacity)
        grow(dispatcher);
    if (item.flags & ITEM_BARRIER)
        item.lane = 0;
    if (dispatcher->first < dispatcher->end &&
        (dispatcher_item(dispatcher, dispatcher->end - 1)->flags ^ item.flags) & ITEM_KINDS)
        dispatcher_flush(dispatcher, dispatcher->end);
    *dispatcher_item(dispatcher, dispatcher->end++) = item;
    dispatcher->lanes[item.lane].pending++;
    dispatcher->lanes[item.lane].pending_bytes += item.bytes;
    if (item.flags & (ITEM_BARRIER | ITEM_REDRIVEN))
        dispatcher_flush(dispatcher, dispatcher->end);
}

int64_t dispatcher_tick(struct dispatcher *dispatcher, int64_t now_ms) {
    int64_t next_ms = INT64_MAX;
    EACH_LANE(lane, dispatcher) {
        if (lane->due_ms <= now_ms)
            transition(lane, ON_DUE);
        if (lane->state == BATCH_BACKING_OFF && lane->due_ms < next_ms)
            next_ms = lane->due_ms;
        if (lane->filled_ms > now_ms && lane->filled_ms < next_ms)
            next_ms = lane->filled_ms;
    }
    return next_ms;
}

static size_t most_items(const struct dispatcher *dispatcher, const struct lane *lane) {
    size_t most = lane->undone ? lane->undone : (lane->candidates + 1) / 2;
    most = most ? most : lane->trial_size;
    return most ? least(most, dispatcher->batch_size) : dispatcher->batch_size;
}

static void take(struct lane *lane, uint64_t number) {
    if (lane->count == lane->capacity) {
        lane->capacity = lane->capacity ? 2 * lane->capacity : 8;
        lane->items = memory_resize(lane->items, lane->capacity, sizeof *lane->items);
    }
    lane->items[lane->count++] = number;
}

/* Fills the lane's next batch. If any of its items has ITEM_COMMITS, the batch is cut after the
 * last of them. */
static void gather(const struct dispatcher *dispatcher, struct lane *lane) {
    size_t index = (size_t)(lane - dispatcher->lanes), most = most_items(dispatcher, lane);
    size_t bytes = 0, committed = 0;
    unsigned kind = 0;
    lane->count = 0;
    if (lane->next < dispatcher->first)
        lane->next = dispatcher->first;
    for (uint64_t number = lane->next; number < dispatcher->end && lane->count < most; number++) {
        const struct item *item = dispatcher_item(dispatcher, number);
        if (item->flags & ITEM_BARRIER) {
            if (index == 0 && number == dispatcher->first)
                take(lane, number);
            break;
        }
        if (item->lane != index || item->flags & ITEM_HANDLED) {
            lane->next += lane->next == number;
            continue;
        }
        bytes += item->bytes;
        if (lane->count &&
            (bytes > dispatcher->policy.batch_bytes || (item->flags & ITEM_KINDS) != kind))
            break;
        kind = item->flags & ITEM_KINDS;
        take(lane, number);
        if (item->flags & ITEM_COMMITS)
            committed = lane->count;
    }
    if (committed)
        lane->count = committed;
}

/* Whether the lane should wait for more items before it sends. The wait starts when the batch's
 * first item is seen, even if the previous batch is still out. */
static bool is_filling(const struct dispatcher *dispatcher, struct lane *lane, int64_t now_ms) {
    if (!dispatcher->policy.wait_ms || lane->pending <= (is_out(lane->state) ? lane->count : 0))
        return false;
    if (!lane->filled_ms)
        lane->filled_ms = now_ms + (int64_t)dispatcher->policy.wait_ms;
    return now_ms < lane->filled_ms && dispatcher->first >= dispatcher->flushed &&
           lane->pending < most_items(dispatcher, lane) &&
           lane->pending_bytes < dispatcher->policy.batch_bytes && !lane->failures &&
           !lane->candidates && !dispatcher_in_transaction(dispatcher);
}

bool dispatcher_send(struct dispatcher *dispatcher, struct lane *lane, int64_t now_ms) {
    if (is_filling(dispatcher, lane, now_ms) || lane->state != BATCH_IDLE || !lane->pending ||
        dispatcher->must_rewind)
        return false;
    gather(dispatcher, lane);
    if (!lane->count)
        return false;
    lane->sent_ms = now_ms;
    lane->filled_ms = 0;
    transition(lane, ON_SEND);
    return true;
}

static void finish_item(struct dispatcher *dispatcher, uint64_t number, unsigned flags) {
    struct item *item = dispatcher_item(dispatcher, number);
    struct lane *lane = &dispatcher->lanes[item->lane];
    item->flags |= flags;
    lane->pending_bytes -= item->bytes;
    if (!--lane->pending)
        lane->filled_ms = 0;
}

static void pass_handled(struct dispatcher *dispatcher) {
    while (dispatcher->first < dispatcher->end) {
        const struct item *item = dispatcher_item(dispatcher, dispatcher->first);
        if (!(item->flags & ITEM_HANDLED))
            break;
        dispatcher->first++;
        if (item->flags & ITEM_COMMITS)
            dispatcher->checkpoint = dispatcher->first;
    }
}

static void finish_items(struct dispatcher *dispatcher, const struct lane *lane, unsigned flags) {
    for (size_t i = 0; i < lane->count; i++)
        finish_item(dispatcher, lane->items[i], flags);
    pass_handled(dispatcher);
}

static void end_bisection(struct lane *lane) {
    lane->undone = lane->candidates = 0;
    lane->blocked = false;
}

/* After a success the batch size may grow, to at most twice the size of that batch. It stops at the
 * size that would take TARGET_PERCENT_OF_TIMEOUT at the same pace. */
static void raise_batch_size(struct dispatcher *dispatcher, const struct lane *lane,
                             int64_t now_ms) {
    uint64_t took_ms = (uint64_t)(now_ms - lane->sent_ms);
    uint64_t target_ms = dispatcher->policy.timeout_ms * TARGET_PERCENT_OF_TIMEOUT / 100;
    uint64_t fits = 2 * lane->count;
    if (target_ms && took_ms)
        fits = least(fits, lane->count * target_ms / took_ms);
    if (fits > dispatcher->batch_size)
        dispatcher->batch_size = least(fits, dispatcher->policy.batch_size);
}

static void succeed(struct dispatcher *dispatcher, struct lane *lane, int64_t now_ms) {
    finish_items(dispatcher, lane, ITEM_HANDLED);
    raise_batch_size(dispatcher, lane, now_ms);
    if (lane->undone) {
        lane->undone -= lane->count;
        return;
    }
    lane->candidates -= least(lane->candidates, lane->count);
    lane->failures = lane->set_aside = 0;
    lane->blocked = false;
    lane->trial_size = lane->trial_size < dispatcher->batch_size ? 2 * lane->trial_size : 0;
}

/* Narrows the search for the bad item to the batch that failed. Returns true if half of it is to be
 * sent at once, in which case the failure causes no backoff and does not count as an attempt. */
static bool halve(struct dispatcher *dispatcher, struct lane *lane, enum outcome_kind kind) {
    if (!dispatcher->policy.halves || kind == OUTCOME_OUTAGE)
        return false;
    bool is_first_failure = kind == OUTCOME_TRANSIENT && !lane->candidates && !lane->failures;
    if (is_first_failure && lane->count > 1)
        return false;
    lane->candidates = lane->count;
    if (kind == OUTCOME_TIMEOUT && lane->count > 1)
        dispatcher->batch_size = (lane->count + SHRINK_DIVISOR - 1) / SHRINK_DIVISOR;
    return lane->count > 1;
}

uint64_t dispatcher_attempt(const struct dispatcher *dispatcher, const struct lane *lane) {
    uint64_t most = dispatcher->policy.retry.attempts;
    return (most ? lane->failures % most : lane->failures) + 1;
}

static enum verdict fail(struct dispatcher *dispatcher, struct lane *lane, struct outcome outcome,
                         int64_t now_ms) {
    const struct retry_policy *retry = &dispatcher->policy.retry;
    lane->undone = dispatcher->first - dispatcher->checkpoint;
    dispatcher->must_rewind = lane->undone;
    lane->blocked = outcome.kind != OUTCOME_OUTAGE && lane->count == 1;
    if (lane->blocked)
        lane->candidates = 1;
    if (halve(dispatcher, lane, outcome.kind))
        return VERDICT_HALVED;

    lane->wait_ms =
        backoff_ms(retry->initial_ms, retry->max_ms, dispatcher_attempt(dispatcher, lane));
    if (outcome.retry_after_ms > lane->wait_ms)
        lane->wait_ms = least(outcome.retry_after_ms, retry->max_ms);
    lane->due_ms = now_ms + (int64_t)lane->wait_ms;
    lane->failures++;
    bool is_dead = retry->dead_after && lane->failures / retry->attempts >= retry->dead_after;
    return is_dead ? VERDICT_DEAD : VERDICT_RETRY;
}

enum verdict dispatcher_settle(struct dispatcher *dispatcher, struct lane *lane,
                               struct outcome outcome, int64_t now_ms) {
    enum verdict verdict = VERDICT_IGNORED;
    if (lane->state == BATCH_SKIPPING) {
        finish_items(dispatcher, lane, ITEM_HANDLED | ITEM_SKIPPED);
    } else if (lane->state == BATCH_OUT && outcome.kind == OUTCOME_SUCCESS) {
        succeed(dispatcher, lane, now_ms);
        verdict = VERDICT_HANDLED;
    } else if (lane->state == BATCH_OUT) {
        verdict = fail(dispatcher, lane, outcome, now_ms);
    }
    transition(lane, verdict >= VERDICT_RETRY ? ON_FAIL : ON_RETURN);
    return verdict;
}

void dispatcher_supersede(struct dispatcher *dispatcher) {
    EACH_LANE(lane, dispatcher) {
        transition(lane, ON_SUPERSEDE);
        end_bisection(lane);
    }
}

void dispatcher_rewind(struct dispatcher *dispatcher) {
    EACH_LANE(lane, dispatcher) {
        lane->next = lane->pending = lane->pending_bytes = 0;
        lane->filled_ms = 0;
        if (!dispatcher->must_rewind)
            end_bisection(lane);
    }
    if (dispatcher->last_of_row)
        memset(dispatcher->last_of_row, 0, sizeof(uint64_t) << ROW_BITS);
    dispatcher->checkpoint = dispatcher->first = dispatcher->end = dispatcher->flushed = 0;
    dispatcher->must_rewind = false;
}

void dispatcher_skip(struct dispatcher *dispatcher, struct lane *lane) {
    if (!is_out(lane->state))
        finish_items(dispatcher, lane, ITEM_HANDLED | ITEM_SKIPPED);
    transition(lane, is_out(lane->state) ? ON_SKIP : ON_DUE);
    end_bisection(lane);
    lane->failures = 0;
}

void dispatcher_set_aside(struct dispatcher *dispatcher, struct lane *lane,
                          enum outcome_kind kind) {
    if (!dispatcher->must_rewind &&
        dispatcher_item(dispatcher, lane->items[0])->flags & ITEM_COMMITS)
        finish_items(dispatcher, lane, ITEM_HANDLED | ITEM_SKIPPED);
    else
        dispatcher->must_rewind = true;
    end_bisection(lane);
    lane->trial_size = 1;
    if (++lane->set_aside > SET_ASIDE_WITHOUT_WAIT && kind != OUTCOME_ERROR)
        return;
    lane->failures = 0;
    transition(lane, ON_DUE);
}

void dispatcher_withdraw(struct dispatcher *dispatcher, uint64_t number) {
    const struct item *item = dispatcher_item(dispatcher, number);
    struct lane *lane = &dispatcher->lanes[item->lane];
    bool was_sent =
        lane->count && number >= lane->items[0] && number <= lane->items[lane->count - 1];
    if (item->flags & ITEM_HANDLED || (was_sent && is_out(lane->state)))
        return;
    if (was_sent && !lane->undone)
        end_bisection(lane);
    finish_item(dispatcher, number, ITEM_HANDLED | ITEM_SKIPPED);
    pass_handled(dispatcher);
}

void dispatcher_retry_now(struct dispatcher *dispatcher) {
    dispatcher_flush(dispatcher, dispatcher->end);
    EACH_LANE(lane, dispatcher) {
        transition(lane, ON_DUE);
    }
}

void dispatcher_reset_failures(struct dispatcher *dispatcher) {
    EACH_LANE(lane, dispatcher) {
        transition(lane, ON_DUE);
        end_bisection(lane);
        lane->failures = 0;
    }
}

bool dispatcher_has(const struct dispatcher *dispatcher, enum batch_state state) {
    EACH_LANE(lane, dispatcher) {
        if (lane->state == state || (state == BATCH_OUT && is_out(lane->state)))
            return true;
    }
    return false;
}

struct lane *dispatcher_worst_lane(const struct dispatcher *dispatcher) {
    struct lane *worst = dispatcher->lanes;
    EACH_LANE(lane, dispatcher) {
        if (lane->blocked != worst->blocked ? lane->blocked : lane->failures > worst->failures)
            worst = lane;
    }
    return worst;
}
