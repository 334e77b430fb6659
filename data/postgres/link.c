#include "data/postgres/link.h"

#include <sys/socket.h>

enum { DEFAULT_TIMEOUT_MS = 10000 };

static void ignore_notice(void *data, const char *message) {
    (void)data;
    (void)message;
}

static struct error *handshake(struct pg_connection *connection, int timeout_ms) {
    PGconn *raw = connection->raw;
    PostgresPollingStatusType state =
        PQstatus(raw) == CONNECTION_BAD ? PGRES_POLLING_FAILED : PGRES_POLLING_WRITING;
    bool ready = true;
    while (state != PGRES_POLLING_OK && state != PGRES_POLLING_FAILED) {
        short events = state == PGRES_POLLING_READING ? POLLIN : POLLOUT;
        TRY(interrupt_wait(connection->interrupt, PQsocket(raw), events, timeout_ms, &ready));
        /* libpq keeps no time here. A socket that fails makes it try the next address. */
        if (!ready)
            shutdown(PQsocket(raw), SHUT_RDWR);
        state = PQconnectPoll(raw);
    }
    if (state == PGRES_POLLING_OK)
        return NULL;
    if (ready)
        return pg_connect_error(raw);
    return error_with_code(error_new(ERROR_UNAVAILABLE,
                                     "Postgres at %s, port %s, did not answer in %d s. Check the "
                                     "address and any firewall",
                                     PQhost(raw), PQport(raw), timeout_ms / 1000),
                           PG_NO_ANSWER);
}

struct error *pg_link_open(struct pg_connection *connection, const PGconn *beside) {
    int timeout_ms;
    TRY(pg_start_connecting(connection->config, connection->purpose == PG_FOR_REPLICATION, beside,
                            &connection->raw, &timeout_ms));
    connection->timeout_ms = timeout_ms > 0 ? timeout_ms : DEFAULT_TIMEOUT_MS;
    PQsetNoticeProcessor(connection->raw, ignore_notice, NULL);
    PQsetErrorVerbosity(connection->raw, PQERRORS_VERBOSE);
    TRY(handshake(connection, beside ? connection->timeout_ms : timeout_ms));
    PQsetErrorVerbosity(connection->raw, PQERRORS_TERSE);
    PQsetnonblocking(connection->raw, 1);
    const char *encoding = PQparameterStatus(connection->raw, "server_encoding");
    return pg_encoding_open(&connection->encoding, encoding ? encoding : "UTF8");
}

void pg_link_close(struct pg_connection *connection) {
    PQfinish(connection->raw);
    connection->raw = NULL;
    pg_encoding_close(&connection->encoding);
}

struct error *pg_probe_open(const struct pg_connection *connection, struct pg_connection **probe) {
    struct pg_connection *made = memory_alloc(sizeof *made);
    *made = (struct pg_connection){
        .config = connection->config, .purpose = PG_FOR_PROBE, .interrupt = connection->interrupt};
    struct error *error = pg_link_open(made, connection->raw);
    made->silence_limit_ms = made->timeout_ms;
    if (error)
        pg_probe_close(made);
    *probe = error ? NULL : made;
    return error;
}

void pg_probe_close(struct pg_connection *probe) {
    if (probe)
        pg_link_close(probe);
    free(probe);
}
