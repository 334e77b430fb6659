/* What a kind of consumer implements. The engine hands it one batch at a time, in order and at
 * least once, and owns everything else: the checkpoint, retries, states and logs. */
#pragma once

#include "modules/cdc/event/change.h"

struct view;

enum batch_kind {
    BATCH_EVENTS,
    /* Around a snapshot's events. They have `tables` and no events, and are retried like any batch.
     * A backfill's first events are a truncate for each table. A snapshot that is cut short has no
     * end: the changes since its start follow, and then it begins again. */
    BATCH_SNAPSHOT_BEGIN,
    BATCH_SNAPSHOT_END,
    /* One message that an input could not read: `events[0].after` says which and why, as plain
     * text, and `events[0].before` is the message. */
    BATCH_MALFORMED,
};

/* Valid, and unchanged, until subscription_delivered. Any thread may read it until then. */
struct batch {
    enum batch_kind kind;
    const struct origin *origin;
    const struct view *view; /* NULL for changes */
    /* With a view, item i is part `parts[i]` of `events[i]`, so an event may be there twice. */
    const struct event *events;
    const uint64_t *parts;
    size_t count;
    const struct relations *tables;
};

/* The code of a failure that no event caused, such as a broker that is down. The batch is retried
 * whole, and no event is offered for a skip. */
#define CONSUMER_OUTAGE "OUTAGE"

/* `data` is that of the subscription's options. */
struct consumer {
    const char *kind; /* for status: "sink", "projection", "kafka", "webhook", "pull" */
    /* An OP_BIT for each op wanted, such as OPS_CHANGES, unless a view decides that. A snapshot's
     * rows always come. */
    unsigned ops;
    /* A batch that keeps failing is halved until the event that fails is alone. */
    bool narrows;
    /* It needs typed values and one order: from an input, a message without types is malformed, and
     * a truncate blocks the subscription. */
    bool exact;
    /* It gets BATCH_MALFORMED. Otherwise such a message blocks the subscription. */
    bool takes_malformed;

    /* Whether a table is wanted; NULL for all. Any thread may call it, and the answer is cached. */
    bool (*wants)(void *data, const struct relation *relation);
    /* For a consumer that needs only a summary of many changes; otherwise NULL. A batch from a
     * journal then holds its first change, and the rest come here as they are read, until the
     * journal has no more or this returns false. They count as handled with that batch. */
    bool (*gather)(void *data, const struct event *event);
    /* Leads to one subscription_delivered, now or later. NULL for a consumer that pulls: it reads
     * for itself, and moves the checkpoint with subscription_ack. */
    void (*deliver)(void *data, const struct batch *batch);
};
