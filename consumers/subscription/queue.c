#include "consumers/subscription/queue.h"

#include "consumers/subscription/upstream.h"

/* A narrow filter takes a few events from each chunk, and each queued event keeps its whole chunk
 * in memory. So the bytes of those chunks are limited too. */
enum { CHUNK_BYTES_PER_ROW_BYTE = 4, CHUNKS_ALWAYS_ALLOWED = 2 };

static void grow(struct queue *queue) {
    struct queue old = *queue;
    queue->capacity = old.capacity ? 2 * old.capacity : 4;
    queue->ring = memory_resize(NULL, queue->capacity, sizeof *queue->ring);
    for (uint64_t number = old.first; number < old.end; number++)
        *queue_at(queue, number) = *queue_at(&old, number);
    free(old.ring);
}

static struct queued *add_item(struct queue *queue, const struct event *event, uint64_t part) {
    if (queue_size(queue) == queue->capacity)
        grow(queue);
    struct queued *last = queue_size(queue) ? queue_at(queue, queue->end - 1) : NULL;
    if (last && last->event.chunk == event->chunk)
        last->holds_chunk = false;
    else if (event->chunk)
        queue->chunk_bytes += chunk_retain(event->chunk)->records.size;
    queue->row_bytes += event_bytes(event);
    struct queued *item = queue_at(queue, queue->end++);
    item->event = *event;
    item->part = part;
    item->letter = NULL;
    item->first_failure = 0;
    item->end = ENDS_NOTHING;
    item->ends_event = true;
    item->holds_chunk = event->chunk;
    return item;
}

void queue_add(struct queue *queue, const struct view *view, const struct event *event,
               uint64_t part) {
    if (!view) {
        add_item(queue, event, 0);
        return;
    }
    for (part = view->next_part(view, event, part); part;) {
        struct queued *item = add_item(queue, event, part);
        part = view->next_part(view, event, part);
        item->ends_event = !part;
    }
}

bool queue_full(const struct queue *queue, size_t items, size_t bytes) {
    return queue_size(queue) >= items || queue->row_bytes >= bytes ||
           queue->chunk_bytes >=
               CHUNK_BYTES_PER_ROW_BYTE * bytes + (size_t)CHUNKS_ALWAYS_ALLOWED * CHUNK_BYTES;
}

void queue_remove(struct queue *queue, uint64_t number) {
    for (; queue->first < number; queue->first++) {
        struct queued *item = queue_at(queue, queue->first);
        queue->row_bytes -= event_bytes(&item->event);
        if (item->holds_chunk) {
            queue->chunk_bytes -= item->event.chunk->records.size;
            chunk_release(item->event.chunk);
        }
    }
}

void queue_free(struct queue *queue) {
    queue_remove(queue, queue->end);
    free(queue->ring);
    *queue = (struct queue){0};
}

void batch_add(struct batch *batch, struct batch_items *items, const struct queued *item) {
    if (batch->count == items->capacity) {
        size_t capacity = items->capacity = items->capacity ? 2 * items->capacity : 4;
        items->events = memory_resize(items->events, capacity, sizeof *items->events);
        items->parts = memory_resize(items->parts, capacity, sizeof *items->parts);
        items->ends = memory_resize(items->ends, capacity, sizeof *items->ends);
    }
    items->events[batch->count] = item->event;
    items->parts[batch->count] = item->part;
    items->ends[batch->count++] = item->end;
    batch->events = items->events;
    batch->parts = items->parts;
    batch->ends = items->ends;
}

void batch_items_free(struct batch_items *items) {
    free(items->events);
    free(items->parts);
    free(items->ends);
}
