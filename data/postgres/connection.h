/* A blocking connection to Postgres, for one worker thread at a time. Every wait obeys the
 * connection's interrupt. The session is pinned to the output formats that decode.h reads, and
 * speaks the server's own encoding, so that the server never fails to convert a value. A statement
 * may take any time, but a wait on a link that has gone silent fails: see backend.h. */
#pragma once

#include <libpq-fe.h>

#include "data/postgres/backend.h"
#include "data/postgres/encoding.h"
#include "data/postgres/errors.h"
#include "data/postgres/settings.h"
#include "data/value/relation.h"
#include "runtime/loop/interrupt.h"

enum pg_purpose {
    PG_FOR_SCRIPTS,     /* keeps the role's timeouts, search path and currency */
    PG_FOR_CAPTURE,     /* pins those too, and turns row security off */
    PG_FOR_REPLICATION, /* the same, on a walsender; its queries take no parameters */
    PG_FOR_PROBE,       /* sets nothing, and waits no longer than `connect_timeout` */
};

/* Statements that pin the output formats, with the scope "SET " or "SET LOCAL ". */
#define PG_PIN_FORMATS(set)                                                                        \
    set "client_encoding = 'SQL_ASCII';" set "DateStyle = 'ISO';" set                              \
        "IntervalStyle = 'iso_8601';" set "TimeZone = 'UTC';" set "extra_float_digits = 3;" set    \
        "bytea_output = 'hex';"
enum { PG_PIN_STATEMENTS = 6 };

/* The code of the error for a server that has not answered in time. */
#define PG_NO_ANSWER "NO_ANSWER"

struct pg_connection {
    PGconn *raw;
    /* The owner may change these four between calls. */
    const struct interrupt *interrupt;
    /* For a caller that cannot wait even for a statement that is at work; 0 for no limit. */
    int silence_limit_ms;
    /* Unless NULL, it is called now and then while a statement sends nothing. */
    void (*on_quiet)(void *data);
    void *quiet_data;

    struct pg_backend backend;
    int timeout_ms; /* `connect_timeout`, which is also the time between probes */
    struct pg_encoding encoding;
    int money_scale;  /* the decimals of the database's currency */
    char money_point; /* what this session reads as the point in a `money` */
    struct pg_type *types;
    const cJSON *config;
    enum pg_purpose purpose;
    bool broken;
};

/* `config` has the fields of fields.lua, and outlives the connection. */
MUST_CHECK struct error *pg_connect(const cJSON *config, enum pg_purpose purpose,
                                    const struct interrupt *interrupt,
                                    struct pg_connection **connection);
/* A PG_FOR_PROBE connection to the same address. */
MUST_CHECK struct error *pg_connect_beside(const struct pg_connection *connection,
                                           struct pg_connection **probe);
/* Starts a new session, and keeps the types that were looked up. */
MUST_CHECK struct error *pg_reconnect(struct pg_connection *connection);
/* Accepts NULL. */
void pg_close(struct pg_connection *connection);
/* Whether the session is still there, as far as can be told without waiting. */
bool pg_alive(struct pg_connection *connection);
/* Whether a statement has changed one of the output formats that the server reports. */
bool pg_formats_changed(const struct pg_connection *connection);

/* Runs `sql`, with text parameters from a list that ends with NULL; without any, it may be several
 * statements. All text, in and out, is UTF-8. The caller clears `*result`, which may be NULL. */
MUST_CHECK struct error *pg_query(struct pg_connection *connection, PGresult **result,
                                  const char *sql, const char *const *parameters);
#define PG_PARAMETERS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct pg_batched {
    struct buffer texts; /* the SQL and then each parameter, each with its NUL */
    int parameter_count;
    PGresult **result;
};

/* A few single statements that share one round trip and one transaction. Set `connection` in a
 * zeroed one, add them as for pg_query, and run it once. After an error, every result is NULL. */
struct pg_batch {
    struct pg_connection *connection;
    struct pg_batched statements[4];
    size_t count;
    struct error *error;
};

void pg_batch_add(struct pg_batch *batch, PGresult **result, const char *sql,
                  const char *const *parameters);
MUST_CHECK struct error *pg_batch_run(struct pg_batch *batch);

/* For callers that use a PQsend function on `raw`. Their text is in the server's encoding. An
 * interrupt cancels the statement and gives ERROR_CANCELED; pg_alive then says
 * whether the session survived. */

/* Appends a statement's text in that encoding, after the tag that it needs behind a pooler. */
MUST_CHECK struct error *pg_put_statement(struct pg_connection *connection, const char *sql,
                                          struct buffer *out);

/* The next result, or NULL after the last. A failed one becomes the error, after which the
 * connection is ready for another statement. */
MUST_CHECK struct error *pg_next_result(struct pg_connection *connection, PGresult **result);
/* The last result, or the one that starts a COPY. `result` may be NULL. */
MUST_CHECK struct error *pg_last_result(struct pg_connection *connection, PGresult **result);
/* Hands libpq the input that has arrived, without waiting. False if the connection is lost. */
bool pg_consume(struct pg_connection *connection);
/* Waits until all that is queued has been sent. */
MUST_CHECK struct error *pg_flush(struct pg_connection *connection);
/* Sends what is queued, then waits for more input and hands it to libpq. */
MUST_CHECK struct error *pg_receive(struct pg_connection *connection);

/* A field of a result, as text, a boolean or a number; NULL, false or 0 for NULL. */
const char *pg_text(const PGresult *result, int row, int column);
bool pg_flag(const PGresult *result, int row, int column);
int64_t pg_integer(const PGresult *result, int row, int column);

/* Quoted for SQL, whatever the session's settings. */
void pg_put_identifier(struct buffer *out, const char *name);
void pg_put_table_name(struct buffer *out, const struct relation *table);
void pg_put_literal(struct buffer *out, const char *text);
