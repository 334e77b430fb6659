/* Which messages of a batch the brokers have taken. After a failure the engine delivers the same
 * events again, all of them or the first few, and those messages are not sent twice. */
#pragma once

#include "consumers/subscription/consumer.h"

/* A key change makes a delete, its tombstone and a create. */
enum { MOST_EVENT_MESSAGES = 3 };

struct event_receipt {
    uint64_t sequence; /* these three name the event, also a snapshot's row */
    int64_t time_us;
    uint64_t ordinal;
    bool taken[MOST_EVENT_MESSAGES];
};

/* A zeroed one is empty. */
struct receipts {
    struct event_receipt *items;
    size_t count;
};

/* Makes item i that of the batch's event i. What is known of other events than the batch and those
 * that follow it is forgotten, so that a replay sends everything again. */
void receipts_align(struct receipts *receipts, const struct batch *batch);
/* Forgets the first items, whose events are done. */
void receipts_drop(struct receipts *receipts, size_t count);
