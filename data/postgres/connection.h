/* A blocking connection to Postgres, for one worker thread at a time. Every wait obeys the
 * connection's interrupt. The session is pinned to the output formats that decode.h reads, and
 * speaks the server's own encoding, so that the server never fails to convert a value. A statement
 * may take any time, but a wait on a link that has gone silent fails: see backend.h. */
#pragma once

#include "data/postgres/backend.h"
#include "data/postgres/query.h"

/* Statements that pin the output formats, with the scope "SET " or "SET LOCAL ". */
#define PG_PIN_FORMATS(set)                                                                        \
    set "client_encoding = 'SQL_ASCII';" set "DateStyle = 'ISO';" set                              \
        "IntervalStyle = 'iso_8601';" set "TimeZone = 'UTC';" set "extra_float_digits = 3;" set    \
        "bytea_output = 'hex';"
enum { PG_PIN_STATEMENTS = 6 };

/* `config` has the fields of fields.lua, and outlives the connection. */
MUST_CHECK struct error *pg_connect(const cJSON *config, enum pg_purpose purpose,
                                    const struct interrupt *interrupt,
                                    struct pg_connection **connection);
/* Starts a new session, and keeps the types that were looked up. */
MUST_CHECK struct error *pg_reconnect(struct pg_connection *connection);
/* Accepts NULL. */
void pg_close(struct pg_connection *connection);
/* Whether the session is still there, as far as can be told without waiting. */
bool pg_alive(struct pg_connection *connection);
/* Whether a statement has changed one of the output formats that the server reports. */
bool pg_formats_changed(const struct pg_connection *connection);
