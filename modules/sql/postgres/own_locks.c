#include "modules/sql/postgres/own_locks.h"

#include "data/postgres/link.h"

/* The session is busy, so this asks on a probe. It may be blocked through a chain of other sessions
 * that wait for the same lock, so the query follows pg_blocking_pids recursively. */
bool pg_cancel_if_self_blocked(const struct pg_connection *connection,
                               const struct sql_request *request) {
    struct buffer sql = {0};
    buffer_put_text(&sql, "SET LOCAL ROLE NONE; WITH RECURSIVE chain(waiter, pid) AS ("
                          "SELECT pid, pid FROM pg_catalog.pg_stat_activity WHERE ");
    pg_backend_put_condition(pg_backend_id(&connection->backend), &sql);
    buffer_put_text(&sql,
                    " UNION SELECT waiter, unnest(pg_catalog.pg_blocking_pids(pid)) FROM chain)"
                    " SELECT pg_catalog.pg_cancel_backend(waiter)"
                    " FROM chain JOIN pg_catalog.pg_stat_activity USING (pid) WHERE false");
    for (size_t i = 0; i < request->stalled_count; i++) {
        buffer_put_text(&sql, " OR ");
        pg_backend_put_condition(request->stalled_sessions[i], &sql);
    }
    buffer_put_text(&sql, " LIMIT 1");

    struct pg_connection *probe;
    PGresult *result = NULL;
    struct error *error = pg_probe_open(connection, &probe);
    if (!error)
        error = pg_query(probe, &result, buffer_text(&sql), NULL);
    bool canceled = !error && PQntuples(result) > 0;
    error_free(error);
    PQclear(result);
    pg_probe_close(probe);
    buffer_free(&sql);
    return canceled;
}
