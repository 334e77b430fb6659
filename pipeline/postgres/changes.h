/* Turns the messages of committed transactions into journal events. A transaction that the journal
 * already holds is compared with it instead. */
#pragma once

#include "pipeline/postgres/shapes.h"

/* Zero all but `session` and `awaited`. */
struct pg_changes {
    struct pg_session *session;
    /* A commit that the journal holds, and that the server has yet to send again; or 0. */
    uint64_t awaited;
    struct pg_shapes shapes;
    struct transaction transaction;
    bool in_transaction;
    bool is_repeat;
    bool has_events;        /* it has changes by which a repeat of it can be compared */
    struct event row_event; /* kept, since zeroing one costs as much as decoding a few values */
    struct buffer rows;
    bool lacks_values; /* the last new row had a large value that Postgres did not send */
};

/* Any message but those that frame a stream. `lsn` is its frame's. */
MUST_CHECK struct error *pg_changes_apply(struct pg_changes *changes,
                                          const struct pgoutput_message *message, uint64_t lsn);
/* The server has sent every commit before `position`. */
MUST_CHECK struct error *pg_changes_advance(struct pg_changes *changes, uint64_t position);
void pg_changes_free(struct pg_changes *changes);
