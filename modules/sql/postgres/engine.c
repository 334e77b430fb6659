/* Runs scripts' statements on Postgres. */
#include <strings.h>

#include "modules/postgres/decode.h"
#include "modules/sql/database.h"
#include "modules/sql/postgres/own_locks.h"
#include "modules/sql/postgres/params.h"
#include "modules/sql/postgres/statements.h"
#include "runtime/base/clock.h"
#include "runtime/entry/check.h"

struct server {
    const cJSON *config;
    atomic_uint_fast64_t schema_changes; /* those made through any of its sessions */
};

struct session {
    struct server *server;
    const struct interrupt *interrupt;
    struct pg_connection *connection;
    int64_t connected_ms;
    struct pg_statements statements;
    struct pg_params params;
    uint64_t schema_changes; /* the server's, when the statements were last dropped */
    bool changed_schema;     /* in the open transaction */
};

/* One request. Text without parameters is executed as it is, and has no statement. */
struct run {
    struct session *session;
    const struct sql_request *request;
    struct sql_result *result;
    struct pg_statement *statement;
};

static bool in_transaction(void *self) {
    const struct session *session = self;
    return session->connection && PQtransactionStatus(session->connection->raw) != PQTRANS_IDLE;
}

static void disconnect(void *self) {
    struct session *session = self;
    pg_statements_forget(&session->statements);
    pg_close(session->connection);
    session->connection = NULL;
}

/* A session that died while it was idle has lost nothing, so it is replaced without a word. */
static struct error *connect_if_needed(struct session *session) {
    if (in_transaction(session))
        return NULL;
    const cJSON *config = session->server->config;
    int64_t lifetime = config_integer(config_get(config, "pool"), "max_lifetime");
    if (session->connection && pg_alive(session->connection) &&
        (!lifetime || clock_monotonic_ms() - session->connected_ms < lifetime))
        return NULL;
    disconnect(session);
    session->connected_ms = clock_monotonic_ms();
    return pg_connect(config, PG_FOR_SCRIPTS, session->interrupt, &session->connection);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text + strspn(text, " \t\r\n"), prefix, strlen(prefix)) == 0;
}

static void note_command(struct run *run, PGresult *finished) {
    struct session *session = run->session;
    const char *tag = PQcmdStatus(finished);
    run->result->rows_affected += strtoll(PQcmdTuples(finished), NULL, 10);
    if (starts_with(tag, "ALTER") || starts_with(tag, "DROP") || starts_with(tag, "CREATE") ||
        starts_with(tag, "DO"))
        session->changed_schema = true;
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
        bool self_blocked = pg_cancel_if_self_blocked(connection, run->request);
        PGresult *part;
        struct error *error = pg_next_result(connection, &part);
        if (error && self_blocked) {
            error_free(error);
            return deadlock_error();
        }
        if (error || !part)
            return error;
        error = take_result(run, part);
        PQclear(part);
        if (error) {
            disconnect(run->session); /* the quickest end for a statement that is still sending */
            return error;
        }
    }
}

static struct error *run_text(struct run *run) {
    struct pg_connection *connection = run->session->connection;
    struct buffer *text = &run->session->params.bytes;
    buffer_clear(text);
    TRY(pg_from_utf8(&connection->encoding, slice_of(run->request->text), text));
    if (!PQsendQuery(connection->raw, buffer_text(text)))
        return pg_error(connection, NULL);
    return read_results(run);
}

static struct error *run_statement(struct run *run) {
    struct pg_connection *connection = run->session->connection;
    struct pg_params *params = &run->session->params;
    struct pg_statement *statement = run->statement;
    statement->runs++;
    TRY(pg_params_fill(params, connection, run->request, statement->types, statement->param_count));
    if (!PQsendQueryPrepared(connection->raw, statement->name, (int)statement->param_count,
                             params->values, params->sizes, params->formats, 0))
        return pg_error(connection, NULL);
    return read_results(run);
}

static struct error *find_statement(struct run *run) {
    struct session *session = run->session;
    uint64_t schema_changes = session->server->schema_changes;
    if (schema_changes != session->schema_changes)
        cache_clear(&session->statements.cache);
    session->schema_changes = schema_changes;
    return pg_statements_get(&session->statements, session->connection, run->request->text,
                             &run->statement);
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

static struct error *run_prepared(struct run *run) {
    struct session *session = run->session;
    TRY(find_statement(run));
    if (run->request->action == SQL_PREPARE)
        return NULL;
    struct error *error = run_statement(run);
    if (!error || !session->connection || !run->statement || error->kind == ERROR_CONFLICT)
        return error;
    bool is_outdated = run->statement->runs > 1 && may_be_outdated(error);
    cache_remove(&session->statements.cache, &run->statement->cached);
    if (!is_outdated || in_transaction(session) || starts_with(run->request->text, "CALL")) {
        error->retryable |= is_outdated;
        return error;
    }
    error_free(error);
    sql_result_free(run->result);
    return run_prepared(run);
}

static void settle(struct session *session, bool failed) {
    if (session->changed_schema)
        session->server->schema_changes++;
    if (session->connection && failed && !pg_alive(session->connection))
        disconnect(session);
    /* Once a transaction ends, others see its changes, or they are undone. */
    if (!in_transaction(session))
        session->changed_schema = false;
}

static struct error *engine_run(void *self, const struct sql_request *request,
                                struct sql_result *result) {
    struct session *session = self;
    TRY(connect_if_needed(session));
    PGconn *raw = session->connection->raw;
    int process = PQbackendPID(raw);
    bool commits_in_vain =
        PQtransactionStatus(raw) == PQTRANS_INERROR &&
        (starts_with(request->text, "COMMIT") || starts_with(request->text, "END"));
    struct run run = {session, request, result, NULL};
    bool is_text = request->action == SQL_EXECUTE && !request->has_params;
    struct error *error = is_text ? run_text(&run) : run_prepared(&run);
    if (!error && commits_in_vain)
        error = error_with(error_new(ERROR_INVALID, "the transaction was rolled back, because one "
                                                    "of its statements had failed"),
                           "sqlstate", "25P02");
    if (!error)
        error = pg_repin(session->connection);
    settle(session, error != NULL);
    result->session_id = process;
    return error;
}

static void engine_rollback(void *self) {
    struct session *session = self;
    if (!in_transaction(session))
        return;
    struct error *error = pg_query(session->connection, NULL, "ROLLBACK", NULL);
    if (error)
        disconnect(session);
    error_free(error);
    settle(session, false);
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
    .disconnect = disconnect,
    .rollback = engine_rollback,
};

const struct kind sql_postgres_kind =
    DATABASE_KIND("db.sql.postgres", "modules/sql/postgres/schema.lua", &engine, check_entry);
