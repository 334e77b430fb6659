/* A journal's file, for reading old events and removing them. An archive has its own connection,
 * serves one thread, and blocks. */
#pragma once

#include "pipeline/journal/format.h"
#include "pipeline/journal/journal.h"
#include "runtime/base/map.h"
#include "runtime/store/store.h"

/* Set `journal` in a zeroed archive; it connects when it is first used. */
struct archive {
    struct journal *journal;
    struct store *store;
    struct codec codec;
    struct map relations; /* pointers to those that were loaded last, by id */
    int64_t next_sum_ms;  /* when to add up the sizes of the chunks in Postgres again */
};

MUST_CHECK struct error *archive_connect(struct archive *archive);
void archive_close(struct archive *archive);
MUST_CHECK struct error *journal_migrate(struct store *store);

/* SQL for whether the columns beside a chunk's data can be trusted. */
#define CHUNK_IS_INTACT                                                                            \
    "(checksum IS NULL OR checksum = checksum(last_sequence, last_position, last_time, "           \
    "stored_time))"

/* What a chunk adds to the journal's size beside its data, roughly. */
enum { CHUNK_OVERHEAD_BYTES = 64 };

/* What is known of a stored chunk without its data. */
enum { CHUNK_LAST, CHUNK_INTACT, CHUNK_POSITION, CHUNK_TIME, CHUNK_STORED_TIME, CHUNK_SIZE };
/* Calls `each` with those columns, for the chunks that end past `after` and up to `through`, until
 * it has enough or has had `most`. */
MUST_CHECK struct error *archive_each_chunk(struct archive *archive, uint64_t after,
                                            uint64_t through, int64_t most, row_fn *each,
                                            void *data);

/* Reads the integers of a table's one row. `sql` selects 1 as its first column, and no row unless
 * the checksum holds. */
MUST_CHECK struct error *archive_read_row(struct archive *archive, const char *what,
                                          int64_t *columns, const char *sql);
struct error *archive_fails_checks(const struct archive *archive, const char *what);

/* The chunk with the first event past `after`, which is below the head, from memory or the file.
 * Small stored chunks are joined into one. */
MUST_CHECK struct error *archive_load(struct archive *archive, uint64_t after,
                                      struct chunk **chunk);

/* search.c */

/* The sequence before the first event committed at or after a time, which is not in the future. */
MUST_CHECK struct error *archive_find_time(struct archive *archive, int64_t time_us,
                                           uint64_t *after);
/* As journal_verify. */
MUST_CHECK struct error *archive_verify(struct archive *archive,
                                        const struct transaction *transaction, bool *differs);

/* prune.c */

struct retention {
    int64_t longest_us; /* older chunks go */
    uint64_t max_bytes; /* and past this size, those up to `consumed` */
    uint64_t consumed;
};

/* The last event that retention removed, and the latest commit time up to there. */
struct pruned {
    uint64_t sequence;
    int64_t time_us;
};

MUST_CHECK struct error *archive_read_pruned(struct archive *archive, struct pruned *pruned);
/* Removes a bounded number of chunks, and sets `*more` if others may be due. */
MUST_CHECK struct error *archive_prune(struct archive *archive, const struct retention *retention,
                                       bool *more);
/* Reads the journal's tail and size from the file. */
MUST_CHECK struct error *archive_measure(struct archive *archive);
/* How long ago the first event past `after` was stored; 0 if there is none. */
MUST_CHECK struct error *archive_find_age(struct archive *archive, uint64_t after, int64_t *age_us);
/* The size to which the journal can grow on its disk. */
uint64_t journal_capacity(const struct journal *journal);

/* run.c */

MUST_CHECK struct error *archive_begin_run(struct archive *archive,
                                           const struct journal_state *state);
MUST_CHECK struct error *archive_store_run(struct archive *archive);
MUST_CHECK struct error *archive_store_clock(struct archive *archive);

/* The error for a sequence before the tail. */
struct error *journal_expired(const struct journal *journal);
