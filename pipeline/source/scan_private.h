/* A scan's insides.
 *
 *   scan.c         its life, and the table's definition
 *   scan_ranges.c  a table with a key        scan_replay.c  one range, kept up with the journal
 *   scan_file.c    a table without one       scan_pool.c    what a source's scans share
 */
#pragma once

#include "pipeline/source/private.h"
#include "pipeline/source/reader.h"
#include "pipeline/source/scan.h"
#include "pipeline/source/scan_driver.h"

/* The first byte of a bookmark. Stored: never renumber. */
enum { BOOKMARK_RANGES = 1, BOOKMARK_FILE = 2 };

/* How one kind of table is read. `state` is the method's own. */
struct scan_method {
    /* Called whenever the definition has been loaded. It makes `state`, from the bookmark, or takes
     * it up again after `pause`. False if that does not fit the definition. */
    bool (*start)(struct scan *scan);
    enum scan_result (*next)(struct scan *scan, struct scan_rows *rows);
    /* Drops all that it has read ahead, and calls off its reads. */
    void (*pause)(struct scan *scan);
    /* After `pause`. */
    void (*close)(struct scan *scan);
};

extern const struct scan_method scan_by_ranges;
extern const struct scan_method scan_by_file;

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

/* scan.c */

/* Pauses the method, and starts it again a little later with the definition of that time. */
enum scan_result scan_retry(struct scan *scan, const char *awaited);
/* What a failed read means for the scan. It takes `error`. */
enum scan_result scan_fail(struct scan *scan, struct error *error);
/* Sets `*high`, if it is still UINT64_MAX, once the journal holds every transaction below
 * `position`. Otherwise the scan is woken when the journal moves. */
bool scan_find_high(struct scan *scan, uint64_t position, uint64_t *high);
void scan_init_read(const struct scan *scan, struct scan_read *read);
void scan_free_read(struct scan_read *read);
/* A time for snapshot rows' cursors that this process has not given before. */
int64_t scan_unique_time(void);
/* The source is stopping. */
void scan_detach(struct scan *scan);

/* Reads the journal's events for a scan's table, up to one sequence at a time. */
struct scan_follower {
    struct reader *reader;
    const struct event *ahead; /* read, but past the sequence that was asked for */
};

MUST_CHECK struct error *scan_follow(struct scan *scan, struct place from,
                                     struct scan_follower *follower);
/* The next event up to `sequence`. After NULL, see scan_followed and the reader's error. */
const struct event *scan_follow_next(struct scan_follower *follower, uint64_t sequence);
bool scan_followed(const struct scan_follower *follower, uint64_t sequence);
/* Harmless on a zeroed one. */
void scan_unfollow(struct scan_follower *follower);

/* scan_pool.c */

/* Work that needs a session with the database. Embed it. */
struct scan_task {
    /* On the loop, just before the work. May be NULL. */
    void (*starting)(struct scan_task *task);
    struct error *(*work)(struct scan_task *task, struct source *source, void **session,
                          const struct interrupt *interrupt);
    /* On the loop. It owns `error`. */
    void (*done)(struct scan_task *task, struct source *source, struct error *error);
    size_t bytes;  /* held from its start; `done` must give them back with scan_pool_hold */
    uint64_t rows; /* counted against `backfill_rate` at its start */
    bool is_long;  /* it reads a whole table */
    struct list link;
    struct scan_thread *thread; /* once it has started */
};

void scan_pool_add(struct scan *scan);
void scan_pool_remove(struct scan *scan);
void scan_pool_submit(struct source *source, struct scan_task *task);
/* True if the task had not started, and so `done` will not be called. */
bool scan_pool_cancel(struct scan_task *task);
/* Changes the count of the bytes that scans hold. */
void scan_pool_hold(struct source *source, ptrdiff_t bytes);
/* How large a range may be, and how many a scan may hold. */
size_t scan_pool_range_bytes(const struct source *source);
size_t scan_pool_ranges_ahead(const struct source *source);
/* The most rows that one read may give under `backfill_rate`. */
uint64_t scan_pool_burst(const struct source *source);
/* Counts rows against that rate; a negative number gives some back. */
void scan_pool_count(struct source *source, int64_t rows);

/* scan_ranges.c */

/* Gives up the ranges that it holds. It reads them again once it is called. */
void scan_ranges_shed(struct scan *scan);

/* scan_file.c */

/* The sequence at which a bookmark holds its subscription, or UINT64_MAX. */
uint64_t scan_file_limit(struct slice bookmark);
/* Removes the files that no scan has used for long, on the source's disk thread. */
void scan_file_sweep(struct source *source);
