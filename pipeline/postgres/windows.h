/* Reads a backlog through Postgres's SQL decoding functions. A walsender makes one send() for each
 * row, which limits its speed on any link. The SQL functions instead decode a whole stretch of WAL,
 * called a window, and then send the result in bulk.
 *
 * Such a call moves the slot that it reads before the journal has stored anything, so the windows
 * read a temporary copy of the slot. The source's own slot moves only by pg_windows_acknowledge.
 * The windows use the session's replication connection, so the copy is dropped at the latest when
 * that closes. */
#pragma once

#include "pipeline/postgres/session.h"

struct pg_windows;

/* Whether windows may be used now, and would be faster for what follows `position`. Less than
 * `least_bytes` of WAL does not repay the switch. */
bool pg_windows_would_pay(const struct pg_session *session, const struct pg_slot *slot,
                          uint64_t position, uint64_t least_bytes);

/* Copies the slot, updates `slot->confirmed` to where the copy starts, and asks for the first
 * window. The caller frees `*opened`, even after an error. This call and the others fail with the
 * code PG_CHANGE_OF_PACE if the server refuses. */
MUST_CHECK struct error *pg_windows_open(struct pg_session *session, struct pg_slot *slot,
                                         struct pg_windows **opened);

typedef struct error *pg_window_fn(void *data, struct slice message, uint64_t lsn);

struct pg_window_progress {
    bool is_dry;      /* nothing had arrived */
    uint64_t reached; /* if not 0, every commit before this position has been given to `take` */
    bool has_ended;   /* no more will come, and the rest is better streamed */
};

/* Gives `take` the pgoutput messages that have arrived, without waiting for a window. */
MUST_CHECK struct error *pg_windows_read(struct pg_windows *windows, pg_window_fn *take, void *data,
                                         struct pg_window_progress *progress);

/* False until the first window has been read, since that one uses the source's own slot. */
bool pg_windows_can_acknowledge(const struct pg_windows *windows);
/* Moves the source's own slot. The server reads the WAL up to there once more. */
MUST_CHECK struct error *pg_windows_acknowledge(struct pg_windows *windows, uint64_t position);

/* Once they have ended and the journal is synced: moves the slot if that saves the stream some
 * reading, drops the copy, and leaves the link free to stream. */
MUST_CHECK struct error *pg_windows_close(struct pg_windows *windows);
/* Accepts NULL. */
void pg_windows_free(struct pg_windows *windows);
