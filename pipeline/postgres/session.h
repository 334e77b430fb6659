/* One attempt at capturing: what its parts share. capture.c owns all of it. */
#pragma once

#include "pipeline/postgres/catalog.h"
#include "pipeline/postgres/fingerprint.h"
#include "pipeline/postgres/history.h"

struct pg_session {
    struct pg_source *source;
    struct capture *capture;
    struct pg_connection *link; /* the walsender */
    struct pg_connection *sql;  /* for the catalog; it owns the types */
    struct pg_server server;
    struct pg_history history;
    struct pg_catalog catalog;
    struct pg_watch *watch;
    struct pg_fingerprints fingerprints;
    uint64_t settlements;  /* how many times the journal has recorded a whole catalog */
    bool has_new_settings; /* `tables` or `publication` has changed; cleared by pg_settle */
    bool has_moved_parts;  /* the journal has recorded a partition that came or went */
    bool streaming;
    bool is_binary; /* windows are being read with pgoutput's `binary` */
    /* What the stream asks for: the source's publication, or its former one until `handover`. */
    char *publication;
    uint64_t handover;      /* 0 if there is no former one */
    bool lacks_publication; /* the server has skipped a change for want of it */

    uint64_t resumed;  /* the journal's position at the start: earlier commits are sent again */
    uint64_t received; /* the server has sent every commit before this */
};

/* Makes `sql` usable, also after the server has closed it for being idle. */
static inline struct error *pg_session_sql(struct pg_session *session) {
    return pg_alive(session->sql) ? NULL : pg_reconnect(session->sql);
}

/* The code of the error that asks for a new attempt without `streaming`. */
#define PG_CANNOT_SPOOL "CANNOT_SPOOL"
/* That of the error that ends a stream at `handover`. */
#define PG_HANDED_OVER "HANDED_OVER"
/* That of the error that asks for a new walsender, which knows where each partition belongs. */
#define PG_STALE_ROUTES "STALE_ROUTES"
/* That of the error that asks for a new attempt, which chooses anew between windows and a stream.
 */
#define PG_CHANGE_OF_PACE "CHANGE_OF_PACE"

static inline struct error *pg_change_of_pace(void) {
    return error_with_code(error_new(ERROR_UNAVAILABLE, "the backlog is to be read in another way"),
                           PG_CHANGE_OF_PACE);
}

/* Before Postgres 15, a walsender decides at a table's first change whether to send its changes,
 * and under which root. It keeps to that after the table has been attached or detached. */
static inline bool pg_keeps_stale_routes(const struct pg_session *session) {
    return PQserverVersion(session->link->raw) < 150000;
}

static inline struct error *pg_malformed(void) {
    return error_new(ERROR_INTERNAL, "Postgres sent a malformed or unexpected pgoutput message");
}
