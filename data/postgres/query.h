/* Statements on an open connection: waiting, results and cancelling. connection.h opens one. */
#pragma once

#include <inttypes.h>
#include <libpq-fe.h>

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

/* The code of the error for a server that has not answered in time. */
#define PG_NO_ANSWER "NO_ANSWER"

/* The server process behind a connection. */
struct pg_backend {
    int pid;
    int64_t seen_us;         /* when it had that pid, by the server's clock */
    int64_t server_start_us; /* tells servers apart */
    /* Behind a pooler, each transaction may have another backend. Every statement then starts with
     * a comment that holds this number. It is 0 on a session that is the connection's own. */
    int64_t tag;
};

struct pg_connection {
    PGconn *raw;
    /* The owner may change these four between calls. */
    const struct interrupt *interrupt;
    /* For a caller that cannot wait even for a statement that is at work; 0 for no limit. */
    int silence_limit_ms;
    /* Unless NULL, it is called now and then while a statement sends nothing. */
    void (*on_quiet)(void *data);
    void *quiet_data;

    /* Unless NULL, it is asked whether the link is dead after each `timeout_ms` of silence. */
    struct error *(*check_link)(struct pg_connection *connection, short events, int *failed_probes);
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

#define PG_TAG_FORMAT "/* moontail %" PRId64 " */"
void pg_backend_put_tag(const struct pg_backend *backend, struct buffer *sql);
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

/* The error of a failed result, or with NULL, of the connection; see pg_result_error. */
struct error *pg_error(struct pg_connection *connection, const PGresult *result)
    __attribute__((returns_nonnull));

/* A field of a result, as text, a boolean or a number; NULL, false or 0 for NULL. */
const char *pg_text(const PGresult *result, int row, int column);
bool pg_flag(const PGresult *result, int row, int column);
int64_t pg_integer(const PGresult *result, int row, int column);

/* Quoted for SQL, whatever the session's settings. */
void pg_put_identifier(struct buffer *out, const char *name);
void pg_put_table_name(struct buffer *out, const struct relation *table);
void pg_put_literal(struct buffer *out, const char *text);
