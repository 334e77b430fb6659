#include "modules/subscription/dispatcher.h"

#include "runtime/base/memory.h"
#include "runtime/loop/timer.h"

enum {
    /* A timeout costs a whole call's work, so the size falls fast and comes back by measurement. */
    SHRINK_DIVISOR = 4,
    AIMED_PERCENT_OF_TIMEOUT = 70,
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
}

static void grow(struct dispatcher *dispatcher) {
    struct dispatcher old = *dispatcher;
    dispatcher->capacity = old.capacity ? 2 * old.capacity : 16;
    dispatcher->ring = memory_resize(NULL, dispatcher->capacity, sizeof *dispatcher->ring);
    for (uint64_t number = old.first; number < old.end; number++)
        *dispatcher_item(dispatcher, number) = *dispatcher_item(&old, number);
    free(old.ring);
}

void dispatcher_add(struct dispatcher *dispatcher, struct item item) {
    if (dispatcher->end - dispatcher->first == dispatcher->capacity)
        grow(dispatcher);
    if (item.flags & ITEM_BARRIER)
        item.lane = 0;
    *dispatcher_item(dispatcher, dispatcher->end++) = item;
}

int64_t dispatcher_tick(struct dispatcher *dispatcher, int64_t now_ms) {
    int64_t next_ms = INT64_MAX;
    EACH_LANE(lane, dispatcher) {
        if (lane->due_ms <= now_ms)
            transition(lane, ON_DUE);
        if (lane->state == BATCH_BACKING_OFF && lane->due_ms < next_ms)
            next_ms = lane->due_ms;
    }
    return next_ms;
}

static size_t most_items(const struct dispatcher *dispatcher, const struct lane *lane) {
    size_t most = lane->undone ? lane->undone : (lane->suspects + 1) / 2;
    return most ? least(most, dispatcher->batch_size) : dispatcher->batch_size;
}

static void take(struct lane *lane, uint64_t number) {
    if (lane->count == lane->capacity) {
        lane->capacity = lane->capacity ? 2 * lane->capacity : 8;
        lane->items = memory_resize(lane->items, lane->capacity, sizeof *lane->items);
    }
    lane->items[lane->count++] = number;
}

/* Takes the lane's next items. The batch ends at a commit if it has one. */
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
            (bytes > dispatcher->policy.batch_bytes || (item->flags & ITEM_BACKFILL) != kind))
            break;
        kind = item->flags & ITEM_BACKFILL;
        take(lane, number);
        if (item->flags & ITEM_COMMITS)
            committed = lane->count;
    }
    if (committed)
        lane->count = committed;
}

bool dispatcher_send(struct dispatcher *dispatcher, struct lane *lane, int64_t now_ms) {
    if (lane->state != BATCH_IDLE || dispatcher->must_rewind)
        return false;
    gather(dispatcher, lane);
    if (!lane->count)
        return false;
    lane->sent_ms = now_ms;
    transition(lane, ON_SEND);
    return true;
}

static void finish_items(struct dispatcher *dispatcher, const struct lane *lane, unsigned flags) {
    for (size_t i = 0; i < lane->count; i++)
        dispatcher_item(dispatcher, lane->items[i])->flags |= flags;
    while (dispatcher->first < dispatcher->end) {
        const struct item *item = dispatcher_item(dispatcher, dispatcher->first);
        if (!(item->flags & ITEM_HANDLED))
            break;
        dispatcher->first++;
        if (item->flags & ITEM_COMMITS)
            dispatcher->checkpoint = dispatcher->first;
    }
}

static void forget_suspects(struct lane *lane) {
    lane->undone = lane->suspects = 0;
    lane->blocked = false;
}

/* A success lets the size rise, at most twofold, to what would take the aimed part of the timeout
 * at the same pace. */
static void raise_batch_size(struct dispatcher *dispatcher, const struct lane *lane,
                             int64_t now_ms) {
    uint64_t took_ms = (uint64_t)(now_ms - lane->sent_ms);
    uint64_t aimed_ms = dispatcher->policy.timeout_ms * AIMED_PERCENT_OF_TIMEOUT / 100;
    uint64_t fits = 2 * lane->count;
    if (aimed_ms && took_ms)
        fits = least(fits, lane->count * aimed_ms / took_ms);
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
    lane->suspects -= least(lane->suspects, lane->count);
    lane->failures = 0;
    lane->blocked = false;
}

/* Halving costs no wait, and its failures do not count. */
static bool halve(struct dispatcher *dispatcher, struct lane *lane, enum outcome_kind kind) {
    if (!dispatcher->policy.halves || kind == OUTCOME_OUTAGE)
        return false;
    bool is_first_chance = kind == OUTCOME_TRANSIENT && !lane->suspects && !lane->failures;
    if (is_first_chance && lane->count > 1)
        return false;
    lane->suspects = lane->count;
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
        lane->suspects = 1;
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
        forget_suspects(lane);
    }
}

void dispatcher_rewind(struct dispatcher *dispatcher) {
    EACH_LANE(lane, dispatcher) {
        lane->next = 0;
        if (!dispatcher->must_rewind)
            forget_suspects(lane);
    }
    dispatcher->checkpoint = dispatcher->first = dispatcher->end = 0;
    dispatcher->must_rewind = false;
}

void dispatcher_skip(struct dispatcher *dispatcher, struct lane *lane) {
    if (!is_out(lane->state))
        finish_items(dispatcher, lane, ITEM_HANDLED | ITEM_SKIPPED);
    transition(lane, is_out(lane->state) ? ON_SKIP : ON_DUE);
    forget_suspects(lane);
    lane->failures = 0;
}

void dispatcher_hurry(struct dispatcher *dispatcher) {
    EACH_LANE(lane, dispatcher) {
        transition(lane, ON_DUE);
    }
}

void dispatcher_reset_failures(struct dispatcher *dispatcher) {
    EACH_LANE(lane, dispatcher) {
        transition(lane, ON_DUE);
        forget_suspects(lane);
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
