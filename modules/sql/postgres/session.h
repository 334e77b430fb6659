/* One connection for scripts. engine.c runs a request on it, and pipeline.c runs many together. */
#pragma once

#include <strings.h>

#include "data/postgres/params.h"
#include "modules/sql/postgres/statements.h"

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
    /* The output formats are still as PG_PIN_FORMATS set them. */
    bool pinned;
};

/* Runs a request that is no pipeline, on a session that is connected. */
MUST_CHECK struct error *session_run(struct session *session, const struct sql_request *request,
                                     struct sql_result *result);
MUST_CHECK struct error *session_run_pipeline(struct session *session,
                                              const struct sql_request *request,
                                              struct sql_result *result);
/* The statement, if it is prepared and can be used without asking the server. */
struct pg_statement *session_statement(struct session *session, const char *text);
/* Drops a prepared statement that has failed, and says whether its types may have been out of date.
 */
bool session_invalidate(struct session *session, struct pg_statement *statement,
                        const struct error *error);
void session_disconnect(void *session);

static inline bool is_pooled(const struct session *session) {
    return session->connection && session->connection->backend.tag;
}

static inline bool starts_with(const char *text, const char *prefix) {
    return strncasecmp(text + strspn(text, " \t\r\n"), prefix, strlen(prefix)) == 0;
}

/* The server reports changes to most of the output formats that a session pins, but not to these
 * two. So SQL that mentions either is assumed to change it. */
static inline bool pg_names_hidden_format(const char *text) {
    return strcasestr(text, "extra_float_digits") || strcasestr(text, "bytea_output");
}
