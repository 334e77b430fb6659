/* What a source's scans share: their threads, their memory and their rate. */
#pragma once

#include "pipeline/source/scan_method.h"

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
/* Closes its method too, and parts it from its source. */
void scan_pool_remove(struct scan *scan);
void scan_pool_submit(struct source *source, struct scan_task *task);
/* Starts the tasks that may start now, without waiting for a later turn. */
void scan_pool_dispatch(struct source *source);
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

/* For the source itself. */

MUST_CHECK struct error *scans_create(struct source *source);
/* `sweep` is called now, and then from time to time. */
void scans_start(struct source *source, void (*sweep)(void *source));
void scans_notice_growth(struct source *source);
void scans_stop(struct source *source);
/* Also after a failed scans_create. */
void scans_destroy(struct source *source);
