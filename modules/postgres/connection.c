#include "modules/postgres/connection.h"

#include <sys/socket.h>

#include "modules/postgres/types.h"

#define PIN_FORMATS                                                                                \
    "SET client_encoding = 'SQL_ASCII'; SET DateStyle = 'ISO'; SET IntervalStyle = 'iso_8601';"    \
    "SET TimeZone = 'UTC'; SET extra_float_digits = 3; SET bytea_output = 'hex';"

#define READ_CURRENCY "SELECT pg_catalog.scale(1::money::numeric), 0::money"
/* One more field of that query, and so evaluated after the scale. */
#define PIN_CURRENCY ", set_config('lc_monetary', 'C', false)"

#define PIN_CAPTURE                                                                                \
    "SET search_path = ''; SET row_security = off; SET jit = off;"                                 \
    "SET quote_all_identifiers = off; SET standard_conforming_strings = on;"                       \
    "SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning;"     \
    "SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = "  \
    "0;"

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
    return error_new(ERROR_UNAVAILABLE,
                     "Postgres at %s, port %s, did not answer in %d s. Check the address and any "
                     "firewall",
                     PQhost(raw), PQport(raw), timeout_ms / 1000);
}

static struct error *pin_session(struct pg_connection *connection) {
    int version = PQserverVersion(connection->raw);
    char *sql = connection->purpose == PG_FOR_SCRIPTS
                    ? text_copy(PIN_FORMATS READ_CURRENCY)
                    : text_format(PIN_FORMATS PIN_CAPTURE "%s%s" READ_CURRENCY PIN_CURRENCY,
                                  version >= 140000 ? "SET idle_session_timeout = 0;" : "",
                                  version >= 170000 ? "SET transaction_timeout = 0;" : "");
    PGresult *currency;
    struct error *error = pg_query(connection, &currency, sql, NULL);
    free(sql);
    TRY(error);
    const char *zero = strchr(PQgetvalue(currency, 0, 1), '0');
    connection->money_scale = (int)pg_integer(currency, 0, 0);
    connection->money_point = zero && connection->money_scale > 0 ? zero[1] : '.';
    PQclear(currency);
    if (connection->purpose != PG_FOR_SCRIPTS)
        connection->money_point = '.';
    return NULL;
}

static struct error *open_session(struct pg_connection *connection) {
    int timeout_ms;
    TRY(pg_start_connecting(connection->config, connection->purpose == PG_FOR_REPLICATION,
                            &connection->raw, &timeout_ms));
    PQsetNoticeProcessor(connection->raw, ignore_notice, NULL);
    PQsetErrorVerbosity(connection->raw, PQERRORS_VERBOSE);
    TRY(handshake(connection, timeout_ms));
    PQsetErrorVerbosity(connection->raw, PQERRORS_TERSE);
    PQsetnonblocking(connection->raw, 1);
    const char *encoding = PQparameterStatus(connection->raw, "server_encoding");
    TRY(pg_encoding_open(&connection->encoding, encoding ? encoding : "UTF8"));

    int limit_ms = connection->silence_limit_ms;
    connection->silence_limit_ms = timeout_ms > 0 ? timeout_ms : 0;
    struct error *error = pin_session(connection);
    connection->silence_limit_ms = limit_ms;
    return error;
}

static void close_session(struct pg_connection *connection) {
    PQfinish(connection->raw);
    connection->raw = NULL;
    pg_encoding_close(&connection->encoding);
}

struct error *pg_reconnect(struct pg_connection *connection) {
    close_session(connection);
    connection->broken = false;
    struct error *error = open_session(connection);
    connection->broken = error != NULL;
    return error;
}

struct error *pg_connect(const cJSON *config, enum pg_purpose purpose,
                         const struct interrupt *interrupt, struct pg_connection **connection) {
    struct pg_connection *made = memory_alloc(sizeof *made);
    *made = (struct pg_connection){.config = config, .purpose = purpose, .interrupt = interrupt};
    struct error *error = pg_reconnect(made);
    if (error)
        pg_close(made);
    *connection = error ? NULL : made;
    return error;
}

void pg_close(struct pg_connection *connection) {
    if (!connection)
        return;
    close_session(connection);
    pg_types_free(connection->types);
    free(connection);
}

bool pg_alive(struct pg_connection *connection) {
    /* A server that ends a session says why before it closes: the second read sees the end. */
    return !connection->broken && PQconsumeInput(connection->raw) &&
           PQconsumeInput(connection->raw) && PQstatus(connection->raw) == CONNECTION_OK;
}

struct error *pg_repin(struct pg_connection *connection) {
    static const char *const pinned[][2] = {{"client_encoding", "SQL_ASCII"},
                                            {"DateStyle", "ISO"},
                                            {"IntervalStyle", "iso_8601"},
                                            {"TimeZone", "UTC"}};
    for (size_t i = 0; i < COUNT_OF(pinned); i++) {
        const char *now = PQparameterStatus(connection->raw, pinned[i][0]);
        if (now && strncmp(now, pinned[i][1], strlen(pinned[i][1])) != 0)
            return pg_query(connection, NULL, PIN_FORMATS, NULL);
    }
    return NULL;
}
