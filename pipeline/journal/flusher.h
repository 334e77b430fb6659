/* The last stage of a journal's writer: rows wait in a queue, and each flush compresses them,
 * stores them with the state in one synced commit, and shows them to readers. A flush can run on a
 * thread of its own while the next rows are queued; flushes never overlap. */
#pragma once

#include "pipeline/journal/archive.h"
#include "runtime/base/map.h"

/* To begin, set `file` in a zeroed flusher. While a flush runs, nothing else may use that archive;
 * flusher_wait waits for its end. */
struct flusher {
    struct archive *file;
    struct list queued;
    struct map fingerprints; /* pointers to those among the queued rows, by `table_id` */
    size_t queued_bytes;
    struct codec spare_codec; /* for the queue, while a flush has the file's */

    /* The flush that is under way. */
    struct list rows;
    struct journal_state state; /* its numbers only */
    struct buffer packed_state;
    atomic_bool is_busy;
    bool has_thread;
    pthread_t thread;
    struct error *error; /* once a flush has failed, none may follow it */
};

/* Takes `chunk`, which follows sequence `after` and ends in a transaction of that position and
 * time. */
void flusher_add_chunk(struct flusher *flusher, struct chunk *chunk, uint64_t after,
                       uint64_t position, int64_t time_us);
/* A version of a table, in force from `sequence`. */
void flusher_add_relation(struct flusher *flusher, struct relation *relation, uint64_t sequence,
                          bool dropped);
/* Replaces any that is queued for that table. */
void flusher_set_fingerprint(struct flusher *flusher, uint64_t table_id, struct slice data);

/* Flushes what is queued. With `in_background`, the next call reports a failure. */
MUST_CHECK struct error *flusher_flush(struct flusher *flusher, const struct journal_state *state,
                                       bool in_background);
MUST_CHECK struct error *flusher_wait(struct flusher *flusher);
/* For a file that no flush is using: checks the tables' definitions and fingerprints, and removes
 * what was stored of a transaction that did not commit by `head`. */
MUST_CHECK struct error *flusher_recover(struct flusher *flusher, uint64_t head);
/* Waits, and drops what is queued. */
void flusher_free(struct flusher *flusher);
