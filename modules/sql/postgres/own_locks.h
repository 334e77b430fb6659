/* A task can wait on one connection for a lock that its own transaction holds on another. Postgres
 * sees no deadlock in that, since it cannot know that the second waits for the first. */
#pragma once

#include "data/postgres/connection.h"
#include "modules/sql/engine.h"

/* If the running statement is waiting for one of the request's stalled sessions, this cancels it
 * and returns true. */
bool pg_cancel_if_self_blocked(const struct pg_connection *connection,
                               const struct sql_request *request);
