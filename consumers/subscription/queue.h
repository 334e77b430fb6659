/* The items that were read and are not handled yet, under the numbers that the dispatcher knows
 * them by. It keeps their chunks alive. A zeroed queue is empty. */
#pragma once

#include "consumers/subscription/consumer.h"
#include "pipeline/event/chunk.h"

struct queued {
    struct event event;
    uint64_t part;
    struct letter *letter;  /* NULL unless it was set aside before */
    uint64_t first_failure; /* with dead letters: how many batches were sent by then, or 0 */
    enum item_end end;
    bool ends_event;  /* it is its event's last part */
    bool holds_chunk; /* it is the last of a run of items from one chunk */
};

struct queue {
    struct queued *ring;
    size_t capacity;
    uint64_t first;
    uint64_t end;
    size_t row_bytes;
    size_t chunk_bytes;
};

static inline size_t queue_size(const struct queue *queue) {
    return queue->end - queue->first;
}

static inline struct queued *queue_at(const struct queue *queue, uint64_t number) {
    return &queue->ring[number & (queue->capacity - 1)];
}

static inline size_t event_bytes(const struct event *event) {
    return event->before.size + event->after.size + event->change.size;
}

/* Adds the event, or with a view each of its parts after `part`. */
void queue_add(struct queue *queue, const struct view *view, const struct event *event,
               uint64_t part);
/* Whether it has reached one of these limits, or keeps as many bytes of chunks alive as it may. */
bool queue_full(const struct queue *queue, size_t items, size_t bytes);
/* Removes the items before this number. */
void queue_remove(struct queue *queue, uint64_t number);
/* Leaves it empty, and numbering from 0. */
void queue_free(struct queue *queue);

/* The arrays that a batch points into. A zeroed one is empty. */
struct batch_items {
    struct event *events;
    uint64_t *parts;
    enum item_end *ends;
    size_t capacity;
};

/* Copies an item to the end of a batch, which starts with a `count` of 0. */
void batch_add(struct batch *batch, struct batch_items *items, const struct queued *item);
void batch_items_free(struct batch_items *items);
