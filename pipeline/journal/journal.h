/* What the threads of one journal share: how far it reaches, and the chunks that were used last.
 * Its writer (writer.h) raises the head; an archive (archive.h) reads the file
 * and raises the tail. */
#pragma once

#include <pthread.h>

#include "pipeline/journal/format.h"
#include "runtime/base/clock.h"
#include "runtime/loop/loop.h"
#include "runtime/store/disk.h"

struct journal {
    char *path;
    const char *remote_id; /* the source's id if the journal is at the `state_url`, and not there */
    struct post *grew; /* posted after each rise of the head or the position, and on a refusal */

    /* Set when the writer opens. Everything up to `head` is synced. */
    _Atomic uint32_t identity;
    _Atomic uint64_t head;
    _Atomic int64_t head_time;
    _Atomic uint64_t position;
    _Atomic uint64_t tail; /* the last sequence that retention removed */
    _Atomic uint64_t bytes;
    _Atomic uint64_t refused_bytes; /* what the last flush needed, if the disk had no room for it */
    _Atomic uint64_t last_gap;
    _Atomic uint64_t times_rise_after;
    _Atomic size_t table_count;

    /* Set when the writer first opens; see run.c. */
    struct buffer epochs;
    int64_t clock_offset;
    bool run_is_stored;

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

/* The disk that holds it. That of a `state_url` is not known, and counts as having no limit. */
struct disk journal_disk(const struct journal *journal);

/* The time by which events age. It keeps pace with the machine's uptime, so it never jumps. */
static inline int64_t journal_clock(const struct journal *journal) {
    return clock_monotonic_us() + journal->clock_offset;
}

/* How far apart the clocks of a database and its host may be before either counts as wrong. */
enum { CLOCK_SKEW_US = 60000000 };

/* Whether a commit time is in the future, and far ahead of that of a later commit. */
static inline bool journal_time_is_wrong(int64_t time_us, int64_t later_us) {
    return later_us < time_us - CLOCK_SKEW_US && time_us > clock_wall_us() + CLOCK_SKEW_US;
}

/* Shows readers a state that is durable. */
void journal_publish(struct journal *journal, const struct journal_state *state);

/* Offers a chunk as the one that follows sequence `after`. */
void journal_cache(struct journal *journal, uint64_t after, struct chunk *chunk);
/* A new reference to the chunk with the first event past `after`, or NULL if it is only on disk. */
struct chunk *journal_cached(struct journal *journal, uint64_t after);
