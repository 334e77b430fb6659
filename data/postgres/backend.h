/* The server process behind a connection, as another connection sees it in pg_stat_activity.
 *
 * A proxy or a firewall can stop passing data while it still answers TCP's keepalives. From the
 * socket alone, that looks like a statement that is slow or waits for a lock. So a connection that
 * has heard nothing for a while opens a probe, and asks what its backend is doing. */
#pragma once

#include "data/postgres/query.h"

#define PG_MICROSECONDS(time) "(pg_catalog.date_part('epoch', " time ") * 1e6)::int8"
#define PG_SERVER_START PG_MICROSECONDS("pg_catalog.pg_postmaster_start_time()")
#define PG_BACKEND_FIELDS                                                                          \
    "pg_catalog.pg_backend_pid(), " PG_MICROSECONDS("pg_catalog.now()") ", " PG_SERVER_START
enum { PG_BACKEND_FIELD_COUNT = 3 };

/* Fills the connection's `backend` from a row that starts with those fields. */
void pg_backend_read(struct pg_connection *connection, const PGresult *row);
/* For a connection that needs a session of its own. It fails if a pooler is seen to share the
 * backend with other clients, and otherwise clears the tag. */
MUST_CHECK struct error *pg_backend_claim(struct pg_connection *connection);

/* A number for the session: its tag, or else its pid. */
int64_t pg_backend_id(const struct pg_backend *backend);
/* Appends a condition on pg_stat_activity that picks the session with that number. */
void pg_backend_put_condition(int64_t id, struct buffer *sql);

enum pg_awaited {
    PG_AWAITS_RESULT,
    PG_AWAITS_KEEPALIVE, /* which a streaming walsender was just asked for */
};

/* Call it when the connection's socket has long been without `events`. It fails, retryably, if the
 * link is dead. `*failed_probes` counts the probes in a row that did not find the backend at work;
 * set it to 0 when a silence begins. */
MUST_CHECK struct error *pg_backend_probe(struct pg_connection *connection, enum pg_awaited awaited,
                                          short events, int *failed_probes);

/* The server may never learn that a dead link was closed. Its backend would then keep its locks and
 * its slot, and the retry would wait for them. So the process remembers such orphans, and the next
 * connection of the same role to the same server ends them. */
void pg_backend_abandon(const struct pg_connection *connection);
void pg_backend_end_orphans(struct pg_connection *connection);

/* A leader that is suspended or cut off leaves sessions behind too, which hold the slot and a
 * mirror's locks. So under a `state_url`, each session that is the connection's own takes an
 * advisory lock that names the leader's epoch, and ends its role's sessions of earlier ones. */
void pg_backend_end_earlier_epochs(struct pg_connection *connection);
