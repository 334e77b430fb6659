/* With `streaming`, Postgres sends a large transaction while it is still in progress. A spool keeps
 * its messages, masked, in a nameless file in the state directory until it ends. Nothing here has
 * to survive a crash: Postgres sends such a transaction again from its start. */
#pragma once

#include "pipeline/postgres/pgoutput.h"
#include "pipeline/postgres/session.h"
#include "runtime/base/list.h"

struct pg_spool;

/* The spool of a transaction in the list `spools`, or NULL. */
struct pg_spool *pg_spool_find(const struct list *spools, uint32_t xid);
MUST_CHECK struct error *pg_spool_create(struct list *spools, uint32_t xid,
                                         struct pg_spool **spool);
/* Also takes it off its list. */
void pg_spool_destroy(struct pg_spool *spool);
void pg_spools_destroy(struct list *spools);

/* Fails with the code PG_CANNOT_SPOOL for a masked table whose columns have changed. */
MUST_CHECK struct error *pg_spool_write(struct pg_spool *spool, struct pg_session *session,
                                        const struct pgoutput_message *message, uint64_t lsn);
/* Forgets what a subtransaction, and those inside it, wrote. */
MUST_CHECK struct error *pg_spool_roll_back(struct pg_spool *spool, uint32_t xid);

typedef struct error *pg_replay_fn(void *data, const struct pgoutput_message *message,
                                   uint64_t lsn);
MUST_CHECK struct error *pg_spool_replay(struct pg_spool *spool, pg_replay_fn *replay, void *data);
