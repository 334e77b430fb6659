#include "data/postgres/query.h"

#include <assert.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <sys/param.h>
#include <time.h>

#include "runtime/base/clock.h"
#include "runtime/loop/timer.h"

enum { CANCEL_WAIT_S = 2, FIRST_QUIET_MS = 500 };

struct error *pg_error(struct pg_connection *connection, const PGresult *result) {
    return pg_result_error(connection->raw, &connection->encoding, result);
}

static struct error *lost(struct pg_connection *connection) {
    connection->broken = true;
    return pg_error(connection, NULL);
}

/* libpq may read only part of a TLS record, and poll knows nothing of the rest. */
bool pg_consume(struct pg_connection *connection) {
    while (PQconsumeInput(connection->raw)) {
        const SSL *tls = PQsslStruct(connection->raw, "OpenSSL");
        if (!tls || SSL_pending(tls) == 0)
            return true;
    }
    return false;
}

/* Until the socket is ready for `events`, or the link is given up. */
static struct error *await_socket(struct pg_connection *connection, short events) {
    int limit_ms = connection->silence_limit_ms, failed_probes = 0;
    int64_t now = clock_monotonic_ms(), probe_at = now + connection->timeout_ms;
    int64_t deadline = limit_ms ? now + limit_ms : INT64_MAX;
    for (uint64_t pauses = 1;; pauses++) {
        int64_t pause = MIN(deadline, probe_at) - clock_monotonic_ms();
        if (connection->on_quiet)
            pause = MIN(pause, (int64_t)backoff_ms(FIRST_QUIET_MS, connection->timeout_ms, pauses));
        bool ready;
        TRY(interrupt_wait(connection->interrupt, PQsocket(connection->raw), events,
                           (int)MAX(pause, 0), &ready));
        if (ready)
            return NULL;
        now = clock_monotonic_ms();
        if (now >= deadline) {
            connection->broken = true;
            return error_with_code(
                error_new(ERROR_UNAVAILABLE, "Postgres has not answered for %d s", limit_ms / 1000),
                PG_NO_ANSWER);
        }
        if (now >= probe_at) {
            if (connection->check_link)
                TRY(connection->check_link(connection, events, &failed_probes));
            probe_at = clock_monotonic_ms() + connection->timeout_ms;
        }
        if (connection->on_quiet && failed_probes == 0)
            connection->on_quiet(connection->quiet_data);
    }
}

struct error *pg_receive(struct pg_connection *connection) {
    int unsent = PQflush(connection->raw);
    if (unsent < 0)
        return lost(connection);
    TRY(await_socket(connection, unsent ? POLLIN | POLLOUT : POLLIN));
    return pg_consume(connection) ? NULL : lost(connection);
}

struct error *pg_flush(struct pg_connection *connection) {
    for (int unsent; (unsent = PQflush(connection->raw));) {
        if (unsent < 0)
            return lost(connection);
        TRY(await_socket(connection, POLLIN | POLLOUT));
        if (!pg_consume(connection))
            return lost(connection);
    }
    return NULL;
}

static bool starts_copy(const PGresult *result) {
    ExecStatusType status = PQresultStatus(result);
    return status == PGRES_COPY_IN || status == PGRES_COPY_OUT || status == PGRES_COPY_BOTH;
}

static struct error *await_result(struct pg_connection *connection, PGresult **result) {
    *result = NULL;
    while (PQisBusy(connection->raw))
        TRY(pg_receive(connection));
    *result = PQgetResult(connection->raw);
    return NULL;
}

/* Drops the statement's remaining results; if they do not end, the session is given up. */
static void drain(struct pg_connection *connection) {
    for (bool more = true; more && !connection->broken;) {
        PGresult *result;
        struct error *error = await_result(connection, &result);
        more = result != NULL;
        connection->broken |= error || starts_copy(result);
        error_free(error);
        PQclear(result);
    }
}

static void *send_cancel(void *request) {
    char ignored[256];
    PQcancel(request, ignored, sizeof ignored);
    PQfreeCancel(request);
    return NULL;
}

/* PQcancel blocks for as long as the network does, so it gets a thread that can be left behind. */
static bool request_cancel(struct pg_connection *connection) {
    PGcancel *request = PQgetCancel(connection->raw);
    pthread_t thread;
    if (pthread_create(&thread, NULL, send_cancel, request) != 0) {
        PQfreeCancel(request);
        return false;
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += CANCEL_WAIT_S;
    if (pthread_timedjoin_np(thread, NULL, &deadline) == 0)
        return true;
    pthread_detach(thread);
    return false;
}

static void cancel(struct pg_connection *connection) {
    const struct interrupt *interrupt = connection->interrupt;
    int limit_ms = connection->silence_limit_ms;
    void (*on_quiet)(void *data) = connection->on_quiet;
    connection->broken |= !request_cancel(connection);
    connection->interrupt = NULL;
    connection->on_quiet = NULL;
    connection->silence_limit_ms = CANCEL_WAIT_S * 1000;
    drain(connection);
    connection->interrupt = interrupt;
    connection->on_quiet = on_quiet;
    connection->silence_limit_ms = limit_ms;
}

struct error *pg_next_result(struct pg_connection *connection, PGresult **result) {
    struct error *error = await_result(connection, result);
    if (error && error->kind == ERROR_CANCELED)
        cancel(connection);
    if (!*result || PQresultStatus(*result) != PGRES_FATAL_ERROR)
        return error;
    error = pg_error(connection, *result);
    PQclear(*result);
    *result = NULL;
    drain(connection);
    return error;
}

struct error *pg_last_result(struct pg_connection *connection, PGresult **result) {
    PGresult *last = NULL, *next = NULL;
    struct error *error = NULL;
    while (!starts_copy(last) && !(error = pg_next_result(connection, &next)) && next) {
        PQclear(last);
        last = next;
    }
    if (!error && !last)
        error = lost(connection);
    if (result)
        *result = error ? NULL : last;
    if (error || !result)
        PQclear(last);
    return error;
}

/* A pipeline takes no simple queries, which are the only ones that may hold several statements. */
static struct error *send_statement(struct pg_connection *connection,
                                    const struct pg_batched *statement) {
    int count = statement->parameter_count;
    const char **values = memory_alloc(((size_t)count + 1) * sizeof *values);
    const char *texts = statement->texts.data, *at = texts;
    for (int i = 0; i < count; i++)
        values[i] = at += strlen(at) + 1;
    int sent = count || PQpipelineStatus(connection->raw) != PQ_PIPELINE_OFF
                   ? PQsendQueryParams(connection->raw, texts, count, NULL, values, NULL, NULL, 0)
                   : PQsendQuery(connection->raw, texts);
    free(values);
    return sent ? NULL : lost(connection);
}

static struct error *put_text(struct pg_connection *connection, const char *text,
                              struct buffer *out) {
    return pg_from_utf8(&connection->encoding, (struct slice){text, strlen(text) + 1}, out);
}

void pg_backend_put_tag(const struct pg_backend *backend, struct buffer *sql) {
    if (backend->tag)
        buffer_printf(sql, PG_TAG_FORMAT " ", backend->tag);
}

struct error *pg_put_statement(struct pg_connection *connection, const char *sql,
                               struct buffer *out) {
    pg_backend_put_tag(&connection->backend, out);
    return put_text(connection, sql, out);
}

static void convert_result(struct pg_connection *connection, PGresult *result) {
    for (int row = 0; row < PQntuples(result); row++) {
        for (int column = 0; column < PQnfields(result); column++) {
            const char *raw = PQgetvalue(result, row, column);
            struct slice text = pg_to_utf8(&connection->encoding, slice_of(raw));
            if (text.data != raw)
                PQsetvalue(result, row, column, (char *)text.data, (int)text.size);
        }
    }
}

void pg_batch_add(struct pg_batch *batch, PGresult **result, const char *sql,
                  const char *const *parameters) {
    assert(batch->count < COUNT_OF(batch->statements));
    struct pg_batched *statement = &batch->statements[batch->count++];
    *statement = (struct pg_batched){.result = result};
    if (result)
        *result = NULL;
    if (!batch->error)
        batch->error = pg_put_statement(batch->connection, sql, &statement->texts);
    for (; !batch->error && parameters && *parameters; statement->parameter_count++)
        batch->error = put_text(batch->connection, *parameters++, &statement->texts);
}

static struct error *run_alone(struct pg_connection *connection, struct pg_batched *statement) {
    TRY(send_statement(connection, statement));
    return pg_last_result(connection, statement->result);
}

static struct error *first_error(struct error *first, struct error *second) {
    if (first)
        error_free(second);
    return first ? first : second;
}

/* After a statement has failed, the server skips the rest, and each of those still has a result. */
static struct error *run_in_pipeline(struct pg_batch *batch) {
    struct pg_connection *connection = batch->connection;
    if (!PQenterPipelineMode(connection->raw))
        return lost(connection);
    for (size_t i = 0; i < batch->count; i++)
        TRY(send_statement(connection, &batch->statements[i]));
    if (!PQpipelineSync(connection->raw))
        return lost(connection);
    struct error *error = NULL;
    for (size_t i = 0; i < batch->count; i++) {
        struct error *next = pg_last_result(connection, batch->statements[i].result);
        connection->broken |= next && (error || !error_detail(next, "sqlstate"));
        error = first_error(error, next);
        if (connection->broken)
            return error;
    }
    PGresult *sync;
    error = first_error(error, await_result(connection, &sync));
    PQclear(sync);
    return PQexitPipelineMode(connection->raw) ? error : first_error(error, lost(connection));
}

struct error *pg_batch_run(struct pg_batch *batch) {
    struct pg_connection *connection = batch->connection;
    struct error *error = batch->error;
    if (!error && batch->count)
        error =
            batch->count > 1 ? run_in_pipeline(batch) : run_alone(connection, batch->statements);
    for (size_t i = 0; i < batch->count; i++) {
        PGresult **result = batch->statements[i].result;
        buffer_free(&batch->statements[i].texts);
        if (result && error) {
            PQclear(*result);
            *result = NULL;
        } else if (result && connection->encoding.converts) {
            convert_result(connection, *result);
        }
    }
    return error;
}

struct error *pg_query(struct pg_connection *connection, PGresult **result, const char *sql,
                       const char *const *parameters) {
    struct pg_batch batch = {.connection = connection};
    pg_batch_add(&batch, result, sql, parameters);
    return pg_batch_run(&batch);
}

const char *pg_text(const PGresult *result, int row, int column) {
    return PQgetisnull(result, row, column) ? NULL : PQgetvalue(result, row, column);
}

bool pg_flag(const PGresult *result, int row, int column) {
    const char *text = pg_text(result, row, column);
    return text && *text == 't';
}

int64_t pg_integer(const PGresult *result, int row, int column) {
    const char *text = pg_text(result, row, column);
    return text ? strtoll(text, NULL, 10) : 0;
}

static void put_quoted(struct buffer *out, const char *text, const char *doubled) {
    buffer_put_byte(out, doubled[0]);
    for (; *text; text++) {
        if (strchr(doubled, *text))
            buffer_put_byte(out, *text);
        buffer_put_byte(out, *text);
    }
    buffer_put_byte(out, doubled[0]);
}

void pg_put_identifier(struct buffer *out, const char *name) {
    put_quoted(out, name, "\"");
}

void pg_put_table_name(struct buffer *out, const struct relation *table) {
    pg_put_identifier(out, table->schema);
    buffer_put_byte(out, '.');
    pg_put_identifier(out, table->table);
}

void pg_put_literal(struct buffer *out, const char *text) {
    if (strchr(text, '\\'))
        buffer_put_text(out, " E");
    put_quoted(out, text, "'\\");
}
