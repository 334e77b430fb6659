/* Reads a replication stream into the journal, and acknowledges what is durable. */
#pragma once

#include "modules/cdc/postgres/watch.h"

/* Starts the stream on the session's link, and returns only with an error. */
MUST_CHECK struct error *pg_stream(struct pg_session *session, struct pg_watch *watch);
