/* A source's insides, for the files of this folder.
 *
 * It has three workers, one more for each snapshot, and a few for scans. `capture` runs the driver
 * and owns the writer. `disk` owns the archive. `query` asks the database for consumers. Each job
 * is counted by source_submit, and the source stops only once none is left.
 *
 * The files call one way, each only those after it:
 *   lifecycle.c, status.c, query.c, then the scans (scan_method.h), reader.c, snapshot.c,
 *   operation.c, retention.c, capture.c, source.c and jobs.c */
#pragma once

#include "pipeline/event/change.h"
#include "pipeline/journal/writer_private.h"
#include "pipeline/source/admission.h"
#include "pipeline/source/driver.h"
#include "pipeline/source/jobs.h"
#include "runtime/loop/timer.h"
#include "runtime/loop/worker.h"

enum { KEPT_WARNINGS = 8 };

/* What the capture thread tells the loop. */
struct report {
    pthread_mutex_t lock;
    struct post changed;
    bool open;
    bool running;
    bool has_tables;
    struct relations tables;
    char *waiting;
    char *omission;
    cJSON *table_problems;
    char *warnings[KEPT_WARNINGS]; /* the newest first */
    uint64_t held_bytes;
    uint64_t unread_bytes;
};

struct source {
    struct entry *entry;
    const struct driver *driver;
    void *self;
    struct source_traits traits;
    struct origin origin;
    struct admission admission;
    struct relations tables;
    bool open;
    bool stopping;
    size_t jobs;
    struct job close_job;

    struct journal journal;
    struct post grew;
    struct list readers;
    struct list waiting_readers;
    struct list snapshots;

    struct worker *capture_worker;
    struct interrupt capture_interrupt;
    struct journal_writer writer;
    struct capture capture;
    struct source_job capture_job;
    bool capturing;
    struct error *halt; /* why capture was interrupted, if that was for capture_halt */
    struct report report;
    struct operation *operation;

    struct worker *disk_worker;
    struct archive archive;
    struct pruner *pruner;

    struct worker *query_worker;
    struct interrupt query_interrupt;

    struct scan_pool *scans;
    _Atomic uint64_t reached; /* see capture_reached */
    atomic_bool has_scans;
};
