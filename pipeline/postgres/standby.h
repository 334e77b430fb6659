/* What a source has to know of standbys: the one that it reads from, or those beside it. */
#pragma once

#include "data/postgres/connection.h"

bool pg_is_standby(const struct pg_connection *connection);

/* Begins a read-only transaction that sees exactly the commits before `*cutoff`, without the slot
 * that a standby cannot create while its primary is idle. If the standby
 * keeps replaying, it begins none and sets `*cutoff` to 0: the primary is busy, so a slot will soon
 * do. */
MUST_CHECK struct error *pg_standby_begin_snapshot(struct pg_connection *connection,
                                                   uint64_t *cutoff);

/* On a primary: how far the foremost physical standby has flushed, or UINT64_MAX if none is known.
 * Every role sees those that have a slot, and only pg_read_all_stats sees the others. */
MUST_CHECK struct error *pg_standby_read_flushed(struct pg_connection *connection,
                                                 uint64_t *position);
