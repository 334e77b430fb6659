/* The link under a connection: its socket, handshake and encoding, with no statement run yet. */
#pragma once

#include "data/postgres/query.h"

/* Connects as the connection's `config` and `purpose` say, to the address of `beside` unless that
 * is NULL. */
MUST_CHECK struct error *pg_link_open(struct pg_connection *connection, const PGconn *beside);
void pg_link_close(struct pg_connection *connection);

/* A probe is a bare link to the same address as `connection`, for a question about its session. */
MUST_CHECK struct error *pg_probe_open(const struct pg_connection *connection,
                                       struct pg_connection **probe);
/* Accepts NULL. */
void pg_probe_close(struct pg_connection *probe);
