/* A subscription: one consumer's durable checkpoint in a stream of events. The engine reads,
 * batches, retries, checkpoints and keeps the logs; consumer.h is what it delivers to, upstream.h
 * what it reads from, and operate.h how people act on it. */
#pragma once

#include "consumers/subscription/consumer.h"
#include "consumers/subscription/state.h"
#include "consumers/subscription/upstream.h"

struct subscription;

/* Called on a later turn, once what was asked is durable or has failed. Owns `error`. */
typedef void subscription_done_fn(void *data, struct error *error);

/* Where a new subscription starts; an input decides that for itself. START_SNAPSHOT also means that
 * the consumer keeps a copy, so each table that it begins to read later is backfilled too. */
enum subscription_start { START_OLDEST, START_NOW, START_SNAPSHOT };

/* The strings are copied. What the other pointers point to outlives the subscription. */
struct subscription_options {
    const char *id;       /* names the checkpoint: "ext:search", "projection:<group_id>" */
    const char *owner;    /* the id of the entry that runs it */
    const char *group_id; /* for an input */
    const char *settings; /* the owner's own record, stored with a new subscription; may be NULL */
    const char *actor;    /* who creates it, for the audit log; NULL for the manifest */
    struct entry *from;
    const struct consumer *consumer;
    void *data;
    const struct view *view; /* NULL for changes */
    /* The `retry` setting, or NULL. With a view, the defaults are a feed's. */
    const cJSON *retry;
    /* The entry's `tables` and `transform` settings, or NULL. See shaping.h. */
    const cJSON *tables;
    const char *transform;
    const cJSON *files; /* the entry's, for a transform */
    /* Set this instead of the policy's `fetches_unchanged` when `tables` may rename a table. The
     * policy's fetch looks the table up by its name in the batch, and this one by its name in the
     * source. */
    bool fetches_unchanged;
    unsigned ops; /* in place of the policy's, but for schema events */
    enum subscription_start start;
    bool disabled; /* paused for as long as it is open, whatever its stored state */
};

/* Loads the subscription or stores a new one, calls `opened` with `options->data`, and then starts
 * to deliver. After an error there, close it. If it is closed first, `opened` is not called. */
struct subscription *subscription_open(const struct subscription_options *options,
                                       subscription_done_fn *opened);
/* Waits for the batches that are out, stores the checkpoint, frees the subscription and calls
 * `closed`. Every other pending callback is called before that. To close sooner, end those batches
 * with ERROR_CANCELED. */
void subscription_close(struct subscription *subscription, subscription_done_fn *closed,
                        void *data);
/* The same, and removes it and its deliveries from the store. */
void subscription_delete(struct subscription *subscription, const char *actor,
                         subscription_done_fn *closed, void *data);

/* Ends a batch that is out. Takes `error`, which is NULL for success. `http_status` is for the
 * delivery log, and 0 when there is none. */
void subscription_delivered(struct subscription *subscription, const struct batch *batch,
                            struct error *error, int http_status);

/* Calls `each` for every stored subscription of an owner that has settings, oldest first, and then
 * `done`. An owner that makes subscriptions at run time opens them again from this. */
void subscription_list_stored(const char *owner,
                              void (*each)(void *data, const char *id, const char *settings),
                              subscription_done_fn *done, void *data);

/* The subscriptions that are open, oldest first: NULL gives the first, and the last gives NULL. */
struct subscription *subscription_next(struct subscription *previous);
struct subscription *subscription_find(const char *id);

/* What it reads in place of a journal, or NULL. Valid until the loop's next turn. */
struct input *subscription_input(const struct subscription *subscription);

/* "active" for SUBSCRIPTION_ACTIVE. */
const char *subscription_state_name(enum subscription_state state);

/* Valid until the loop's next turn. */
struct subscription_info {
    const struct subscription_options *options;
    enum subscription_state state;
    bool has_cursor;      /* false for an input, and before a first snapshot has begun */
    struct cursor cursor; /* after what was handled, or the last ack */
    /* For a consumer that does not pull: its last change that the checkpoint covers. If it has had
     * only a backfill's rows, this is a snapshot's cursor; if nothing, `journal` is 0. */
    struct cursor last_delivered;
    /* Where a consumer that pulls reads next. Unlike `cursor`, it carries the cutoff of a
     * subscription that started with START_NOW. If `resume_part` is set, it lies before the event
     * that is partly done. */
    struct read_point resume;
    uint64_t resume_part;
    bool in_snapshot;        /* a backfill is due or running */
    bool gets_batches;       /* it is active, and is not to read the journal for itself */
    uint64_t needs_backfill; /* how many tables have a loss that it cannot repair */
    uint64_t dead_letters;
    /* Whether it is active and not failing, has no dead letter, and no table needs a backfill. */
    bool is_healthy;
    bool is_scan_failing;      /* `error` is that of a backfill's read, in the source's words */
    uint64_t failures;         /* attempts that failed in a row */
    uint64_t exhausted_rounds; /* in a row */
    const char *error;         /* why it is failing, dead or stale; otherwise NULL */
    uint64_t delivered;        /* items, since it was opened */
    int64_t created_us;
    int64_t updated_us;
    int64_t last_delivered_us; /* 0 if never */
    /* A cheap estimate, which counts all the journal's events whether or not they pass the filter.
     * subscription_measure gives the exact figure. */
    uint64_t lag_events;
    int64_t lag_ms;
};

struct subscription_info subscription_info(const struct subscription *subscription);

/* One table's backfill, for status. Valid until the loop's next turn. */
struct table_status {
    const char *backfill; /* "due", "running" or "copied"; NULL if it has none */
    uint64_t rows;        /* both counts include rows that a view hides */
    uint64_t estimated_rows;
    const char *need; /* why it needs a backfill, or NULL */
};

struct table_status subscription_table(struct subscription *subscription,
                                       const struct relation *relation);
