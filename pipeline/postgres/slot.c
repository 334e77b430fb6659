#include "pipeline/postgres/slot.h"

#include "runtime/base/clock.h"
#include "runtime/base/fault.h"

enum { RELEASE_WAIT_MS = 3000, RELEASE_POLL_MS = 10 };

/* NULL also for a column that this version of Postgres lacks. */
static const char *field(const PGresult *row, const char *name) {
    int column = PQfnumber(row, name);
    return column < 0 ? NULL : pg_text(row, 0, column);
}

static bool field_is(const PGresult *row, const char *name, const char *value) {
    const char *text = field(row, name);
    return text && strcmp(text, value) == 0;
}

/* By `invalidation_reason`, which Postgres has from 17. */
static const char *const invalidations[][2] = {
    {"wal_removed", "it held more WAL than max_slot_wal_keep_size allows (wal_removed)"},
    {"idle_timeout", "it was unused for longer than idle_replication_slot_timeout (idle_timeout)"},
    {"rows_removed", "the primary removed catalog rows that it needs, which hot_standby_feedback "
                     "and primary_slot_name on the standby prevent (rows_removed)"},
    {"wal_level_insufficient",
     "the primary's wal_level is no longer logical (wal_level_insufficient)"},
};

static const char *invalidation_of(const PGresult *row) {
    const char *reason = field(row, "invalidation_reason");
    if (!reason && field_is(row, "conflicting", "t"))
        return "it conflicted with recovery. The standby needs hot_standby_feedback and "
               "primary_slot_name, and the primary needs wal_level = logical";
    if (!reason && field_is(row, "wal_status", "lost"))
        reason = "wal_removed";
    for (size_t i = 0; reason && i < COUNT_OF(invalidations); i++)
        if (strcmp(reason, invalidations[i][0]) == 0)
            return invalidations[i][1];
    return reason ? "pg_replication_slots.invalidation_reason says why" : NULL;
}

struct error *pg_slot_read(const struct pg_source *source, struct pg_connection *connection,
                           struct pg_slot *slot) {
    enum { SERVER_END, FREE_SLOTS, HOLDER };
    PGresult *row;
    TRY(pg_query(connection, &row,
                 "SELECT " PG_SERVER_END ", " PG_FREE_SLOTS ", coalesce(active_pid, (SELECT"
                 " active_pid FROM pg_replication_slots WHERE slot_name = $2)), current_database(),"
                 " pg_is_in_recovery(), s.* FROM (SELECT) one"
                 " LEFT JOIN pg_replication_slots s ON slot_name = $1",
                 PG_PARAMETERS(source->slot, source->slot_copy)));
    bool exists = field(row, "slot_name") != NULL;
    *slot = (struct pg_slot){
        .exists = exists,
        .is_foreign = exists && !(field_is(row, "database", field(row, "current_database")) &&
                                  field_is(row, "plugin", "pgoutput")),
        .invalidation = invalidation_of(row),
        .two_phase = field_is(row, "two_phase", "t"),
        .is_synced = field_is(row, "synced", "t") && field_is(row, "pg_is_in_recovery", "t"),
        .failover = field_is(row, "failover", "t"),
        .holder = (int)pg_integer(row, 0, HOLDER),
        .confirmed = pg_lsn(field(row, "confirmed_flush_lsn")),
        .restart = pg_lsn(field(row, "restart_lsn")),
        .server_end = pg_lsn(pg_text(row, 0, SERVER_END)),
        .free_slots = (int)pg_integer(row, 0, FREE_SLOTS),
    };
    PQclear(row);
    return NULL;
}

struct error *pg_slot_problem(const struct pg_source *source, const struct pg_slot *slot) {
    if (slot->is_foreign)
        return error_new(ERROR_INVALID,
                         "the slot %s belongs to another database, or does not use pgoutput. "
                         "Choose another `slot_name`",
                         source->slot);
    if (slot->is_synced)
        return error_new(ERROR_INVALID,
                         "the slot %s is this standby's copy of the primary's, and cannot be read "
                         "before a promotion. Connect to the primary, or choose another "
                         "`slot_name`",
                         source->slot);
    if (slot->two_phase)
        return error_new(ERROR_INVALID,
                         "the slot %s has two_phase, so it sends transactions that may yet be "
                         "rolled back. Choose another `slot_name`. Or, to keep its place, run this "
                         "while no transaction is prepared: SELECT "
                         "pg_copy_logical_replication_slot('%s', 'moontail_copy'); SELECT "
                         "pg_drop_replication_slot('%s'); SELECT "
                         "pg_copy_logical_replication_slot('moontail_copy', '%s'); SELECT "
                         "pg_drop_replication_slot('moontail_copy')",
                         source->slot, source->slot, source->slot, source->slot);
    if (slot->holder)
        return error_new(ERROR_UNAVAILABLE,
                         "the slot %s is in use by Postgres process %d. Stop its other reader, or "
                         "choose another `slot_name`",
                         source->slot, slot->holder);
    if (slot->exists && source->temporary)
        return error_new(ERROR_INVALID,
                         "a lasting slot named %s exists, so `temporary` cannot make it. Choose "
                         "another `slot_name`, or run `moontail source drop %s`",
                         source->slot, source->id);
    if (!slot->exists && slot->free_slots <= 0)
        return error_new(ERROR_UNAVAILABLE,
                         "Postgres has no free replication slot. Drop an unused one with "
                         "pg_drop_replication_slot, or raise max_replication_slots and restart it");
    return NULL;
}

struct error *pg_slot_await(const struct pg_source *source, struct pg_connection *connection,
                            struct pg_slot *slot) {
    int64_t deadline = clock_monotonic_ms() + RELEASE_WAIT_MS;
    for (;;) {
        TRY(pg_slot_read(source, connection, slot));
        if (!slot->holder || slot->is_foreign || slot->is_synced || clock_monotonic_ms() > deadline)
            return NULL;
        TRY(interrupt_wait(connection->interrupt, -1, 0, RELEASE_POLL_MS, NULL));
    }
}

struct error *pg_slot_prepare(const struct pg_source *source, struct pg_connection *link,
                              struct pg_slot *slot) {
    struct buffer sql = {0};
    if (slot->exists) {
        if (slot->failover == source->failover)
            return NULL;
        buffer_printf(&sql, "ALTER_REPLICATION_SLOT \"%s\" (FAILOVER %s)", source->slot,
                      source->failover ? "true" : "false");
        return pg_run(link, NULL, &sql);
    }
    buffer_printf(&sql, "CREATE_REPLICATION_SLOT \"%s\" %sLOGICAL pgoutput %s", source->slot,
                  source->temporary ? "TEMPORARY " : "",
                  source->failover ? "(SNAPSHOT 'nothing', FAILOVER)" : "NOEXPORT_SNAPSHOT");
    PGresult *made;
    TRY(error_wrap(pg_run(link, &made, &sql), "cannot create the slot %s", source->slot));
    slot->exists = true;
    slot->confirmed = pg_lsn(pg_text(made, 0, 1));
    PQclear(made);
    if (FAULT(postgres_after_slot_created))
        return error_new(ERROR_UNAVAILABLE, "fault after the slot was created");
    return NULL;
}

#define READ_MARK "moontail has read from the slot of this publication"

/* SQL for whether the server has ever lost its statistics. Postgres discards them at a
 * crash, and a new standby starts with none. The archiver's are seldom reset otherwise, so their
 * reset time shows when that last happened. initdb resets them too, and its time is in the first
 * half of the system identifier. */
#define SERVER_HAS_LOST_STATISTICS                                                                 \
    "a.stats_reset >= least(pg_postmaster_start_time(),"                                           \
    " to_timestamp((system_identifier >> 32) + 60))"

/* On such a server, nothing tells a new slot from one that was read before the loss and has only
 * followed the WAL since. So any slot there may have had a reader. */
struct error *pg_slot_find_reader(const struct pg_source *source, struct pg_connection *connection,
                                  const char **finding) {
    PGresult *row;
    TRY(pg_query(connection, &row,
                 "SELECT total_txns > 0 OR EXISTS (SELECT FROM pg_publication WHERE pubname = $2"
                 " AND obj_description(oid, 'pg_publication') = '" READ_MARK "'),"
                 " r.stats_reset IS NOT NULL OR to_jsonb(s) ->> 'synced' = 'true' OR"
                 " " SERVER_HAS_LOST_STATISTICS " FROM pg_stat_archiver a"
                 " CROSS JOIN pg_control_system()"
                 " LEFT JOIN pg_replication_slots s ON s.slot_name = $1"
                 " LEFT JOIN pg_stat_replication_slots r ON r.slot_name = $1",
                 PG_PARAMETERS(source->slot, source->own_publication)));
    *finding = NULL;
    if (pg_flag(row, 0, 0))
        *finding = "was read by another state directory or client";
    else if (pg_flag(row, 0, 1))
        *finding = "may have had another reader before Postgres lost its statistics";
    PQclear(row);
    return NULL;
}

/* Capture does not depend on the comment, and the next connection tries again. */
void pg_slot_mark_read(const struct pg_source *source, struct pg_connection *connection) {
    PGresult *unmarked;
    error_free(pg_query(connection, &unmarked,
                        "SELECT FROM pg_publication WHERE pubname = $1 AND pg_has_role(pubowner,"
                        " 'USAGE') AND obj_description(oid, 'pg_publication') IS NULL"
                        " AND NOT pg_is_in_recovery()",
                        PG_PARAMETERS(source->own_publication)));
    if (PQntuples(unmarked) > 0) {
        struct buffer sql = {0};
        buffer_put_text(&sql, "SET LOCAL lock_timeout = '500ms'; COMMENT ON PUBLICATION ");
        pg_put_identifier(&sql, source->own_publication);
        buffer_put_text(&sql, " IS '" READ_MARK "'");
        error_free(pg_run(connection, NULL, &sql));
    }
    PQclear(unmarked);
}

struct error *pg_slot_await_writers(struct pg_connection *link, uint64_t *position) {
    unsigned pid = (unsigned)PQbackendPID(link->raw);
    struct buffer sql = {0};
    buffer_printf(&sql,
                  "CREATE_REPLICATION_SLOT " PG_OWN_PREFIX
                  "wait_%u TEMPORARY LOGICAL pgoutput NOEXPORT_SNAPSHOT",
                  pid);
    PGresult *made;
    TRY(error_wrap(pg_run(link, &made, &sql), "cannot create a temporary slot"));
    *position = pg_lsn(pg_text(made, 0, 1));
    PQclear(made);
    buffer_printf(&sql, "DROP_REPLICATION_SLOT " PG_OWN_PREFIX "wait_%u", pid);
    return pg_run(link, NULL, &sql);
}

struct error *pg_slot_drop(const struct pg_source *source, struct pg_connection *connection) {
    struct pg_slot slot;
    TRY(pg_slot_await(source, connection, &slot));
    if (!slot.exists || slot.is_foreign)
        return NULL;
    if (slot.holder)
        return pg_slot_problem(source, &slot);
    return pg_query(connection, NULL, "SELECT pg_drop_replication_slot($1)",
                    PG_PARAMETERS(source->slot));
}

struct error *pg_server_read(const struct pg_source *source, struct pg_connection *connection,
                             struct pg_server *server) {
    PGresult *row;
    TRY(pg_query(connection, &row,
                 "SELECT current_setting('wal_level') = 'logical', 1000 * date_part('epoch',"
                 " current_setting('wal_sender_timeout')::interval), names ~ '[*]',"
                 " current_setting('synchronized_standby_slots', true) <> '',"
                 " current_setting('is_superuser') = 'on', EXISTS (SELECT FROM"
                 " regexp_split_to_table(lower(names), '[\\s,()\"]+') name"
                 " WHERE name = lower(current_setting('application_name')) AND name <> ''),"
                 " pg_is_in_recovery(), current_setting('hot_standby_feedback')::bool"
                 " AND current_setting('primary_slot_name') <> ''"
                 " FROM current_setting('synchronous_standby_names') names",
                 NULL));
    bool is_logical = pg_flag(row, 0, 0);
    *server = (struct pg_server){
        .sender_timeout_ms = (int)pg_integer(row, 0, 1),
        .any_standby_counts = !pg_flag(row, 0, 6) && (pg_flag(row, 0, 2) || pg_flag(row, 0, 5)),
        .names_source = pg_flag(row, 0, 5),
        .is_standby = pg_flag(row, 0, 6),
        .sends_feedback = pg_flag(row, 0, 7),
        .holds_for_failover = pg_flag(row, 0, 3),
        .is_superuser = pg_flag(row, 0, 4),
    };
    PQclear(row);
    int major = PQserverVersion(connection->raw) / 10000;
    if (major < 14)
        return error_new(ERROR_INVALID, "this is Postgres %d; capture needs 14 or later", major);
    if (source->failover && major < 17)
        return error_new(ERROR_INVALID,
                         "`failover` needs Postgres 17 or later, and this is %d. Remove it", major);
    if (server->is_standby && major < 16)
        return error_new(ERROR_INVALID,
                         "this is a standby of Postgres %d, and capture from a standby needs 16 or "
                         "later. Connect to the primary",
                         major);
    if (server->is_standby && source->failover)
        return error_new(ERROR_INVALID,
                         "this is a standby, whose slots cannot fail over. Remove `failover`, or "
                         "add target_session_attrs=primary to the URL");
    if (!is_logical)
        return error_with_code(
            error_new(ERROR_INVALID,
                      "wal_level is not logical. Run ALTER SYSTEM SET wal_level = logical, and "
                      "restart Postgres"),
            "WAL_LEVEL");
    return NULL;
}
