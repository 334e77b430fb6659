/* Keeps the publication and the list of tables current, and reports what changes captured rows
 * without any message in the stream. */
#pragma once

#include "modules/cdc/postgres/session.h"

/* Zero all but `session`. */
struct pg_watch {
    struct pg_session *session;
    /* The last answer of queries/members.sql. The journal learns of it, and of the tables that are
     * gone, once the stream has come as far as `due`, so that their last changes go first. */
    char *members;
    struct relations gone;
    uint64_t due;
    bool
        has_new_settings; /* `tables` or `publication` is not the journal's; until the first look */
    bool lacks_table;     /* one of `tables` is missing */
    struct buffer warned; /* the standing problems, so that each is told once */
};

/* Before the slot is made. `position` is the journal's, or 0 if it does not count. */
MUST_CHECK struct error *pg_watch_publish(struct pg_watch *watch, uint64_t position);
/* Reads the session's catalog. While `running`, it also publishes tables that have come back. */
MUST_CHECK struct error *pg_watch_look(struct pg_watch *watch, bool running);
/* Between transactions. */
MUST_CHECK struct error *pg_watch_settle(struct pg_watch *watch);
/* Reports the backlog, and gives the slot. */
MUST_CHECK struct error *pg_watch_slot(struct pg_watch *watch, struct pg_slot *slot);
void pg_watch_free(struct pg_watch *watch);
