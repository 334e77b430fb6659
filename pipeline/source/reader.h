/* A reader walks a source's journal from a read point, after a snapshot if it asks for one. Live
 * delivery, catch-up and replay are this one path: recent chunks come from memory,
 * older ones from disk. */
#pragma once

#include "pipeline/source/source.h"

struct reader;

struct reader_options {
    struct read_point start; /* unused with `snapshot` */
    /* OP_SNAPSHOT_BEGIN, the rows, OP_SNAPSHOT_END, then every later change. */
    bool snapshot;
    /* An OP_BIT for each op wanted. Gaps and a snapshot's events always come. */
    unsigned ops;
    /* Whether a table is wanted; NULL for all. The answer is cached for each relation. For a
     * snapshot it is called on another thread, until reader_close returns. A schema change comes
     * if either version is wanted. */
    bool (*wants)(void *data, const struct relation *relation);
    /* Called on a later turn, once, after reader_next has found nothing: try again. */
    void (*wake)(void *data);
    void *data;
    /* For an owner that does not watch reader_point: no wake for events that it does not want. */
    bool sleeps_through_filtered;
    size_t read_ahead_bytes; /* 0 for the default */
};

/* Fails with ERROR_UNAVAILABLE when the journal is not open, and for a snapshot when the source is
 * not running or has as many snapshots as it allows. */
MUST_CHECK struct error *reader_open(struct source *source, const struct reader_options *options,
                                     struct reader **reader);
/* Legal at any time, also after the source has gone, and inside `wake`. Accepts NULL. */
void reader_close(struct reader *reader);

/* Its source, or NULL once that has stopped. */
struct source *reader_source(const struct reader *reader);

/* The next wanted event, valid until the next call. NULL when there is none for now, or when the
 * reader has failed. Reading goes on past an OP_GAP. */
const struct event *reader_next(struct reader *reader);
/* Why the reader has ended, or NULL: the code CURSOR_EXPIRED, a damaged journal, a failed snapshot,
 * or a source that stopped. */
const struct error *reader_error(const struct reader *reader);

/* The read point after all that the reader has returned or filtered out. From OP_SNAPSHOT_BEGIN to
 * OP_SNAPSHOT_END it is where the journal takes over. */
struct read_point reader_point(const struct reader *reader);
/* Whether it has read all that the journal holds, as opposed to waiting for a
 * disk or a snapshot. */
bool reader_caught_up(const struct reader *reader);

/* The error that tells a consumer about an OP_GAP: its code is GAP, and its detail `cursor` resumes
 * after it. */
struct error *reader_gap_error(const struct origin *origin, const struct event *gap);

/* For the source itself: its journal has grown, or it is stopping. */
void readers_wake(struct source *source);
void readers_detach(struct source *source);
