/* The items that were read and are not handled yet. It keeps their chunks alive, and is filled only
 * when it is empty, so a batch can point into it. A zeroed queue is empty. */
#pragma once

#include "modules/cdc/event/chunk.h"
#include "modules/subscription/consumer.h"

struct queue {
    struct event *events;
    uint64_t *parts;
    size_t first; /* the items before it are handled */
    size_t count;
    size_t capacity;
    struct chunk **chunks;
    size_t chunk_count;
    size_t row_bytes;
    size_t chunk_bytes;
    unsigned ops;           /* an OP_BIT for each op in it */
    struct buffer *fetched; /* NULL, or a row for each item */
};

/* The ops that are not items, and go in a batch of their own. */
#define OPS_MARKERS (OP_BIT(OP_GAP) | OP_BIT(OP_SNAPSHOT_BEGIN) | OP_BIT(OP_SNAPSHOT_END))

static inline size_t queue_size(const struct queue *queue) {
    return queue->count - queue->first;
}

static inline const struct event *queue_front(const struct queue *queue) {
    return queue_size(queue) ? &queue->events[queue->first] : NULL;
}

/* Adds the event, or with a view each of its parts after `part`. */
void queue_add(struct queue *queue, const struct view *view, const struct event *event,
               uint64_t part);
/* Whether it holds a batch of these limits, or keeps as many bytes of chunks alive as it may. */
bool queue_full(const struct queue *queue, size_t items, size_t bytes);
/* How many items from the front make a batch of these limits. An op in `alone` has its own. */
size_t queue_batch_size(const struct queue *queue, size_t items, size_t bytes, unsigned alone);
void queue_remove(struct queue *queue, size_t count);
void queue_clear(struct queue *queue);
void queue_free(struct queue *queue);
