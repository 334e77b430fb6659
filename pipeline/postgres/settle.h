/* Turns a state of the catalog into schema events and new fingerprints. */
#pragma once

#include "pipeline/postgres/session.h"
#include "pipeline/postgres/verdict.h"

/* Records every difference between the session's catalog and the journal's tables, in a transaction
 * of its own that ends at `position`. Call it between transactions, once the stream has passed the
 * point at which that catalog was read. With `is_start` there is no earlier stream, so fingerprints
 * are taken but not compared. */
MUST_CHECK struct error *pg_settle(struct pg_session *session, uint64_t position, bool is_start);

/* Adds the verdict on a table that has no fingerprint. */
MUST_CHECK struct error *pg_judge_new_table(struct pg_session *session,
                                            const struct relation *table, const cJSON *facts,
                                            struct pg_verdict *verdict);
/* Makes the table's present facts its fingerprint, without waiting for pg_settle. The caller must
 * have recorded an event for whatever happened to its rows. */
MUST_CHECK struct error *pg_adopt(struct pg_session *session, const struct pg_table *table);
/* As journal_define, with the events that the verdict and the definition call for. */
MUST_CHECK struct error *pg_record(struct pg_session *session, struct relation *draft,
                                   struct pg_verdict *verdict, struct relation **relation);
/* Whether the transactions that were writing to a table as it was published have all ended. */
bool pg_writers_have_ended(const struct pg_fingerprint *fingerprint, const char *snapshot);

/* Gives the tables of a journal from 0.1.0 their identities, and fingerprints of their partitions.
 */
MUST_CHECK struct error *pg_upgrade_tables(struct pg_session *session);
