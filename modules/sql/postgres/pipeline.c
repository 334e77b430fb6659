/* Runs many statements in few round trips, with libpq's pipeline mode. Some steps need an answer
 * from the server before they can be sent, such as one that must first be prepared. Such a step
 * runs alone, once those before it have ended. */
#include "modules/sql/postgres/copy.h"

struct pipeline {
    struct session *session;
    const struct sql_request *steps;
    size_t count;
    struct sql_result *result;
    struct pg_statement **statements; /* of the steps that were sent, where they have one */
    size_t sent;
    size_t ended;
};

/* Whether a step is one statement without parameters that alters neither a table nor a format, and
 * does not end the transaction. */
static bool is_simple(const struct pipeline *self, size_t i) {
    static const char *const verbs[] = {"SAVEPOINT", "RELEASE", "ROLLBACK TO", "SET LOCAL",
                                        "INSERT",    "UPDATE",  "DELETE"};
    const struct sql_request *step = &self->steps[i];
    if (step->action != SQL_EXECUTE || step->has_params || is_pooled(self->session) ||
        strchr(step->text, ';') || pg_names_hidden_format(step->text))
        return false;
    for (size_t v = 0; v < COUNT_OF(verbs); v++)
        if (starts_with(step->text, verbs[v]))
            return true;
    return false;
}

static struct error *send_step(struct pipeline *self, struct pg_statement *statement) {
    struct pg_connection *connection = self->session->connection;
    struct pg_params *params = &self->session->params;
    const struct sql_request *step = &self->steps[self->sent];
    buffer_clear(&params->bytes);
    TRY(statement ? pg_statement_bind(statement, step, connection, params)
                  : pg_put_statement(connection, step->text, &params->bytes));
    if (!PQenterPipelineMode(connection->raw) ||
        !(statement
              ? PQsendQueryPrepared(connection->raw, statement->name, (int)statement->param_count,
                                    params->values, params->sizes, params->formats, 0)
              : PQsendQueryParams(connection->raw, buffer_text(&params->bytes), 0, NULL, NULL, NULL,
                                  NULL, 0)))
        return pg_error(connection, NULL);
    if (statement)
        statement->runs++;
    self->statements[self->sent++] = statement;
    return NULL;
}

/* Reads and drops the results of one step, a row at a time. */
static struct error *read_step(struct pipeline *self) {
    struct pg_connection *connection = self->session->connection;
    PQsetSingleRowMode(connection->raw);
    for (;;) {
        PGresult *part;
        TRY(pg_next_result(connection, &part));
        if (!part)
            return NULL;
        self->result->rows_affected += strtoll(PQcmdTuples(part), NULL, 10);
        PQclear(part);
    }
}

/* Waits for the steps that were sent. After one has failed, the server passes over the rest. */
static struct error *finish_sent(struct pipeline *self) {
    struct session *session = self->session;
    struct pg_connection *connection = session->connection;
    if (PQpipelineStatus(connection->raw) == PQ_PIPELINE_OFF)
        return NULL;
    struct error *failure = PQpipelineSync(connection->raw) ? NULL : pg_error(connection, NULL);
    bool is_usable = !failure;
    for (; is_usable && self->ended < self->sent; self->ended++) {
        struct error *error = read_step(self);
        struct pg_statement *statement = self->statements[self->ended];
        is_usable = !error || (!failure && error_detail(error, "sqlstate") && !connection->broken);
        if (failure) {
            error_free(error);
            continue;
        }
        if (error && statement && error->kind != ERROR_CONFLICT)
            error->retryable |= session_invalidate(session, statement, error);
        failure = sql_blame_step(error, self->ended);
    }
    PGresult *sync = NULL;
    struct error *error = is_usable ? pg_next_result(connection, &sync) : NULL;
    PQclear(sync);
    if (!is_usable || error || !PQexitPipelineMode(connection->raw)) {
        if (!failure && !error)
            error = pg_error(connection, NULL);
        session_disconnect(session);
    }
    if (!failure)
        return error;
    error_free(error);
    return failure;
}

/* The types for a COPY that comes next, after `*ahead` simple steps, if they are known. */
static const struct pg_statement *copy_ahead(struct pipeline *self, size_t *ahead) {
    size_t i = self->sent;
    while (i < self->count && is_simple(self, i))
        i++;
    *ahead = i - self->sent;
    if (i == self->count || self->steps[i].action != SQL_COPY)
        return NULL;
    char *query = pg_copy_query(&self->steps[i]);
    const struct pg_statement *described = session_statement(self->session, query);
    free(query);
    return described;
}

static struct error *run_next(struct pipeline *self) {
    const struct sql_request *step = &self->steps[self->sent];
    if (PQtransactionStatus(self->session->connection->raw) == PQTRANS_IDLE)
        return sql_blame_step(sql_ended_early(), self->sent);
    size_t ahead, done = 0;
    const struct pg_statement *described = copy_ahead(self, &ahead);
    bool binds = step->action == SQL_EXECUTE && step->has_params;
    struct pg_statement *statement = binds ? session_statement(self->session, step->text) : NULL;
    if (!described && (statement || ahead)) {
        for (size_t i = 0; i < (statement ? 1 : ahead); i++) {
            struct error *error = send_step(self, statement);
            if (error)
                return sql_blame_step(error, self->sent);
        }
        return NULL;
    }
    TRY(finish_sent(self));
    struct error *error = described
                              ? pg_copy(self->session, step, ahead, described, self->result, &done)
                              : session_run(self->session, step, self->result);
    size_t first = self->sent;
    self->ended = self->sent += ahead + 1;
    return sql_blame_step(error, first + done);
}

struct error *session_run_pipeline(struct session *session, const struct sql_request *request,
                                   struct sql_result *result) {
    struct pipeline self = {session, request->steps, request->step_count, result, NULL, 0, 0};
    self.statements = memory_alloc((self.count + 1) * sizeof(struct pg_statement *));
    struct error *error = NULL;
    while (!error && self.sent < self.count)
        error = run_next(&self);
    /* A step that could not be sent is to blame only if those before it succeed. */
    struct error *earlier = session->connection ? finish_sent(&self) : NULL;
    free(self.statements);
    if (!earlier)
        return error;
    error_free(error);
    return earlier;
}
