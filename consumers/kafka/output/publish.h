/* Turns batches into messages, and sends them. Its calls block, and belong to one thread. */
#pragma once

#include <stdatomic.h>

#include "consumers/subscription/consumer.h"
#include "pipeline/source/source.h"

struct publishing;

/* Copies, in order, of the batch's events that publish_needs_fetch picks, after source_fetch. */
struct fetched {
    struct event *events;
    struct buffer *rows;
    size_t count;
};

/* A key change makes a create, and the worker that gets it has no old row to take values from. */
static inline bool publish_needs_fetch(const struct event *event) {
    return event->op == OP_UPDATE && event->before.data && row_has_unchanged(event->after);
}

/* These two do no I/O, and are for the loop. It must be closed before it is destroyed. */
struct publishing *publish_create(const struct entry *entry, const struct entry *from,
                                  const atomic_bool *canceled);
void publish_destroy(struct publishing *publishing);

/* Starts to connect, ahead of the first batch. */
MUST_CHECK struct error *publish_open(struct publishing *publishing);
/* Returns once the brokers have acknowledged the batch. */
MUST_CHECK struct error *publish_batch(struct publishing *publishing, const struct batch *batch,
                                       const struct fetched *fetched);
void publish_close(struct publishing *publishing);
