#include "data/postgres/backend.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdio.h>

#include "data/postgres/link.h"
#include "runtime/store/postgres.h"

enum { MOST_ORPHANS = 512, NAME_SIZE = 64 };

#define LEAST_TAG ((int64_t)1 << 62) /* which is above every pid */

/* A role whose sessions start with SET ROLE would not be shown their activity. */
#define AS_LOGIN_ROLE "SET LOCAL ROLE NONE;"

void pg_backend_read(struct pg_connection *connection, const PGresult *row) {
    struct pg_backend *backend = &connection->backend;
    *backend = (struct pg_backend){.pid = (int)pg_integer(row, 0, 0),
                                   .seen_us = pg_integer(row, 0, 1),
                                   .server_start_us = pg_integer(row, 0, 2)};
    /* A pooler makes up the pid that it gives to a client for cancelling. */
    if (backend->pid == PQbackendPID(connection->raw))
        return;
    RAND_bytes((unsigned char *)&backend->tag, sizeof backend->tag);
    backend->tag = (backend->tag & INT64_MAX) | LEAST_TAG;
}

/* 0 if the server does not say. */
static int ask_pid(struct pg_connection *connection) {
    PGresult *row;
    error_free(pg_query(connection, &row, "SELECT pg_catalog.pg_backend_pid()", NULL));
    int pid = row ? (int)pg_integer(row, 0, 0) : 0;
    PQclear(row);
    return pid;
}

/* A made-up pid does not prove pooling, since some proxies still give each client its own session.
 * A pooler of transactions shows itself in one of two ways: a second connection gets the same
 * backend, or this connection's next statement gets a different one. */
struct error *pg_backend_claim(struct pg_connection *connection) {
    struct pg_backend *backend = &connection->backend;
    if (!backend->tag)
        return NULL;
    backend->tag = 0;
    if (connection->purpose == PG_FOR_REPLICATION)
        return NULL;
    struct pg_connection *probe;
    error_free(pg_probe_open(connection, &probe));
    bool is_shared = probe && ask_pid(probe) == backend->pid;
    pg_probe_close(probe);
    int own = ask_pid(connection);
    if (!is_shared && (!own || own == backend->pid))
        return NULL;
    *backend = (struct pg_backend){0};
    return error_new(ERROR_INVALID,
                     "%s, port %s, is a pooler that shares sessions between its clients, and a "
                     "source needs its own. Connect to Postgres itself",
                     PQhost(connection->raw), PQport(connection->raw));
}

int64_t pg_backend_id(const struct pg_backend *backend) {
    return backend->tag ? backend->tag : backend->pid;
}

/* Outside a transaction, a pooler's backend still shows its last statement but no longer belongs to
 * that client. So an idle backend does not match a tag. */
void pg_backend_put_condition(int64_t id, struct buffer *sql) {
    if (id >= LEAST_TAG)
        buffer_printf(sql, "(query LIKE '" PG_TAG_FORMAT "%%' AND state <> 'idle')", id);
    else
        buffer_printf(sql, "pid = %" PRId64, id);
}

/* A later process may have been given the same pid. */
static void put_activity(const struct pg_backend *backend, struct buffer *sql) {
    buffer_put_text(sql, " FROM pg_catalog.pg_stat_activity WHERE ");
    pg_backend_put_condition(pg_backend_id(backend), sql);
    if (!backend->tag)
        buffer_printf(sql, " AND " PG_MICROSECONDS("backend_start") " <= %" PRId64,
                      backend->seen_us);
}

enum finding { AT_WORK, NOT_AT_WORK, UNREACHABLE, ELSEWHERE, UNKNOWN };

/* The weaker the evidence, the more probes in a row it takes to give the link up. */
static const struct {
    int probes;
    const char *text;
} findings[] = {
    [NOT_AT_WORK] = {1, "Postgres is not at work for it"},
    [UNREACHABLE] = {2, "so is a new one"},
    /* The server was replaced, or a load balancer has chosen another. */
    [ELSEWHERE] = {6, "a new one does not reach the same server"},
    /* The server or the pooler is there, but has no connection to spare. */
    [UNKNOWN] = {60, "Postgres does not say whether it is at work for it"},
};

static struct error *ask_activity(struct pg_connection *probe, const struct pg_backend *backend,
                                  enum pg_awaited awaited, enum finding *finding) {
    struct buffer sql = {0};
    buffer_put_text(&sql, AS_LOGIN_ROLE "SELECT " PG_SERVER_START
                                        ", pg_catalog.current_setting('track_activities')"
                                        "::bool, EXISTS (SELECT");
    put_activity(backend, &sql);
    /* A walsender answers at once from any wait in the class Client. */
    buffer_printf(&sql, " AND (%s) IS NOT TRUE)",
                  awaited == PG_AWAITS_KEEPALIVE ? "wait_event_type = 'Client'"
                                                 : "wait_event IN ('ClientRead', 'ClientWrite')");
    PGresult *row;
    struct error *error = pg_query(probe, &row, buffer_text(&sql), NULL);
    buffer_free(&sql);
    TRY(error);
    bool is_same_server = pg_integer(row, 0, 0) == backend->server_start_us;
    /* A tag names the statement on whichever server a pooler has sent it to. */
    if (pg_flag(row, 0, 2) && (is_same_server || backend->tag))
        *finding = AT_WORK;
    else if (!is_same_server)
        *finding = ELSEWHERE;
    else
        *finding = backend->tag && !pg_flag(row, 0, 1) ? UNKNOWN : NOT_AT_WORK;
    PQclear(row);
    return NULL;
}

static enum finding diagnose(const struct pg_connection *connection, enum pg_awaited awaited) {
    enum finding finding = UNKNOWN;
    struct pg_connection *probe;
    struct error *error = pg_probe_open(connection, &probe);
    if (!error)
        error = ask_activity(probe, &connection->backend, awaited, &finding);
    bool waits_in_pooler = probe && connection->backend.tag;
    if (error && !waits_in_pooler && !error_detail(error, "sqlstate"))
        finding = error_has_code(error, PG_NO_ANSWER) ? UNREACHABLE : ELSEWHERE;
    error_free(error);
    pg_probe_close(probe);
    return finding;
}

struct error *pg_backend_probe(struct pg_connection *connection, enum pg_awaited awaited,
                               short events, int *failed_probes) {
    enum finding finding = diagnose(connection, awaited);
    *failed_probes = finding == AT_WORK ? 0 : *failed_probes + 1;
    if (finding == AT_WORK || *failed_probes < findings[finding].probes)
        return NULL;
    /* The statement may have ended just now, with its answer still on the way. */
    bool ready;
    TRY(interrupt_wait(connection->interrupt, PQsocket(connection->raw), events,
                       connection->timeout_ms / 2, &ready));
    if (ready)
        return NULL;
    connection->broken = true;
    return error_with_code(
        error_new(ERROR_UNAVAILABLE, "the %s is silent, and %s",
                  awaited == PG_AWAITS_KEEPALIVE ? "replication connection" : "connection",
                  findings[finding].text),
        PG_NO_ANSWER);
}

/* This is a ring, so an orphan whose server never comes back is eventually overwritten. */
static struct orphan {
    struct pg_backend backend;
    char role[NAME_SIZE];
} orphans[MOST_ORPHANS];
static size_t next_orphan;
static pthread_mutex_t orphans_lock = PTHREAD_MUTEX_INITIALIZER;

static void remember(const struct pg_backend *backend, const char *role) {
    pthread_mutex_lock(&orphans_lock);
    struct orphan *orphan = &orphans[next_orphan++ % MOST_ORPHANS];
    orphan->backend = *backend;
    snprintf(orphan->role, sizeof orphan->role, "%s", role);
    pthread_mutex_unlock(&orphans_lock);
}

void pg_backend_abandon(const struct pg_connection *connection) {
    if (connection->backend.pid)
        remember(&connection->backend, PQuser(connection->raw));
}

static bool take_orphan(const struct pg_connection *connection, struct pg_backend *backend) {
    *backend = (struct pg_backend){0};
    pthread_mutex_lock(&orphans_lock);
    for (struct orphan *each = orphans; each < orphans + MOST_ORPHANS && !backend->pid; each++) {
        if (each->backend.server_start_us == connection->backend.server_start_us &&
            strncmp(each->role, PQuser(connection->raw), NAME_SIZE - 1) == 0) {
            *backend = each->backend;
            *each = (struct orphan){0};
        }
    }
    pthread_mutex_unlock(&orphans_lock);
    return backend->pid != 0;
}

void pg_backend_end_orphans(struct pg_connection *connection) {
    struct pg_backend orphan;
    while (!connection->broken && take_orphan(connection, &orphan)) {
        struct buffer sql = {0};
        buffer_put_text(&sql, AS_LOGIN_ROLE "SELECT pg_catalog.pg_terminate_backend(pid)");
        put_activity(&orphan, &sql);
        error_free(pg_query(connection, NULL, buffer_text(&sql), NULL));
        buffer_free(&sql);
        if (connection->broken)
            remember(&orphan, PQuser(connection->raw));
    }
}

/* The store's own sessions may be on the same server, and take locks under the store's id. These
 * locks use the next number, so that the two never meet. */
void pg_backend_end_earlier_epochs(struct pg_connection *connection) {
    const struct remote *remote = remote_get();
    if (!remote || connection->backend.tag || connection->broken)
        return;
    int key = (int)remote->term.store_id + 1, epoch = (int)remote->term.epoch;
    char *sql = text_format(
        AS_LOGIN_ROLE "SELECT pg_catalog.pg_advisory_lock_shared(%d, %d);"
                      "SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_locks"
                      " JOIN pg_catalog.pg_stat_activity USING (pid) WHERE usename = session_user"
                      " AND locktype = 'advisory' AND objsubid = 2 AND classid = %d AND objid < %d",
        key, epoch, key, epoch);
    error_free(pg_query(connection, NULL, sql, NULL));
    free(sql);
}
