#include "pipeline/postgres/standby.h"

#include "pipeline/postgres/source.h"

enum { MOST_TRIES = 20, PAUSE_MS = 25 };

bool pg_is_standby(const struct pg_connection *connection) {
    const char *setting = PQparameterStatus(connection->raw, "in_hot_standby");
    return setting && strcmp(setting, "on") == 0;
}

/* A commit becomes visible just before the replay position passes it. So the snapshot is exact only
 * if that position was the same before and after, and no later WAL had arrived. */
static struct error *try_snapshot(struct pg_connection *connection, uint64_t *cutoff) {
    PGresult *row;
    TRY(pg_query(connection, &row, "SELECT pg_last_wal_replay_lsn()", NULL));
    uint64_t before = pg_lsn(pg_text(row, 0, 0));
    PQclear(row);
    TRY(pg_query(connection, &row,
                 "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT pg_last_wal_replay_lsn(),"
                 " pg_last_wal_receive_lsn(), pg_is_in_recovery()",
                 NULL));
    bool is_still = pg_lsn(pg_text(row, 0, 0)) == before && pg_lsn(pg_text(row, 0, 1)) == before &&
                    pg_flag(row, 0, 2);
    PQclear(row);
    *cutoff = is_still ? before : 0;
    return *cutoff ? NULL : pg_query(connection, NULL, "ROLLBACK", NULL);
}

struct error *pg_standby_begin_snapshot(struct pg_connection *connection, uint64_t *cutoff) {
    for (int tries = 1;; tries++) {
        TRY(try_snapshot(connection, cutoff));
        if (*cutoff || tries == MOST_TRIES)
            return NULL;
        TRY(interrupt_wait(connection->interrupt, -1, 0, PAUSE_MS, NULL));
    }
}

struct error *pg_standby_read_flushed(struct pg_connection *connection, uint64_t *position) {
    PGresult *row;
    TRY(pg_query(connection, &row,
                 "SELECT greatest((SELECT max(restart_lsn) FROM pg_replication_slots"
                 " WHERE slot_type = 'physical'), (SELECT max(flush_lsn) FROM pg_stat_replication"
                 " WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE active_pid = pid)))",
                 NULL));
    *position = pg_text(row, 0, 0) ? pg_lsn(pg_text(row, 0, 0)) : UINT64_MAX;
    PQclear(row);
    return NULL;
}
