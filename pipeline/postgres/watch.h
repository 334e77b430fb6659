/* Keeps the publication and the session's catalog current. The catalog is ahead of the stream, so
 * what it shows becomes events only once the stream has passed it. */
#pragma once

#include "pipeline/postgres/session.h"

/* Zero all but `session`. Times are monotonic milliseconds. */
struct pg_watch {
    struct pg_session *session;
    char *snapshot;  /* the server's, at the last look */
    char *activity;  /* see queries/activity.sql */
    char *signature; /* see queries/signature.sql */
    int64_t rests_until;
    bool must_publish;
    bool must_read;
    uint32_t awaited_xid; /* a catalog that does not show this commit is behind the journal; or 0 */
    uint64_t due;         /* where the stream passes the session's catalog; 0 once it has */
    int64_t read_at;
    struct pg_slot slot; /* as pg_watch_slot last saw it */
    bool is_start;       /* the journal does not go on from an earlier session */

    bool lacks_table;             /* one of `tables` is missing */
    cJSON *problems;              /* those that the present plan has found */
    struct buffer known_problems; /* those of the last plan, so that each is logged once */
};

/* Before the slot is made. `position` is the journal's, or 0 if it does not count. */
MUST_CHECK struct error *pg_watch_publish(struct pg_watch *watch, uint64_t position);
/* Reads the session's catalog. While `running`, it does so only if that may have changed, and it
 * keeps the publication current too. */
MUST_CHECK struct error *pg_watch_look(struct pg_watch *watch, bool running);
/* Once the journal has a position, and before the stream starts. */
MUST_CHECK struct error *pg_watch_begin(struct pg_watch *watch);
/* Between transactions. */
MUST_CHECK struct error *pg_watch_settle(struct pg_watch *watch);
/* The stream's transaction `xid` has changed a definition or a fingerprint. The session's catalog
 * may be older than that, so it has to be read again. */
void pg_watch_invalidate(struct pg_watch *watch, uint32_t xid);
/* Puts a table that was read on its own into the session's catalog, and takes it. */
MUST_CHECK struct error *pg_watch_update(struct pg_watch *watch, struct pg_table *table);
/* Reports the backlog, and gives the slot. */
MUST_CHECK struct error *pg_watch_slot(struct pg_watch *watch, struct pg_slot *slot);
void pg_watch_free(struct pg_watch *watch);
