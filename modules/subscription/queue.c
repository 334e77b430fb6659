#include "modules/subscription/queue.h"

#include "modules/subscription/upstream.h"

/* A narrow filter takes a few events from each chunk, and would otherwise hold a great many. */
enum { CHUNK_BYTES_PER_ROW_BYTE = 4 };

static size_t event_bytes(const struct event *event) {
    return event->before.size + event->after.size;
}

static void hold_chunk(struct queue *queue, struct chunk *chunk) {
    if (!chunk || (queue->chunk_count && queue->chunks[queue->chunk_count - 1] == chunk))
        return;
    queue->chunks[queue->chunk_count++] = chunk_retain(chunk);
    queue->chunk_bytes += chunk->records.size;
}

static void add_item(struct queue *queue, const struct event *event, uint64_t part) {
    if (queue->count == queue->capacity) {
        size_t capacity = queue->capacity = queue->capacity ? 2 * queue->capacity : 8;
        queue->events = memory_resize(queue->events, capacity, sizeof *queue->events);
        queue->parts = memory_resize(queue->parts, capacity, sizeof *queue->parts);
        queue->chunks = memory_resize(queue->chunks, capacity, sizeof *queue->chunks);
    }
    hold_chunk(queue, event->chunk);
    queue->events[queue->count] = *event;
    queue->parts[queue->count++] = part;
    queue->row_bytes += event_bytes(event);
    queue->ops |= OP_BIT(event->op);
}

void queue_add(struct queue *queue, const struct view *view, const struct event *event,
               uint64_t part) {
    if (!view || OP_BIT(event->op) & OPS_MARKERS) {
        add_item(queue, event, 0);
        return;
    }
    while ((part = view->next_part(view, event, part)))
        add_item(queue, event, part);
}

bool queue_full(const struct queue *queue, size_t items, size_t bytes) {
    return queue->count >= items || queue->row_bytes >= bytes ||
           (queue->chunk_count > 1 && queue->chunk_bytes >= CHUNK_BYTES_PER_ROW_BYTE * bytes);
}

size_t queue_batch_size(const struct queue *queue, size_t items, size_t bytes, unsigned alone) {
    size_t most = queue_size(queue) < items ? queue_size(queue) : items;
    if (queue->row_bytes <= bytes && !(queue->ops & alone))
        return most;
    const struct event *events = queue_front(queue);
    if (OP_BIT(events[0].op) & alone)
        return 1;
    size_t count = 1;
    for (size_t total = event_bytes(&events[0]); count < most; count++) {
        total += event_bytes(&events[count]);
        if (total > bytes || OP_BIT(events[count].op) & alone)
            break;
    }
    return count;
}

void queue_remove(struct queue *queue, size_t count) {
    queue->first += count;
    if (!queue_size(queue))
        queue_clear(queue);
}

void queue_clear(struct queue *queue) {
    for (size_t i = 0; i < queue->chunk_count; i++)
        chunk_release(queue->chunks[i]);
    for (size_t i = 0; queue->fetched && i < queue->count; i++)
        buffer_free(&queue->fetched[i]);
    free(queue->fetched);
    *queue = (struct queue){
        .events = queue->events,
        .parts = queue->parts,
        .chunks = queue->chunks,
        .capacity = queue->capacity,
    };
}

void queue_free(struct queue *queue) {
    queue_clear(queue);
    free(queue->events);
    free(queue->parts);
    free(queue->chunks);
}
