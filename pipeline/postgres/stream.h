/* Reads the source's changes into the journal, and acknowledges what is durable. A backlog comes
 * through windows, and all else through a replication stream. */
#pragma once

#include "pipeline/postgres/watch.h"

/* Reads from the session's link, and returns only with an error. `slot` is as it was last seen. */
MUST_CHECK struct error *pg_stream(struct pg_session *session, struct pg_watch *watch,
                                   struct pg_slot *slot);
