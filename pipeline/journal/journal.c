#include "pipeline/journal/journal.h"

#include "runtime/store/store.h"

enum { CACHE_BYTES = 4 << 20, CACHE_CHUNKS = 256, NAMES_BYTES = 64 };

struct cached {
    struct list link;
    uint64_t after;
    struct chunk *chunk;
};

void journal_init(struct journal *journal, char *path, struct post *grew) {
    journal->path = path;
    journal->grew = grew;
    pthread_mutex_init(&journal->lock, NULL);
}

/* The memory that caching a chunk holds. Its relations are normally shared with the writer and cost
 * nothing, but a chunk with schema events may be the only holder of old versions. */
static size_t weight_of(const struct chunk *chunk) {
    size_t bytes = chunk->records.size;
    for (size_t i = 0; chunk->ops & OP_BIT(OP_SCHEMA) && i < chunk->relations.count; i++)
        bytes += sizeof(struct relation) +
                 chunk->relations.items[i]->column_count * (sizeof(struct column) + NAMES_BYTES);
    return bytes;
}

static void evict_oldest(struct journal *journal) {
    struct cached *cached = CONTAINER_OF(list_pop(&journal->cached), struct cached, link);
    journal->cached_bytes -= weight_of(cached->chunk);
    journal->cached_count--;
    chunk_release(cached->chunk);
    free(cached);
}

void journal_free(struct journal *journal) {
    while (journal->cached_count)
        evict_oldest(journal);
    pthread_mutex_destroy(&journal->lock);
    buffer_free(&journal->epochs);
    free(journal->path);
}

void journal_erase(const struct journal *journal) {
    store_erase(journal->path);
}

struct disk journal_disk(const struct journal *journal) {
    return journal->remote_id ? DISK_UNLIMITED : disk_of(journal->path);
}

/* Other threads read these without a lock. The head is set before the position, so that whoever
 * sees the new position also sees every event below it. */
void journal_publish(struct journal *journal, const struct journal_state *state) {
    journal->identity = state->identity;
    journal->head_time = state->head_time;
    journal->times_rise_after = state->times_rise_after;
    journal->head = state->head;
    journal->last_gap = state->last_gap;
    journal->position = state->position;
    loop_post(journal->grew);
}

void journal_cache(struct journal *journal, uint64_t after, struct chunk *chunk) {
    if (weight_of(chunk) > CACHE_BYTES)
        return;
    struct cached *cached = memory_alloc(sizeof *cached);
    *cached = (struct cached){.after = after, .chunk = chunk_retain(chunk)};
    pthread_mutex_lock(&journal->lock);
    list_append(&journal->cached, &cached->link);
    journal->cached_bytes += weight_of(chunk);
    journal->cached_count++;
    while (journal->cached_bytes > CACHE_BYTES || journal->cached_count > CACHE_CHUNKS)
        evict_oldest(journal);
    pthread_mutex_unlock(&journal->lock);
}

struct chunk *journal_cached(struct journal *journal, uint64_t after) {
    struct chunk *found = NULL;
    pthread_mutex_lock(&journal->lock);
    struct list *link = journal->cached.previous;
    for (size_t left = journal->cached_count; left && !found; left--) {
        struct cached *cached = CONTAINER_OF(link, struct cached, link);
        link = link->previous;
        if (cached->after <= after && after < chunk_last_sequence(cached->chunk)) {
            found = chunk_retain(cached->chunk);
            list_remove(&cached->link);
            list_append(&journal->cached, &cached->link);
        }
    }
    pthread_mutex_unlock(&journal->lock);
    return found;
}
