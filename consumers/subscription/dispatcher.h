/* Decides which items go out together, when, and what follows a failure. It knows items only by
 * their numbers, does no I/O and is told the time, so spec/unit/dispatcher_test.c can simulate it.
 *
 * Items are numbered as they are added. Each belongs to a lane, which sends its items in order, one
 * batch at a time:
 *
 *        ┌───────────── due ─────────────┐
 *        ▼                               │
 *      IDLE ── send ──▶ OUT ── fail ──▶ BACKING_OFF
 *        ▲               ├─ supersede ─▶ SUPERSEDED ─┐
 *        │               ├─ skip ──────▶ SKIPPING ───┤
 *        └─── return ────┴───────────────────────────┘
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct retry_policy {
    uint64_t initial_ms;
    uint64_t max_ms;
    uint64_t attempts;   /* in a round; 0 for a round that never ends */
    uint64_t dead_after; /* exhausted rounds; 0 for never */
};

struct dispatch_policy {
    size_t lanes;
    size_t batch_size;  /* items */
    size_t batch_bytes; /* a larger item goes alone */
    uint64_t wait_ms;   /* how long a batch waits to fill */
    /* How long the consumer lets a batch take, or 0. Batches are kept to a size that fits it. */
    uint64_t timeout_ms;
    /* Whether a batch that keeps failing is halved until the item that fails is alone. */
    bool halves;
    struct retry_policy retry;
};

enum item_flag {
    /* It has a batch of its own in lane 0, after all earlier items and before all later ones. */
    ITEM_BARRIER = 1,
    /* It belongs to a backfill, and never shares a batch with live items. */
    ITEM_BACKFILL = 2,
    /* The consumer commits after this item, so once it is handled, it and all earlier items stay
     * handled. An item without the flag is undone if a later one fails before the next commit. Only
     * a dispatcher with a single lane may have such items. */
    ITEM_COMMITS = 4,
    ITEM_HANDLED = 8,
    ITEM_SKIPPED = 16,
    /* It was set aside earlier and is being tried again. It shares a batch only with others like
     * it. */
    ITEM_REDRIVEN = 32,
};

struct item {
    uint32_t bytes;
    uint16_t lane;
    uint8_t flags;
};

enum batch_state {
    BATCH_IDLE,
    BATCH_OUT,
    BATCH_BACKING_OFF,
    BATCH_SUPERSEDED, /* out, and its outcome no longer counts */
    BATCH_SKIPPING,   /* out, and its one item is set aside whatever the outcome */
};

/* A lane and its batch. Only dispatcher.c writes to one. */
struct lane {
    enum batch_state state;
    uint64_t *items; /* the numbers of the batch that was sent last */
    size_t count;
    size_t capacity;
    uint64_t next;  /* no earlier item of the lane is unhandled */
    size_t pending; /* its unhandled items, with those that are out */
    size_t pending_bytes;
    int64_t filled_ms; /* when its next batch has waited long enough; 0 until that has an item */
    int64_t sent_ms;
    int64_t due_ms; /* while it backs off: the end of a wait of `wait_ms` */
    uint64_t wait_ms;
    uint64_t failures; /* attempts in a row, apart from those that halving costs */
    /* The search for an item that fails. The lane's next `undone` items succeeded before the
     * failure rolled them back, and are sent again first. The bad item is one of the `candidates`
     * that follow them, and each batch takes half of those. */
    size_t undone;
    size_t candidates;
    bool blocked; /* one item has failed alone */
    /* Bad items often come in runs, so after one is set aside batches grow again from a size of 1.
     * This is the size so far, or 0. */
    size_t trial_size;
    uint64_t set_aside; /* items, since its last success */
};

struct dispatcher {
    struct dispatch_policy policy;
    struct lane *lanes;
    struct item *ring;
    size_t capacity;
    /* checkpoint <= first <= end */
    uint64_t checkpoint; /* the items before it are handled for good */
    uint64_t first;      /* the lowest item that is not handled */
    uint64_t end;
    size_t batch_size; /* the policy's, or less after a timeout */
    uint64_t flushed;  /* the items before it do not wait for their batches to fill */
    /* With several lanes: by a hash of the row, one more than the number of its last item. */
    uint64_t *last_of_row;
    /* A failure has rolled back items that had already left the queue. Nothing is sent until
     * dispatcher_rewind, after which the caller reads them again. */
    bool must_rewind;
};

enum outcome_kind {
    OUTCOME_SUCCESS,
    OUTCOME_ERROR,
    OUTCOME_TRANSIENT, /* it may pass by itself, so it gets one plain retry before any halving */
    OUTCOME_TIMEOUT,
    OUTCOME_OUTAGE, /* no item is to blame */
};

struct outcome {
    enum outcome_kind kind;
    uint64_t retry_after_ms; /* the least wait that the destination asked for */
};

enum verdict { VERDICT_HANDLED, VERDICT_IGNORED, VERDICT_HALVED, VERDICT_RETRY, VERDICT_DEAD };

void dispatcher_init(struct dispatcher *dispatcher, const struct dispatch_policy *policy);
/* Counts the failures of an earlier run. */
void dispatcher_inherit_failures(struct dispatcher *dispatcher, uint64_t failures);
void dispatcher_free(struct dispatcher *dispatcher);

/* Chooses the lane of the item that is added next, from hashes of its row before and after. It
 * follows the row's earlier items, or else takes the lane with the least to do. It becomes a
 * barrier if it joins two rows that have items on different lanes. */
void dispatcher_route(struct dispatcher *dispatcher, struct item *item, uint64_t old_row,
                      uint64_t new_row);
void dispatcher_add(struct dispatcher *dispatcher, struct item item);
/* The items before this number go without waiting for their batches to fill. */
void dispatcher_flush(struct dispatcher *dispatcher, uint64_t number);

/* An item stays readable after it is handled, until the next one is added. */
static inline struct item *dispatcher_item(const struct dispatcher *dispatcher, uint64_t number) {
    return &dispatcher->ring[number & (dispatcher->capacity - 1)];
}

/* Ends the waits that are over. Returns when the next one is, or INT64_MAX. */
int64_t dispatcher_tick(struct dispatcher *dispatcher, int64_t now_ms);
/* Makes the lane's next batch and counts it as out, if there is one and it may go. */
bool dispatcher_send(struct dispatcher *dispatcher, struct lane *lane, int64_t now_ms);
/* The lane's batch has come back. */
enum verdict dispatcher_settle(struct dispatcher *dispatcher, struct lane *lane,
                               struct outcome outcome, int64_t now_ms);

/* The outcomes of the batches that are out will not count. A rewind must follow. */
void dispatcher_supersede(struct dispatcher *dispatcher);
/* Drops every item, when no batch is out. The caller adds them again from the checkpoint. */
void dispatcher_rewind(struct dispatcher *dispatcher);
/* Sets aside the item that blocks a lane. That item and all before it must have ITEM_COMMITS. */
void dispatcher_skip(struct dispatcher *dispatcher, struct lane *lane);
/* Sets aside the item that has just failed alone, so that the lane can go on with others. If many
 * items in a row have failed in a way that an outage could explain, the lane backs off first. */
void dispatcher_set_aside(struct dispatcher *dispatcher, struct lane *lane, enum outcome_kind kind);
/* Sets aside an item, unless it is out or handled. */
void dispatcher_withdraw(struct dispatcher *dispatcher, uint64_t number);
/* Ends every backoff, and lets the items that are waiting for a batch to fill go now. */
void dispatcher_retry_now(struct dispatcher *dispatcher);
/* Ends every backoff, and forgets every failure. */
void dispatcher_reset_failures(struct dispatcher *dispatcher);

/* Whether some lane is in this state; BATCH_OUT stands for all three in which a batch is out. */
bool dispatcher_has(const struct dispatcher *dispatcher, enum batch_state state);
/* The lane with the most failures in a row, a blocked one before any other. */
struct lane *dispatcher_worst_lane(const struct dispatcher *dispatcher);
/* The number of the lane's next attempt in its round, from 1. */
uint64_t dispatcher_attempt(const struct dispatcher *dispatcher, const struct lane *lane);

/* Whether the consumer holds handled items that are not committed. */
static inline bool dispatcher_in_transaction(const struct dispatcher *dispatcher) {
    return dispatcher->checkpoint < dispatcher->first;
}
