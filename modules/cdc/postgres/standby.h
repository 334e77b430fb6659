/* A snapshot on a standby, without a slot. A new slot there waits for the primary to log its
 * running transactions, which an idle primary never does. */
#pragma once

#include "modules/postgres/connection.h"

bool pg_is_standby(const struct pg_connection *connection);

/* Begins a read-only transaction that sees exactly the commits before `*floor`. If the standby
 * keeps replaying, it begins none and sets `*floor` to 0: the primary is busy, so a slot will soon
 * do. */
MUST_CHECK struct error *pg_standby_begin_snapshot(struct pg_connection *connection,
                                                   uint64_t *floor);
