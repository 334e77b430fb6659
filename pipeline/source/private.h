/* A source's insides, for the files of this folder.
 *
 * It has three workers, one more for each snapshot, and a few for scans. `capture` runs the driver
 * and owns the writer. `disk` owns the archive. `query` asks the database for consumers. Each job
 * is counted by source_submit, and the source stops only once none is left. */
#pragma once

#include "pipeline/journal/keeper.h"
#include "pipeline/source/admission.h"
#include "pipeline/source/operation.h"
#include "pipeline/source/source.h"
#include "runtime/loop/timer.h"
#include "runtime/loop/worker.h"

/* Embed it. `work` runs on a worker; `done` on the loop, and owns the error. */
struct source_job {
    struct error *(*work)(struct source_job *job);
    void (*done)(struct source_job *job, struct error *error);
    struct source *source;
    struct error *error;
    struct job job;
};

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

/* source.c */
void source_submit(struct source *source, struct worker *worker, struct source_job *job);
/* Keeps the source from stopping, for work that is not one of its jobs. */
void source_hold(struct source *source);
void source_release(struct source *source);
struct error *source_gone(const struct source *source);

/* capture.c */
void capture_init(struct source *source);
void capture_start(struct source *source);
/* Ends the capture that is under way as if it had failed with a copy of `error`. */
void capture_halt(struct source *source, const struct error *error);
/* On the capture thread: opens and rewinds the journal. */
MUST_CHECK struct error *capture_rewind(struct source *source);
/* On that thread too: has the driver reset or drop the source, and forgets its position. */
MUST_CHECK struct error *capture_forget(struct source *source, bool drop);
void capture_free(struct source *source);

/* operation.c. All four are harmless when no operation is under way. */
bool operation_awaits_capture(const struct operation *operation);
bool operation_awaits_start(const struct operation *operation);
/* The capture that it waited for has ended. */
void operation_proceed(struct source *source);
/* The capture that it started runs, or has failed. */
void operation_settle(struct source *source, const struct error *error);

/* reader.c */
void readers_wake(struct source *source);
void readers_detach(struct source *source);

/* scan_pool.c */
MUST_CHECK struct error *scans_create(struct source *source);
void scans_start(struct source *source);
void scans_notice_growth(struct source *source);
void scans_stop(struct source *source);
/* Also after a failed scans_create. */
void scans_destroy(struct source *source);

/* retention.c */
struct pruner *pruner_create(struct source *source);
void pruner_notice_growth(struct pruner *pruner);
/* Adds a string for each to an open list. Accepts NULL. */
void pruner_write_warnings(const struct pruner *pruner, struct json_writer *json);
void pruner_destroy(struct pruner *pruner);
