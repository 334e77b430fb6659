#include "runtime/store/link.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>

#include "runtime/base/bytes.h"
#include "runtime/store/dialect.h"

enum { OID_BOOL = 16, OID_BYTEA = 17, OID_INT8 = 20, OID_INT2 = 21, OID_INT4 = 23 };
enum { OID_TEXT = 25, OID_NUMERIC = 1700, BINARY = 1, LEAST_CONNECT_SECONDS = 2 };

/* The settings of every session. Commits are synchronous, because the source is acknowledged after
 * them. The timeouts make the server end the session of a host that has vanished or stopped, so
 * that it holds back neither vacuum nor anyone's locks. Sequential scans are off, so that a plan
 * which was made for an empty table still uses its index once the table has grown. */
#define PIN_SESSION                                                                                \
    "SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0;"             \
    "SET lock_timeout = 0; SET idle_in_transaction_session_timeout = '60s'; SET jit = off;"        \
    "SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_user_timeout = 40000;" \
    "SET enable_seqscan = off; SET enable_bitmapscan = off;"                                       \
    "SET client_min_messages = error; SET standard_conforming_strings = on;"                       \
    "IF current_setting('synchronous_commit') = 'off' THEN SET synchronous_commit = on; END IF;"

/* When one connection goes silent, as when a firewall forgets it, the others that were open usually
 * have too. So an idle one is then replaced, and a busy one gets only a short timeout. */
enum { SHORT_TIMEOUT_MS = 5000, POLL_MS = 250 };
static atomic_uint silences;

struct prepared_name {
    const char *sql;
    char name[24];
};

void link_close(struct link *link) {
    PQfinish(link->raw);
    free(link->prepared);
    link->raw = NULL;
    link->prepared = NULL;
    link->prepared_count = 0;
    link->has_failed = false;
}

static struct error *lost(const char *cause) {
    struct error *error = error_new(ERROR_UNAVAILABLE, "cannot reach the store at state_url: %.*s",
                                    (int)strcspn(cause, "\n"), cause);
    return error_with_code(error, LINK_LOST);
}

/* Postgres refuses text that is not valid UTF-8, which an error's message may be. Every byte is
 * valid LATIN1, and comes back as it went. */
static struct error *connect_link(struct link *link) {
    PQconninfoOption *parsed = PQconninfoParse(link->url, NULL);
    PQconninfoFree(parsed);
    if (!parsed) /* libpq's own message may quote the password. */
        return error_new(ERROR_INVALID, "state_url is malformed, or has a parameter that libpq "
                                        "does not know");
    char seconds[16];
    snprintf(seconds, sizeof seconds, "%d", MAX(link->timeout_ms / 1000, LEAST_CONNECT_SECONDS));
    const char *names[] = {"fallback_application_name", "connect_timeout",
                           "target_session_attrs",      "dbname",
                           "client_encoding",           NULL};
    const char *values[] = {"moontail store", seconds, "read-write", link->url, "LATIN1", NULL};
    link->silences = silences;
    link->raw = PQconnectdbParams(names, values, true);
    if (PQstatus(link->raw) != CONNECTION_OK || PQsetnonblocking(link->raw, true) != 0 ||
        !PQenterPipelineMode(link->raw))
        return lost(PQerrorMessage(link->raw));
    link_queue_script(link, PIN_SESSION);
    return NULL;
}

struct error *link_open(struct link *link) {
    /* The server sends an idle session nothing but the notice that it is ending it. So if the
     * socket is readable, the session is gone. */
    if (link->raw && link->silences == silences &&
        poll(&(struct pollfd){.fd = PQsocket(link->raw), .events = POLLIN}, 1, 0) == 0)
        return NULL;
    link_close(link);
    struct error *error = connect_link(link);
    if (error)
        link_close(link);
    return error;
}

static const char *prepare(struct link *link, const char *sql, const char *prefix,
                           const struct store_row *parameters) {
    for (size_t i = 0; i < link->prepared_count; i++)
        if (link->prepared[i].sql == sql)
            return link->prepared[i].name;
    link->prepared =
        memory_resize(link->prepared, link->prepared_count + 1, sizeof *link->prepared);
    struct prepared_name *prepared = &link->prepared[link->prepared_count++];
    prepared->sql = sql;
    snprintf(prepared->name, sizeof prepared->name, "s%zu", link->prepared_count);

    Oid types[STORE_MOST_VALUES];
    static const Oid oids[] = {[STORE_INTEGER] = OID_INT8,
                               [STORE_TEXT] = OID_TEXT,
                               [STORE_BLOB] = OID_BYTEA,
                               [STORE_UNTYPED] = 0};
    for (int i = 0; i < parameters->count; i++)
        types[i] = oids[parameters->values[i].type];
    char *translated = prefix ? dialect_translate(sql, prefix) : text_copy(sql);
    link->has_failed |=
        !PQsendPrepare(link->raw, prepared->name, translated, parameters->count, types);
    free(translated);
    return prepared->name;
}

/* libpq fails to queue only on a connection that is lost, which link_sync reports. */
void link_queue(struct link *link, const char *sql, const char *prefix,
                const struct store_row *parameters) {
    static const struct store_row none;
    if (!parameters)
        parameters = &none;
    const char *data[STORE_MOST_VALUES];
    int sizes[STORE_MOST_VALUES], formats[STORE_MOST_VALUES];
    uint64_t integers[STORE_MOST_VALUES];
    for (int i = 0; i < parameters->count; i++) {
        const struct store_value *value = &parameters->values[i];
        struct slice bytes = value->bytes.size ? value->bytes : slice_of("");
        integers[i] = htobe64((uint64_t)value->integer);
        if (value->type == STORE_INTEGER)
            bytes = (struct slice){(const char *)&integers[i], sizeof integers[i]};
        data[i] = store_is_null(value) ? NULL : bytes.data;
        sizes[i] = (int)bytes.size;
        formats[i] = BINARY;
    }
    const char *name = prepare(link, sql, prefix, parameters);
    link->has_failed |=
        !PQsendQueryPrepared(link->raw, name, parameters->count, data, sizes, formats, BINARY);
}

/* A pipeline accepts only single statements, so the script is wrapped in a DO block. */
void link_queue_script(struct link *link, const char *sql) {
    char *block = text_format("DO $script$ BEGIN %s\nEND $script$", sql);
    link->has_failed |= !PQsendQueryParams(link->raw, block, 0, NULL, NULL, NULL, NULL, BINARY);
    free(block);
}

static struct error *await_result(struct link *link) {
    for (int silent_ms = 0;;) {
        int unsent = PQflush(link->raw);
        if (unsent < 0 || PQstatus(link->raw) != CONNECTION_OK)
            return lost(PQerrorMessage(link->raw));
        if (!PQisBusy(link->raw))
            return NULL;
        struct pollfd socket = {PQsocket(link->raw), unsent ? POLLIN | POLLOUT : POLLIN, 0};
        silent_ms = poll(&socket, 1, POLL_MS) == 0 ? silent_ms + POLL_MS : 0;
        if (silent_ms >= link->timeout_ms ||
            (link->silences != silences && silent_ms >= SHORT_TIMEOUT_MS)) {
            silences++;
            return lost("it does not answer");
        }
        if (!PQconsumeInput(link->raw))
            return lost(PQerrorMessage(link->raw));
    }
}

/* Only errors about the statement itself or this role's rights (SQLSTATE classes 42 and 3F) are
 * permanent. The "duplicate object" errors among them are not, since they come when two hosts
 * create the tables at once. */
static struct error *refusal(const PGresult *result) {
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    if (!state)
        return lost(PQresultErrorMessage(result));
    bool is_lasting = (text_has_prefix(state, "42") || text_has_prefix(state, "3F")) &&
                      !strstr("42P07 42710 42723", state);
    struct error *error =
        error_new(is_lasting ? ERROR_INVALID : ERROR_UNAVAILABLE, "the store at state_url: %s",
                  PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
    return error_with(error, "store_sqlstate", state);
}

static struct error *collect(struct link *link, PGresult **last) {
    if (link->has_failed || !PQpipelineSync(link->raw))
        return lost(PQerrorMessage(link->raw));
    struct error *refused = NULL;
    for (;;) {
        struct error *error = await_result(link);
        if (error) {
            error_free(refused);
            return error;
        }
        PGresult *result = PQgetResult(link->raw);
        if (!result)
            continue;
        if (PQresultStatus(result) == PGRES_PIPELINE_SYNC) {
            PQclear(result);
            return refused;
        }
        if (PQresultStatus(result) == PGRES_FATAL_ERROR && !refused)
            refused = refusal(result);
        PQclear(*last);
        *last = result;
    }
}

/* A sum of integers is a `numeric`: digits in base 10000, without the zeros at the end. */
static int64_t read_numeric(struct bytes in) {
    bytes_u16(&in);
    int weight = (int16_t)bytes_u16(&in);
    bool is_negative = bytes_u16(&in);
    bytes_u16(&in);
    uint64_t value = 0;
    for (int i = 0; i <= weight; i++)
        value = value * 10000 + (bytes_left(&in) ? bytes_u16(&in) : 0);
    return (int64_t)(is_negative ? -value : value);
}

static struct store_value read_value(const PGresult *result, int row, int column) {
    if (PQgetisnull(result, row, column))
        return (struct store_value){.type = STORE_NULL};
    struct slice bytes = {PQgetvalue(result, row, column),
                          (size_t)PQgetlength(result, row, column)};
    struct bytes in = bytes_of(bytes);
    switch (PQftype(result, column)) {
    case OID_BOOL:
        return store_integer(bytes_u8(&in));
    case OID_INT2:
        return store_integer((int16_t)bytes_u16(&in));
    case OID_INT4:
        return store_integer((int32_t)bytes_u32(&in));
    case OID_INT8:
        return store_integer((int64_t)bytes_u64(&in));
    case OID_NUMERIC:
        return store_integer(read_numeric(in));
    case OID_BYTEA:
        return (struct store_value){STORE_BLOB, .bytes = bytes};
    default:
        return (struct store_value){STORE_TEXT, .bytes = bytes};
    }
}

struct error *link_sync(struct link *link, row_fn *each, void *data) {
    PGresult *result = NULL;
    struct error *error = collect(link, &result);
    if (error)
        link_close(link);
    struct store_row row;
    for (int i = 0; each && !error && i < PQntuples(result); i++) {
        row.count = PQnfields(result);
        for (int column = 0; column < row.count; column++)
            row.values[column] = read_value(result, i, column);
        error = each(&row, data);
    }
    PQclear(result);
    return error;
}
