/* The inside of the engine, shared by its files and nothing else.
 *
 *   reading.c ─▶ queue ─▶ delivery.c ─▶ consumer        subscription.c opens, steps and closes
 *                             │                         operate.c      changes it on request
 *                             ▼                         lag.c          counts what waits
 *                 record ─▶ saving.c ─▶ state store
 *
 * Callbacks only note what happened and schedule a step; the step decides what comes next. */
#pragma once

#include "modules/cdc/source/reader.h"
#include "modules/subscription/history.h"
#include "modules/subscription/queue.h"
#include "modules/subscription/record.h"
#include "runtime/loop/loop.h"
#include "runtime/loop/timer.h"

/* A snapshot is taken when every change from before it, and none from after, has been handled. So
 * it is right for any set of tables, and on top of whatever an earlier attempt delivered. */
enum phase {
    PHASE_LIVE,     /* the journal or the input */
    PHASE_OPENING,  /* the snapshot is asked for, and its floor is not known */
    PHASE_STORING,  /* it is the subscription's start, which must be durable before any row goes */
    PHASE_BRIDGING, /* the journal, up to the snapshot's floor */
    PHASE_BRIDGED,
    PHASE_ROWS,
};

struct reading {
    enum phase phase;
    struct input *input;
    struct reader *journal;
    struct reader *snapshot; /* NULL also once a failing consumer has held it for too long */
    struct relations snapshot_tables;
    cJSON *tables;         /* the names of the snapshot's tables, or NULL for all */
    struct event begin;    /* the snapshot's first event, held back until its turn */
    uint64_t floor;        /* the snapshot's */
    uint64_t catch_up_to;  /* the snapshot is not opened until this sequence is handled */
    bool has_end;          /* whether handling the whole queue moves the position to `end` */
    struct position end;   /* past the filtered events too */
    uint64_t stalls;       /* failures to read, in a row */
    bool restart;          /* once nothing is out: drop the queue, and read from the position */
    uint64_t known_serial; /* the relation that an input gave last, and whether it is wanted */
    bool known_wanted;
    uint64_t gathered; /* changes that follow the queue's first, which the consumer has summed up */
    bool gathering;    /* and it is to get more before the batch goes */
};

struct retry_policy {
    uint64_t initial_ms;
    uint64_t max_ms;
    uint64_t attempts;   /* 0 for a round that never ends */
    uint64_t dead_after; /* 0 for never */
    uint64_t snapshot_hold_ms;
};

struct delivery {
    struct retry_policy retry;
    bool out;        /* the consumer, or a fetch, is using the queue */
    bool superseded; /* what becomes of that no longer counts */
    bool skipping;   /* the item that is out was set aside */
    bool blocked;    /* the front of the queue has failed alone */
    size_t suspects; /* one of this many items at the front fails */
    struct batch batch;
    size_t taken; /* from the queue, for that batch */
    int64_t started_us;
    uint64_t failing_ms; /* spent on failed attempts and their waits, in a row */
    uint64_t delivered;
};

struct saving {
    bool dirty;
    bool running;
    bool urgent;
    bool failing;
    struct history history;
    struct list waiters;
    struct timer *timer;
};

/* What lies between two places. It is kept, so that the next count reads only what is new. */
struct lag {
    bool valid;
    struct position from;
    struct position to;
    uint64_t items;
    int64_t oldest_us;
    uint64_t goal;
    struct reader *reader;
    struct list waiting;
    struct list served;
};

struct subscription {
    struct list link;
    struct subscription_options options; /* its strings are the record's, or its own */
    struct source *source;               /* NULL for an input */
    int64_t retention_us;
    struct record record;
    struct queue queue;
    struct reading reading;
    struct delivery delivery;
    struct saving saving;
    struct lag lag;

    struct post step;
    struct timer *backoff;
    struct timer *sweep;
    subscription_done_fn *opened;
    bool stored;  /* the record is whole, and may be saved */
    bool ready;   /* `opened` has been called without an error */
    size_t holds; /* callbacks to come, which closing waits for */
    struct list answers;

    subscription_done_fn *closed;
    void *closed_data;
    struct error *close_error;
    bool deleting;
};

/* A caller that waits for its answer. */
struct waiter {
    struct list link;
    subscription_done_fn *done;
    void *data;
    struct error *error;
};

/* subscription.c */

void engine_schedule(void *subscription);
/* Ends one of `holds`. */
void engine_release(struct subscription *subscription);
/* Calls `done` on a later turn. Takes `error`. */
void engine_answer(struct subscription *subscription, struct error *error,
                   subscription_done_fn *done, void *data);
enum subscription_state engine_state(const struct subscription *subscription);
/* Copies `message`, which may be NULL. */
void engine_set_error(struct subscription *subscription, const char *message);
/* Makes it dead or stale. Takes `cause`. */
void engine_halt(struct subscription *subscription, enum subscription_state state,
                 struct error *cause);
/* The events up to `sequence` are lost to it. It goes stale, unless a snapshot that is due makes up
 * for them: then it goes on with those that are left. Takes `cause`. */
void engine_lost(struct subscription *subscription, struct error *cause, uint64_t sequence);
/* Gives it a position, in its source's journal, that does not follow from the last. */
void engine_place(struct subscription *subscription, struct position position);
void engine_audit(struct subscription *subscription, struct audit audit);

/* opening.c */

/* Loads or makes the record, and leads to `opened`. */
void opening_start(struct subscription *subscription, const char *actor);

/* reading.c */

/* For a reader's or an input's `wants`. */
bool reading_wants(void *subscription, const struct relation *relation);
/* Opens a reader of the journal with the subscription's filter, which wakes its step. */
MUST_CHECK struct error *reading_open(struct subscription *subscription, struct position from,
                                      struct reader **reader);
/* Fills the empty queue with what there is now. */
void reading_fill(struct subscription *subscription);
/* The position after the first `count` items of the queue. */
struct position reading_position_after(const struct subscription *subscription, size_t count);
/* Removes handled items from the queue, and moves the position past them. */
void reading_handled(struct subscription *subscription, size_t count);
/* Reading has failed: it starts again after a while. Takes `error`. */
void reading_stall(struct subscription *subscription, struct error *error);
/* Ends the database's transaction. The queue stays, and after it the snapshot begins again. */
void reading_release_snapshot(struct subscription *subscription);
/* Leaves this row out of later attempts at the snapshot that is due. */
void reading_skip_row(struct subscription *subscription, const struct event *row);
/* Closes the readers and drops the queue. An input stays as it is. */
void reading_stop(struct subscription *subscription);

/* delivery.c */

struct retry_policy retry_policy_of(const struct subscription_options *options);
/* Delivers the next batch, if there is one and it may. */
void delivery_step(struct subscription *subscription);
/* Forgets the failures so far, and any wait that they caused. */
void delivery_forgive(struct subscription *subscription);
/* The `recall` of an input. */
bool delivery_recall(void *data);

/* saving.c */

/* The record has changed: it is stored within a moment, with whatever else changes until then. */
void saving_soon(struct subscription *subscription);
/* Stores it at once. `done` may be NULL. */
void saving_now(struct subscription *subscription, subscription_done_fn *done, void *data);
void saving_on_timer(void *subscription);

/* lag.c */

void lag_step(struct subscription *subscription);
/* Calls engine_lost, and returns true, if retention has passed the position. */
bool lag_notice_expiry(struct subscription *subscription);

/* upstream.c */

const struct upstream *upstream_of(const struct entry *from);

/* dormant.c: the subscriptions that are stored and not open, such as a removed entry's. */

/* Calls `done` once they are known. */
void dormant_load(subscription_done_fn *done, void *data);
/* Takes the record. */
void dormant_add(struct record *record);
const struct record *dormant_find(const char *id);
void dormant_forget(const char *id);
const struct records *dormant_records(void);
void dormant_delete(const char *id, const char *actor, subscription_done_fn *done, void *data);
void dormant_free(void);

/* status.c */

/* An object for each subscription, open or not. */
void status_write_all(struct json_writer *json);

/* How long the logs are kept when there is no source to say: seven days. */
#define DEFAULT_RETENTION_US (7 * INT64_C(86400000000))
