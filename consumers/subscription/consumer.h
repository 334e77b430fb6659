/* What a kind of consumer implements. The engine hands it batches, each row's changes in order and
 * at least once, and owns everything else: the checkpoint, retries, backfills, states and logs. */
#pragma once

#include "pipeline/event/change.h"
#include "runtime/entry/config.h"

struct view;

enum batch_kind {
    /* Changes, or else a backfill's rows or truncates; never both. */
    BATCH_EVENTS,
    /* One schema event, for a consumer whose policy has `schema_apart`. */
    BATCH_SCHEMA,
    /* These mark the beginning and the end of a backfill. They have `tables` and no events, and are
     * retried like any batch. A backfill that resumes gets no second beginning. A table that starts
     * over gets a new beginning, and the earlier one gets no end. */
    BATCH_SNAPSHOT_BEGIN,
    BATCH_SNAPSHOT_END,
    BATCH_SNAPSHOT_CANCEL,
    /* One message that an input could not read: `events[0].after` says which and why, as plain
     * text, and `events[0].before` is the message. */
    BATCH_MALFORMED,
};

/* Whether an item is the last of a transaction, of a table or of a backfill. */
enum item_end {
    ENDS_NOTHING,
    ENDS_TRANSACTION, /* every item, unless the consumer is transactional */
    /* These mark a backfill's last rows, but only if the scan has ended by the time that they are
     * sent. */
    ENDS_TABLE,
    ENDS_BACKFILL,
};

/* Which rows of a table a backfill brings. */
struct coverage {
    const char *where;  /* NULL for all */
    const char *bounds; /* for a sweep of a part: a JSON list of table_change.h's bounds */
    bool requested;     /* by an operator */
    bool needed;        /* the copy is wrong until it ends */
    bool first;         /* the consumer has not had the table before */
    bool removes;       /* the copy may have rows that the source has not */
};

/* Valid, and unchanged, until subscription_delivered. Any thread may read it until then. */
struct batch {
    enum batch_kind kind;
    size_t lane;
    bool is_redriven; /* its items were set aside, and later ones have been handled since */
    const struct origin *origin;
    const struct view *view; /* NULL for changes */
    /* With a view, item i is part `parts[i]` of `events[i]`, so an event may be there twice. */
    const struct event *events;
    const uint64_t *parts;
    const enum item_end *ends;
    size_t count;

    const struct relations *tables;
    const struct coverage *coverage; /* of each of `tables` */
    uint64_t backfill;               /* names the backfill */
};

/* The code of a failure that no event caused, such as a broker that is down. The batch is retried
 * whole, and no event is offered for a skip. */
#define CONSUMER_OUTAGE "OUTAGE"
/* The detail of a failure that says how many milliseconds the destination asked the consumer to
 * wait before it tries again. */
#define CONSUMER_RETRY_AFTER "retry_after_ms"

/* How a consumer is to be served. Zero is the default of each. */
struct consumer_policy {
    /* An OP_BIT for each op wanted, such as OPS_CHANGES, unless a view decides that. A backfill's
     * rows always come. */
    unsigned ops;
    size_t lanes;        /* how many batches may be out at once: 1 */
    size_t batch_size;   /* items: 500 */
    size_t batch_bytes;  /* of encoded rows: 1 MiB. A larger event goes alone. */
    uint64_t wait_ms;    /* how long a batch waits to fill */
    uint64_t timeout_ms; /* after which it fails a batch; batches are sized to fit */
    /* A batch that keeps failing is halved until the event that fails is alone. */
    bool halves;
    /* An event that fails alone is set aside, with the later changes of its row. Only from a
     * source, and with `halves`. */
    bool dead_letters;
    /* Schema events come as BATCH_SCHEMA, and not among changes. */
    bool schema_apart;
    /* Batches end with a source transaction where they can. The consumer undoes what it has of a
     * transaction when a batch fails or `roll_back` is called, and gets that again from its start.
     * Only from a source, with one lane and no view. */
    bool transactional;
    bool fetches_unchanged;
    /* It reads the journal for itself, and moves the checkpoint with subscription_ack. Batches are
     * delivered to it only while it has a backfill. */
    bool pulls;

    /* When a table's rows may have changed without events, it is backfilled automatically, with no
     * truncate first. */
    bool refreshes;
    /* At a backfill's end it removes the rows that were not brought, so it gets no truncate. */
    bool sweeps;
    bool sweeps_bounds; /* it can do that for the part of a table within `bounds` */

    /* It reads the database for itself, and stores its own progress. A backfill is handed to it as
     * a BATCH_SNAPSHOT_BEGIN with no rows and no end, and schema events are its own to judge. It
     * has `report` and `cancel_backfill`. */
    bool backfills_itself;

    /* It needs typed values, and a single order across keys. From an input, a message without types
     * therefore counts as malformed, and a truncate blocks the subscription. */
    bool exact;
    /* It gets BATCH_MALFORMED. Otherwise such a message blocks the subscription. */
    bool takes_malformed;
};

/* Sets what `settings` has of the fields in delivery_fields.lua. */
void consumer_policy_read(struct consumer_policy *policy, const cJSON *settings);

/* What only the consumer knows of its state. Valid until the loop's next turn. */
struct consumer_report {
    const char *error;    /* why its copy is wrong although its batches succeed, or NULL */
    const char *backfill; /* status's JSON object for a backfill of its own, or NULL */
    bool backfill_runs;   /* otherwise it is only due */
    bool backfill_needed; /* the copy is wrong until it ends */
    bool first;           /* the consumer has not had the table before */
};

/* `data` is that of the subscription's options. */
struct consumer {
    const char *kind; /* for status: "sink", "projection", "kafka", "webhook", "pull" */
    /* Asked as the subscription opens, and again after subscription_update. */
    struct consumer_policy (*policy)(void *data);
    /* Leads to one subscription_delivered, now or later. */
    void (*deliver)(void *data, const struct batch *batch);

    /* The rest may be NULL. */

    /* Whether a table is wanted. The answer is cached. An input calls it from its own thread. */
    bool (*wants)(void *data, const struct relation *relation);
    /* For a consumer that passes changes on without schema events: whether others may keep copies
     * of a table from them. */
    bool (*feeds_copies)(void *data, const struct relation *relation);
    /* For a consumer that needs only a summary of many changes. A batch from a journal then holds
     * its first change, and the rest come here as they are read, until the journal has no more or
     * this returns false. They count as handled with that batch. */
    bool (*gather)(void *data, const struct event *event);
    /* Tells a transactional consumer, between batches, to undo its open transaction, because the
     * rest of that will not follow. */
    void (*roll_back)(void *data);
    /* For a consumer that may keep a batch out indefinitely. It is called when reading stops or
     * restarts, and must end any batch that it has at once, with ERROR_CANCELED. */
    void (*recall)(void *data);
    struct consumer_report (*report)(void *data);
    /* Gives up its own backfill, and then calls `done`, which owns the error. */
    void (*cancel_backfill)(void *data, void (*done)(void *data, struct error *error),
                            void *done_data);
};
