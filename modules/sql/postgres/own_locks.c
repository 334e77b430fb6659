#include "modules/sql/postgres/own_locks.h"

#include <inttypes.h>

#include "runtime/loop/timer.h"

enum { FIRST_LOOK_MS = 500, LONGEST_PAUSE_MS = 10000 };

/* Asks on a connection of its own. The lock may be held through others that queue for it. */
static bool cancel_if_blocked(const struct pg_connection *connection,
                              const struct sql_request *request) {
    int process = PQbackendPID(connection->raw);
    struct buffer sql = {0};
    buffer_printf(&sql,
                  "WITH RECURSIVE chain(pid) AS (SELECT %d UNION "
                  "SELECT unnest(pg_catalog.pg_blocking_pids(pid)) FROM chain) "
                  "SELECT pg_catalog.pg_cancel_backend(%d) FROM chain WHERE pid IN (0",
                  process, process);
    for (size_t i = 0; i < request->stalled_count; i++)
        buffer_printf(&sql, ",%" PRId64, request->stalled_sessions[i]);
    buffer_put_text(&sql, ") LIMIT 1");

    struct pg_connection *watcher = NULL;
    PGresult *result = NULL;
    struct error *error =
        pg_connect(connection->config, PG_FOR_SCRIPTS, connection->interrupt, &watcher);
    if (!error)
        error = pg_query(watcher, &result, buffer_text(&sql), NULL);
    bool canceled = !error && PQntuples(result) > 0;
    error_free(error);
    PQclear(result);
    pg_close(watcher);
    buffer_free(&sql);
    return canceled;
}

bool pg_cancel_if_self_blocked(struct pg_connection *connection,
                               const struct sql_request *request) {
    PGconn *raw = connection->raw;
    for (uint64_t looks = 1; request->stalled_count > 0 && PQisBusy(raw);) {
        int unsent = PQflush(raw);
        if (unsent < 0)
            return false;
        bool ready = false;
        int pause = (int)backoff_ms(FIRST_LOOK_MS, LONGEST_PAUSE_MS, looks);
        struct error *error = interrupt_wait(connection->interrupt, PQsocket(raw),
                                             POLLIN | (unsent ? POLLOUT : 0), pause, &ready);
        if (error || (ready && !PQconsumeInput(raw))) {
            error_free(error);
            return false;
        }
        if (!ready && cancel_if_blocked(connection, request))
            return true;
        looks += !ready;
    }
    return false;
}
