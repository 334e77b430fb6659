/* A task can wait on one connection for a lock that its own transaction holds on another. Postgres
 * sees no deadlock in that, since it cannot know that the second waits for the first. */
#pragma once

#include "modules/postgres/connection.h"
#include "modules/sql/engine.h"

/* Waits until the running statement has a result. If it turns out to be waiting for one of the
 * request's stalled sessions, this cancels it and returns true. Other failures are left for
 * pg_next_result to find. */
bool pg_cancel_if_self_blocked(struct pg_connection *connection, const struct sql_request *request);
