/* What the threads of one journal share: how far it reaches, and the chunks that were used last.
 * Its writer (writer.h) raises the head; an archive (archive.h) reads the file
 * and raises the tail. */
#pragma once

#include <pthread.h>

#include "modules/cdc/journal/format.h"
#include "runtime/loop/loop.h"

struct journal {
    char *path;
    struct post *grew; /* posted after each rise of the head or the position */

    /* Set when the writer opens. Everything up to `head` is synced. */
    _Atomic uint32_t identity;
    _Atomic uint64_t head;
    _Atomic int64_t head_time;
    _Atomic uint64_t position;
    _Atomic uint64_t tail; /* the last sequence that retention removed */
    _Atomic uint64_t bytes;

    pthread_mutex_t lock;
    struct list cached; /* the most recently used last */
    size_t cached_bytes;
    size_t cached_count;
};

/* Takes `path`. */
void journal_init(struct journal *journal, char *path, struct post *grew);
void journal_free(struct journal *journal);
/* Deletes the file, which nothing has open. */
void journal_erase(const struct journal *journal);

/* Shows readers a state that is durable. */
void journal_publish(struct journal *journal, const struct journal_state *state);

/* Offers a chunk as the one that follows sequence `after`. */
void journal_cache(struct journal *journal, uint64_t after, struct chunk *chunk);
/* A new reference to the chunk with the first event past `after`, or NULL if it is only on disk. */
struct chunk *journal_cached(struct journal *journal, uint64_t after);
