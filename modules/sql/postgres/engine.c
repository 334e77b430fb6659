/* Runs scripts' statements on Postgres.
 *
 * Behind a pooler, only a transaction is the connection's own. There the output formats are pinned
 * with SET LOCAL, and a statement that comes outside a transaction is given one. */
#include "data/postgres/decode.h"
#include "modules/sql/database.h"
#include "modules/sql/postgres/copy.h"
#include "modules/sql/postgres/own_locks.h"
#include "modules/sql/postgres/session.h"
#include "modules/sql/postgres/session_settings.h"
#include "runtime/base/clock.h"
#include "runtime/entry/check.h"

#define PIN_LOCALLY PG_PIN_FORMATS("SET LOCAL ")

/* One request. Text without parameters is executed as it is, and has no statement. */
struct run {
    struct session *session;
    const struct sql_request *request;
    struct sql_result *result;
    struct pg_statement *statement;
    int pins_left;    /* results still to come that are not the script's */
    bool has_results; /* one of the script's has come */
    bool began;       /* the script's statement was BEGIN */
};

static bool has_failed_transaction(const struct session *session) {
    return PQtransactionStatus(session->connection->raw) == PQTRANS_INERROR;
}

static bool in_transaction(void *self) {
    const struct session *session = self;
    return session->connection && PQtransactionStatus(session->connection->raw) != PQTRANS_IDLE;
}

void session_disconnect(void *self) {
    struct session *session = self;
    pg_statements_forget(&session->statements);
    pg_close(session->connection);
    session->connection = NULL;
}

/* Outside a transaction, a dead connection has lost nothing, so it is replaced and no error is
 * reported. So is one that is older than `max_lifetime`. */
static struct error *connect_if_needed(struct session *session) {
    if (in_transaction(session))
        return NULL;
    const cJSON *config = session->server->config;
    int64_t lifetime = config_integer(config_get(config, "pool"), "max_lifetime");
    if (session->connection && pg_alive(session->connection) &&
        (!lifetime || clock_monotonic_ms() - session->connected_ms < lifetime))
        return NULL;
    session_disconnect(session);
    session->connected_ms = clock_monotonic_ms();
    session->pinned = true;
    return pg_connect(config, PG_FOR_SCRIPTS, session->interrupt, &session->connection);
}

static void note_command(struct run *run, PGresult *finished) {
    struct session *session = run->session;
    const char *tag = PQcmdStatus(finished);
    run->result->rows_affected += strtoll(PQcmdTuples(finished), NULL, 10);
    if (starts_with(tag, "ALTER") || starts_with(tag, "DROP") || starts_with(tag, "CREATE") ||
        starts_with(tag, "DO"))
        session->changed_schema = true;
    run->began = starts_with(tag, "BEGIN") || starts_with(tag, "START");
    bool ends = starts_with(tag, "COMMIT") || starts_with(tag, "ROLLBACK");
    if (starts_with(tag, "RESET") || (ends && is_pooled(session)) ||
        (starts_with(tag, "SET") && pg_names_hidden_format(run->request->text)))
        session->pinned = false;
    if (starts_with(tag, "DISCARD ALL") || starts_with(tag, "DEALLOCATE ALL")) {
        run->statement = NULL;
        pg_statements_forget(&session->statements);
    }
}

/* The id of an execute is the first column of its last row, if that is an integer. */
static void note_insert_id(struct sql_result *result, const PGresult *row) {
    enum { INT8_OID = 20, INT2_OID = 21, INT4_OID = 23 };
    Oid type = PQftype(row, 0);
    result->has_insert_id =
        (type == INT8_OID || type == INT2_OID || type == INT4_OID) && !PQgetisnull(row, 0, 0);
    result->last_insert_id = result->has_insert_id ? pg_integer(row, 0, 0) : 0;
}

static struct error *take_result(struct run *run, PGresult *part) {
    struct sql_result *result = run->result;
    ExecStatusType status = PQresultStatus(part);
    if (run->pins_left > 0) {
        run->pins_left--;
        return NULL;
    }
    run->has_results = true;
    if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT)
        return error_new(ERROR_INVALID, "COPY from STDIN or to STDOUT cannot be used here");
    if (status != PGRES_SINGLE_TUPLE) {
        note_command(run, part);
        return NULL;
    }
    if (run->request->action == SQL_EXECUTE) {
        note_insert_id(result, part);
        return NULL;
    }
    const struct pg_statement *statement = run->statement;
    if (!statement || (size_t)PQnfields(part) != statement->relation->column_count)
        return error_new(ERROR_UNAVAILABLE, "the statement's columns changed as it began");
    if (!result->relation)
        result->relation = relation_retain(statement->relation);
    size_t begun = sql_row_begin(result);
    pg_decode_row(run->session->connection, statement->types + statement->param_count, part, 0,
                  &result->rows);
    return sql_row_end(run->request, result, begun);
}

static struct error *deadlock_error(void) {
    return error_with_code(error_new(ERROR_CONFLICT,
                                     "this would wait for ever for a lock that the task's own open "
                                     "transaction holds; run it on that transaction, or end it"),
                           "DEADLOCK");
}

/* Rows come one at a time, so that a result past the limit is never held. */
static struct error *read_results(struct run *run) {
    struct pg_connection *connection = run->session->connection;
    PQsetSingleRowMode(connection->raw);
    for (;;) {
        PGresult *part;
        struct error *error = pg_next_result(connection, &part);
        if (error || !part)
            return error;
        error = take_result(run, part);
        PQclear(part);
        if (error) {
            session_disconnect(
                run->session); /* the quickest end for a statement that is still sending */
            return error;
        }
    }
}

/* `prefix` has statements of ours, which go in the same message and so in the same transaction. */
static struct error *send_text(struct run *run, const char *prefix) {
    struct pg_connection *connection = run->session->connection;
    struct buffer *text = &run->session->params.bytes;
    buffer_clear(text);
    pg_backend_put_tag(&connection->backend, text);
    buffer_put_text(text, prefix);
    TRY(pg_from_utf8(&connection->encoding, slice_of(run->request->text), text));
    if (!PQsendQuery(connection->raw, buffer_text(text)))
        return pg_error(connection, NULL);
    return read_results(run);
}

/* VACUUM, CREATE INDEX CONCURRENTLY and a procedure that commits refuse to run in the transaction
 * that they were given. Nothing has been written then, so they can run again without it. */
static bool refuses_transaction(const struct run *run, const struct error *error) {
    return run->session->connection && !run->has_results &&
           (pg_error_is(error, "25001") || pg_error_is(error, "2D000"));
}

static struct error *run_text(struct run *run) {
    struct session *session = run->session;
    if (!is_pooled(session) || has_failed_transaction(session))
        return send_text(run, "");
    bool was_in_transaction = in_transaction(session);
    run->pins_left = PG_PIN_STATEMENTS;
    session->pinned = true;
    struct error *error = send_text(run, PIN_LOCALLY);
    if (was_in_transaction || !refuses_transaction(run, error))
        return error;
    error_free(error);
    return send_text(run, "");
}

static struct error *send_unnamed(struct run *run) {
    struct pg_connection *connection = run->session->connection;
    const struct pg_params *params = &run->session->params;
    struct buffer text = {0};
    struct error *error = pg_put_statement(connection, run->request->text, &text);
    if (!error && !PQsendQueryParams(connection->raw, text.data, (int)run->statement->param_count,
                                     NULL, params->values, params->sizes, params->formats, 0))
        error = pg_error(connection, NULL);
    buffer_free(&text);
    return error;
}

static struct error *run_statement(struct run *run) {
    struct pg_connection *connection = run->session->connection;
    struct pg_params *params = &run->session->params;
    struct pg_statement *statement = run->statement;
    statement->runs++;
    TRY(pg_statement_bind(statement, run->request, connection, params));
    if (!*statement->name)
        TRY(send_unnamed(run));
    else if (!PQsendQueryPrepared(connection->raw, statement->name, (int)statement->param_count,
                                  params->values, params->sizes, params->formats, 0))
        return pg_error(connection, NULL);
    return read_results(run);
}

struct pg_statement *session_statement(struct session *session, const char *text) {
    bool is_current = session->schema_changes == session->server->schema_changes;
    return is_current ? pg_statements_find(&session->statements, text) : NULL;
}

static struct error *get_statement(struct session *session, const char *text,
                                   struct pg_statement **statement) {
    uint64_t schema_changes = session->server->schema_changes;
    if (schema_changes != session->schema_changes)
        cache_clear(&session->statements.cache);
    session->schema_changes = schema_changes;
    return pg_statements_get(&session->statements, session->connection, text, statement);
}

static struct error *run_copy(struct run *run) {
    char *query = pg_copy_query(run->request);
    struct error *error = get_statement(run->session, query, &run->statement);
    free(query);
    size_t done;
    return error ? error
                 : pg_copy(run->session, run->request, 0, run->statement, run->result, &done);
}

/* Whether the server may have refused a statement because its types are out of date. It raises all
 * of these before the statement does anything. */
static bool may_be_outdated(const struct error *error) {
    static const char *const states[] = {"0A000", "26000", "42804", "42883"};
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        if (pg_error_is(error, states[i]))
            return true;
    }
    return false;
}

bool session_invalidate(struct session *session, struct pg_statement *statement,
                        const struct error *error) {
    bool is_outdated = statement->runs > 1 && may_be_outdated(error);
    cache_remove(&session->statements.cache, &statement->cached);
    return is_outdated;
}

static struct error *run_prepared(struct run *run) {
    struct session *session = run->session;
    TRY(get_statement(session, run->request->text, &run->statement));
    if (run->request->action == SQL_PREPARE)
        return NULL;
    struct error *error = run_statement(run);
    if (!error || !session->connection || !run->statement || error->kind == ERROR_CONFLICT)
        return error;
    bool is_outdated = session_invalidate(session, run->statement, error);
    if (!is_outdated || in_transaction(session) || starts_with(run->request->text, "CALL")) {
        error->retryable |= is_outdated;
        return error;
    }
    error_free(error);
    sql_result_free(run->result);
    return run_prepared(run);
}

static void roll_back(struct session *session) {
    if (!in_transaction(session) || !pg_alive(session->connection))
        return;
    struct error *error = pg_query(session->connection, NULL, "ROLLBACK", NULL);
    if (error)
        session_disconnect(session);
    error_free(error);
}

static struct error *run_in_own_transaction(struct run *run) {
    struct session *session = run->session;
    TRY(pg_query(session->connection, NULL, "BEGIN;" PIN_LOCALLY, NULL));
    session->pinned = true;
    struct error *error = get_statement(session, run->request->text, &run->statement);
    if (!error && run->request->action != SQL_PREPARE)
        error = run_statement(run);
    if (!error)
        return run->began ? NULL : pg_query(session->connection, NULL, "COMMIT", NULL);
    roll_back(session);
    if (!run->statement || !refuses_transaction(run, error))
        return error;
    error_free(error);
    return run_statement(run);
}

static struct error *run_request(struct run *run) {
    struct session *session = run->session;
    const struct sql_request *request = run->request;
    if (is_pooled(session) && pg_changes_session(request->text))
        return error_new(ERROR_INVALID,
                         "behind a pooler, this setting would reach the sessions of other clients. "
                         "In a transaction, use SET LOCAL or set_config(name, value, true)");
    if (request->action == SQL_COPY)
        return run_copy(run);
    if (request->action == SQL_EXECUTE && !request->has_params)
        return run_text(run);
    if (is_pooled(session) && !in_transaction(session))
        return run_in_own_transaction(run);
    return run_prepared(run);
}

static struct error *repin(struct session *session) {
    bool pooled = is_pooled(session);
    if ((pooled && !in_transaction(session)) ||
        (session->pinned && !pg_formats_changed(session->connection)))
        return NULL;
    TRY(pg_query(session->connection, NULL, pooled ? PIN_LOCALLY : PG_PIN_FORMATS("SET "), NULL));
    session->pinned = true;
    return NULL;
}

static void settle(struct session *session, bool failed) {
    if (session->changed_schema)
        session->server->schema_changes++;
    if (session->connection && failed && !pg_alive(session->connection))
        session_disconnect(session);
    /* Once a transaction ends, others see its changes, or they are undone. */
    if (!in_transaction(session))
        session->changed_schema = false;
}

struct error *session_run(struct session *session, const struct sql_request *request,
                          struct sql_result *result) {
    bool commit_rolls_back =
        has_failed_transaction(session) &&
        (starts_with(request->text, "COMMIT") || starts_with(request->text, "END"));
    struct error *error =
        run_request(&(struct run){.session = session, .request = request, .result = result});
    if (!error && commit_rolls_back)
        error = error_with(error_new(ERROR_INVALID, "the transaction was rolled back, because one "
                                                    "of its statements had failed"),
                           "sqlstate", "25P02");
    if (!error)
        error = repin(session);
    settle(session, error != NULL);
    return error;
}

struct lock_watch {
    struct session *session;
    const struct sql_request *request;
    bool self_blocked; /* and so was canceled */
};

static void look_for_own_locks(void *data) {
    struct lock_watch *watch = data;
    watch->self_blocked |= pg_cancel_if_self_blocked(watch->session->connection, watch->request);
}

static struct error *engine_run(void *self, const struct sql_request *request,
                                struct sql_result *result) {
    struct session *session = self;
    TRY(connect_if_needed(session));
    int64_t id = pg_backend_id(&session->connection->backend);
    struct lock_watch watch = {.session = session, .request = request};
    session->connection->on_quiet = request->stalled_count ? look_for_own_locks : NULL;
    session->connection->quiet_data = &watch;
    struct error *error;
    if (request->action == SQL_PIPELINE) {
        error = session_run_pipeline(session, request, result);
        if (!error)
            error = repin(session);
        settle(session, error != NULL);
    } else {
        error = session_run(session, request, result);
    }
    if (session->connection)
        session->connection->on_quiet = NULL;
    if (error && watch.self_blocked) {
        error_free(error);
        error = deadlock_error();
    }
    result->session_id = id;
    return error;
}

static void engine_rollback(void *self) {
    roll_back(self);
    settle(self, true);
}

static struct error *validate(const cJSON *config) {
    return pg_read_config(config, NULL, NULL);
}

static void *engine_create(const struct entry *entry) {
    struct server *server = memory_alloc(sizeof *server);
    server->config = entry->config;
    return server;
}

static void *session_create(void *self, const struct interrupt *interrupt) {
    struct session *session = memory_alloc(sizeof *session);
    session->server = self;
    session->interrupt = interrupt;
    pg_statements_init(&session->statements);
    return session;
}

static void session_destroy(void *self) {
    struct session *session = self;
    pg_params_free(&session->params);
    free(session);
}

static void check_entry(struct entry *entry, struct check *check) {
    struct pg_connection *connection = NULL;
    check_problem(check, pg_connect(entry->config, PG_FOR_SCRIPTS, NULL, &connection));
    pg_close(connection);
}

static const struct sql_engine engine = {
    .name = "postgres",
    .begin = "BEGIN",
    .begin_read_only = "BEGIN READ ONLY",
    .has_isolation_levels = true,
    .validate = validate,
    .create = engine_create,
    .destroy = free,
    .session_create = session_create,
    .session_destroy = session_destroy,
    .run = engine_run,
    .in_transaction = in_transaction,
    .disconnect = session_disconnect,
    .rollback = engine_rollback,
};

const struct kind sql_postgres_kind =
    DATABASE_KIND("db.sql.postgres", "modules/sql/postgres/schema.lua", &engine, check_entry);
