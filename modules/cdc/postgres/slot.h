/* The source's replication slot, and the server settings that slots need. */
#pragma once

#include "modules/cdc/postgres/source.h"

struct pg_slot {
    bool exists;
    bool is_foreign; /* of another database or plugin, or physical */
    bool is_lost;    /* invalidated */
    bool failover;
    int holder; /* the process that uses it, or 0 */
    uint64_t confirmed;
    uint64_t restart;
    uint64_t server_end; /* of the WAL that can be sent */
    int free_slots;
};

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

/* Waits for the open write transactions to end. One that commits at or after `*position` wrote
 * nothing before this call. It takes a slot for a moment. */
MUST_CHECK struct error *pg_slot_await_writers(struct pg_connection *link, uint64_t *position);

/* The reason to give while a slot is being created. */
#define PG_SLOT_WAITING "Postgres to create a slot, which waits for open write transactions to end"

struct pg_server {
    int sender_timeout_ms;
    bool any_standby_counts; /* a source would become a synchronous standby */
    bool holds_for_failover; /* synchronized_standby_slots is set */
    bool is_superuser;
};

/* Fills `server` even if it then fails because the source cannot run there. */
MUST_CHECK struct error *pg_server_read(const struct pg_source *source,
                                        struct pg_connection *connection, struct pg_server *server);
