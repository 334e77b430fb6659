#include "data/postgres/connection.h"

#include "data/postgres/link.h"
#include "data/postgres/types.h"

#define IDENTIFY "SELECT " PG_BACKEND_FIELDS ", pg_catalog.scale(1::money::numeric), 0::money"
enum { MONEY_SCALE = PG_BACKEND_FIELD_COUNT, MONEY_ZERO };

/* A source's few writes must not wait for a synchronous standby, which may be the source itself. */
#define PIN_CAPTURE                                                                                \
    "SET search_path = ''; SET row_security = off; SET jit = off;"                                 \
    "SET quote_all_identifiers = off; SET standard_conforming_strings = on;"                       \
    "SET default_transaction_isolation = 'read committed'; SET client_min_messages = warning;"     \
    "SET lc_monetary = 'C'; SET synchronous_commit = local; SET statement_timeout = 0;"            \
    "SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;"

/* It sets nothing, since the session may turn out to be a pooler's, which other clients share. */
static struct error *identify(struct pg_connection *connection) {
    PGresult *row;
    TRY(pg_query(connection, &row, IDENTIFY, NULL));
    pg_backend_read(connection, row);
    const char *zero = strchr(PQgetvalue(row, 0, MONEY_ZERO), '0');
    connection->money_scale = (int)pg_integer(row, 0, MONEY_SCALE);
    bool has_point = zero && connection->money_scale > 0 && connection->purpose == PG_FOR_SCRIPTS;
    connection->money_point = has_point ? zero[1] : '.';
    PQclear(row);
    return NULL;
}

static struct error *pin_session(struct pg_connection *connection) {
    if (connection->purpose == PG_FOR_SCRIPTS)
        return connection->backend.tag ? NULL
                                       : pg_query(connection, NULL, PG_PIN_FORMATS("SET "), NULL);
    int version = PQserverVersion(connection->raw);
    char *sql = text_format(PG_PIN_FORMATS("SET ") PIN_CAPTURE "%s%s",
                            version >= 140000 ? "SET idle_session_timeout = 0;" : "",
                            version >= 170000 ? "SET transaction_timeout = 0;" : "");
    struct error *error = pg_query(connection, NULL, sql, NULL);
    free(sql);
    return error;
}

static struct error *prepare_session(struct pg_connection *connection) {
    TRY(identify(connection));
    if (connection->purpose != PG_FOR_SCRIPTS)
        TRY(pg_backend_claim(connection));
    TRY(pin_session(connection));
    pg_backend_end_orphans(connection);
    pg_backend_end_earlier_epochs(connection);
    return NULL;
}

static struct error *check_link(struct pg_connection *connection, short events,
                                int *failed_probes) {
    return pg_backend_probe(connection, PG_AWAITS_RESULT, events, failed_probes);
}

static struct error *open_session(struct pg_connection *connection) {
    TRY(pg_link_open(connection, NULL));
    int limit_ms = connection->silence_limit_ms;
    connection->silence_limit_ms = connection->timeout_ms;
    struct error *error = prepare_session(connection);
    connection->silence_limit_ms = limit_ms;
    return error;
}

static void close_session(struct pg_connection *connection) {
    /* Only the server's word that the session is idle shows that closing it leaves nothing held. */
    if (connection->broken || PQtransactionStatus(connection->raw) != PQTRANS_IDLE)
        pg_backend_abandon(connection);
    connection->backend = (struct pg_backend){0};
    pg_link_close(connection);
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
    *made = (struct pg_connection){
        .config = config, .purpose = purpose, .interrupt = interrupt, .check_link = check_link};
    struct error *error = open_session(made);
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

bool pg_formats_changed(const struct pg_connection *connection) {
    static const char *const pinned[][2] = {{"client_encoding", "SQL_ASCII"},
                                            {"DateStyle", "ISO"},
                                            {"IntervalStyle", "iso_8601"},
                                            {"TimeZone", "UTC"}};
    for (size_t i = 0; i < COUNT_OF(pinned); i++) {
        const char *now = PQparameterStatus(connection->raw, pinned[i][0]);
        if (now && strncmp(now, pinned[i][1], strlen(pinned[i][1])) != 0)
            return true;
    }
    return false;
}
