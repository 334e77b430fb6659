/* What a database engine implements for `sql`. It is plain blocking code that knows nothing of Lua:
 * the pool gives each connection a thread and an interrupt. */
#pragma once

#include "data/value/relation.h"
#include "data/value/value.h"
#include "runtime/entry/entry.h"
#include "runtime/loop/interrupt.h"

enum sql_action {
    SQL_QUERY,
    SQL_EXECUTE, /* drops the rows */
    SQL_PREPARE, /* only checks the statement */
    /* Adds rows to a table. `text` is its name, `columns` a list of quoted names, and the
     * parameters are the rows, one after another. */
    SQL_COPY,
    SQL_PIPELINE, /* runs `steps` in order, up to the first that fails */
};

/* Rewrites each row of a result as it arrives, on the session's thread. The row is at the end of
 * `rows`, from `begun`. */
struct sql_reducer {
    void (*reduce)(struct buffer *rows, size_t begun, const uint64_t *arguments); /* may be NULL */
    uint64_t arguments[2];
};

struct sql_request {
    enum sql_action action;
    char *text;
    struct buffer params; /* encoded values; those that are missing at the end are NULL */
    size_t param_count;
    bool has_params;     /* there was a list, though it may hold only NULLs */
    size_t result_limit; /* in bytes */
    struct sql_reducer reducer;
    char *columns;
    size_t column_count;
    bool may_be_binary;        /* of a COPY */
    struct sql_request *steps; /* none is a query or a pipeline */
    size_t step_count;
    bool read_only;
    /* Sessions that cannot go on until this request ends, so it must not wait for their locks. */
    int64_t *stalled_sessions;
    size_t stalled_count;
};

struct sql_result {
    struct relation *relation; /* NULL when there are no rows */
    struct buffer rows;        /* for each: a 4-byte size, then the row */
    size_t row_count;
    int64_t rows_affected;
    int64_t last_insert_id;
    bool has_insert_id;
    int64_t session_id;
};

/* `self` is what `create` made. A session is one connection, made when it is first needed. */
struct sql_engine {
    const char *name;
    const char *begin;           /* the statements that start a transaction */
    const char *begin_read_only; /* and one that only reads */
    bool has_isolation_levels;

    /* On the loop; no I/O. */
    struct error *(*validate)(const cJSON *config); /* may be NULL */
    void *(*create)(const struct entry *entry);
    void (*destroy)(void *self);
    void *(*session_create)(void *self, const struct interrupt *interrupt);
    void (*session_destroy)(void *session); /* after `disconnect` */

    /* On the session's thread. */
    struct error *(*run)(void *session, const struct sql_request *request,
                         struct sql_result *result);
    bool (*in_transaction)(void *session);
    /* Rolls back, and closes the connection until it is needed again. */
    void (*disconnect)(void *session);
    /* Leaves no transaction open. */
    void (*rollback)(void *session);
};

/* An engine appends a row to `result->rows` between these two. The second fails once the rows are
 * past the request's limit. */
size_t sql_row_begin(struct sql_result *result);
MUST_CHECK struct error *sql_row_end(const struct sql_request *request, struct sql_result *result,
                                     size_t begun);
void sql_result_free(struct sql_result *result);
void sql_request_free(struct sql_request *request);
/* Says in the detail `step` which step of a pipeline, counted from 0 here, has failed. Accepts
 * NULL. */
struct error *sql_blame_step(struct error *error, size_t step);
/* For a step that follows the end of the transaction. */
struct error *sql_ended_early(void);

/* Fails if the request has parameters beyond the `used` that its text has. */
MUST_CHECK struct error *sql_check_param_count(const struct sql_request *request, size_t used);
