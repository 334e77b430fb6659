/* A scan's insides, and what both methods of reading a table are built on. Each file calls only
 * those below it.
 *
 *   scan.c         its life, and the table's definition
 *   scan_ranges.c  a table with a key        scan_file.c    a table without one
 *   scan_pool.c    what a source's scans share
 *   scan_method.c  waits and failures        scan_replay.c  one range, kept up with the journal
 */
#pragma once

#include "pipeline/source/private.h"
#include "pipeline/source/reader.h"
#include "pipeline/source/scan_driver.h"
#include "pipeline/source/scan_result.h"

/* The first byte of a bookmark. Stored: never renumber. */
enum { BOOKMARK_RANGES = 1, BOOKMARK_FILE = 2 };

struct scan;

/* How one kind of table is read. `state` is the method's own. */
struct scan_method {
    /* Called whenever the definition has been loaded. It makes `state`, from the bookmark, or takes
     * it up again after `pause`. False if that does not fit the definition. */
    bool (*start)(struct scan *scan);
    enum scan_result (*next)(struct scan *scan, struct scan_rows *rows);
    /* Drops all that it has read ahead, and calls off its reads. */
    void (*pause)(struct scan *scan);
    /* Frees `state`. It is called only after `pause`. */
    void (*close)(struct scan *scan);
    /* Frees the rows that it has read ahead, when other scans need the memory. It reads them again
     * at the next call of `next`. May be NULL. */
    void (*shed)(struct scan *scan);
};

/* A job that loads the table's definition from the journal. If the scan closes first, `scan` is set
 * to NULL and the job frees itself. */
struct definition_load {
    struct source_job job;
    struct scan *scan;
    struct relation *name;
    uint64_t sequence;
    struct relation *relation;
};

struct scan {
    struct source *source; /* NULL once it has gone */
    struct list link;      /* in its pool */
    char *schema;
    char *table;
    char *where;
    void (*wake)(void *data);
    void *data;
    struct post woken;

    uint64_t opened_at; /* the subscription's sequence when it opened the scan */
    uint64_t sequence;  /* and when it last called scan_next */
    size_t most_rows;
    size_t batch_rows; /* the greatest that `most_rows` has been */
    int64_t called_ms;
    uint64_t limit;
    struct buffer bookmark;

    struct definition_load *load;
    struct relation *relation; /* NULL until it is loaded, and again after scan_retry */
    const struct scan_method *method;
    void *state;
    struct timer *retry;
    unsigned retries; /* in a row */

    bool awaits_journal;
    bool must_restart;
    char *waiting;
    struct error *error;
};

/* Has the owner's `wake` called on a later turn. */
void scan_wake(void *scan);
/* Copies `awaited`, which may be NULL. */
void scan_set_waiting(struct scan *scan, const char *awaited);
/* Pauses the method, and drops the definition. */
void scan_pause(struct scan *scan);
/* Pauses the method, and starts it again a little later with the definition of that time. */
enum scan_result scan_retry(struct scan *scan, const char *awaited);
/* Turns a failed read into a retry, a restart of the table or a failure, according to the error's
 * code. Takes `error`. */
enum scan_result scan_fail(struct scan *scan, struct error *error);
/* Finds a read's high watermark. Once the journal holds every transaction below `position`, this
 * sets `*high` to its head, unless that was done before, and returns true. Until then `*high` stays
 * UINT64_MAX, and the scan is woken whenever the journal moves. */
bool scan_find_high(struct scan *scan, uint64_t position, uint64_t *high);
void scan_init_read(const struct scan *scan, struct scan_read *read);
void scan_free_read(struct scan_read *read);
/* A time for snapshot rows' cursors that this process has not given before. */
int64_t scan_unique_time(void);

/* Reads the journal's events for a scan's table, up to one sequence at a time. */
struct scan_follower {
    struct reader *reader;
    const struct event *ahead; /* read, but past the sequence that was asked for */
};

MUST_CHECK struct error *scan_follow(struct scan *scan, struct read_point from,
                                     struct scan_follower *follower);
/* The next event up to `sequence`. After NULL, see scan_followed and the reader's error. */
const struct event *scan_follow_next(struct scan_follower *follower, uint64_t sequence);
bool scan_followed(const struct scan_follower *follower, uint64_t sequence);
/* Harmless on a zeroed one. */
void scan_unfollow(struct scan_follower *follower);
