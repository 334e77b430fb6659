/* The source's replication slot, and the server settings that slots need. */
#pragma once

#include "pipeline/postgres/source.h"

struct pg_slot {
    bool exists;
    bool is_foreign;          /* of another database or plugin, or physical */
    const char *invalidation; /* why Postgres has invalidated it, or NULL; a constant */
    bool failover;
    bool two_phase;
    bool is_synced; /* a standby's copy of the primary's slot */
    int holder;     /* the process that uses it or catches up on a copy of it, or 0 */
    uint64_t confirmed;
    uint64_t restart;
    uint64_t server_end; /* of the WAL that can be sent */
    int free_slots;
};

/* Two of those fields, in SQL. */
#define PG_SERVER_END                                                                              \
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"                                  \
    " ELSE pg_current_wal_flush_lsn() END"
#define PG_FREE_SLOTS                                                                              \
    "current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots)"

MUST_CHECK struct error *pg_slot_read(const struct pg_source *source,
                                      struct pg_connection *connection, struct pg_slot *slot);
/* Why the source cannot take the slot as it is, or NULL. */
MUST_CHECK struct error *pg_slot_problem(const struct pg_source *source,
                                         const struct pg_slot *slot);
/* Reads the slot once no one holds it, which a connection that just ended may do for a moment. */
MUST_CHECK struct error *pg_slot_await(const struct pg_source *source,
                                       struct pg_connection *connection, struct pg_slot *slot);
/* Creates the slot or adapts it to the settings, and updates `slot`. */
MUST_CHECK struct error *pg_slot_prepare(const struct pg_source *source, struct pg_connection *link,
                                         struct pg_slot *slot);
MUST_CHECK struct error *pg_slot_drop(const struct pg_source *source,
                                      struct pg_connection *connection);

/* Sets `*finding` to why the slot, which must exist, may have been read before, or to NULL.
 * Postgres's statistics show whether it was, but are lost in a crash or a failover, and a slot that
 * is older than they are counts as possibly read. pg_slot_mark_read adds further evidence, as a
 * comment on the source's own publication. */
MUST_CHECK struct error *pg_slot_find_reader(const struct pg_source *source,
                                             struct pg_connection *connection,
                                             const char **finding);
void pg_slot_mark_read(const struct pg_source *source, struct pg_connection *connection);

/* Waits for the open write transactions to end. One that commits at or after `*position` wrote
 * nothing before this call. It takes a slot for a moment. */
MUST_CHECK struct error *pg_slot_await_writers(struct pg_connection *link, uint64_t *position);

/* The reason to give while a slot is being created. */
#define PG_SLOT_WAITING "Postgres to create a slot, which waits for open write transactions to end"
#define PG_STANDBY_SLOT_WAITING                                                                    \
    "the standby to create a slot, which waits for the primary to log its running transactions. "  \
    "If the primary is idle, run SELECT pg_log_standby_snapshot() there"

/* What to do when the publication has to change, and the server is a standby. */
#define PG_STANDBY_FIX                                                                             \
    "A standby cannot change a publication: run the script of `moontail check --sql` on the "      \
    "primary"

struct pg_server {
    int sender_timeout_ms;
    bool any_standby_counts; /* a source would become a synchronous standby */
    bool names_source;       /* and is named as one, rather than matched by `*` */
    bool is_standby;
    bool sends_feedback;     /* a standby keeps the primary from removing what its slots need */
    bool holds_for_failover; /* synchronized_standby_slots is set */
    bool is_superuser;
};

/* Fills `server` even if it then fails because the source cannot run there. */
MUST_CHECK struct error *pg_server_read(const struct pg_source *source,
                                        struct pg_connection *connection, struct pg_server *server);
