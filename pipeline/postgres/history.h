/* What the journal's note remembers of the database that filled it, and the checks that the present
 * server continues that history. Postgres itself raises no error in any of the cases that they
 * catch. */
#pragma once

#include "pipeline/postgres/slot.h"

struct pg_history {
    uint64_t system;   /* the cluster's identifier; 0 in a new journal */
    uint32_t timeline; /* 0 on a standby, whose timeline can change in the middle of a stream */
    Oid publication;
    Oid former_publication;    /* the one before the setting changed, while it is needed; or 0 */
    uint32_t publication_name; /* digests of two settings */
    uint32_t table_names;
    /* From here on the journal has had those settings, so a commit that is sent again
     * must be in it. */
    uint64_t comparable_from;
    uint64_t commit; /* a recent commit that it holds, which the server must have too; or 0 */
    char *members;   /* what 0.1.0 kept in place of fingerprints, until they replace it */
};

MUST_CHECK struct error *pg_history_load(struct pg_history *history,
                                         const struct journal_writer *journal);
/* It is stored by the next flush. */
void pg_history_store(const struct pg_history *history, struct journal_writer *journal);

uint32_t pg_digest_tables(const struct pg_source *source);

/* Each of these gives a gap if a journal at `position` cannot go on, and otherwise brings the
 * history up to date. A journal at 0 can always go on. */

MUST_CHECK struct error *pg_history_check_server(struct pg_history *history,
                                                 struct pg_connection *link, bool is_standby,
                                                 uint64_t position);
MUST_CHECK struct error *pg_history_check_slot(const struct pg_source *source,
                                               const struct pg_slot *slot, uint64_t position);
/* `publication` is 0 if it does not exist. */
MUST_CHECK struct error *pg_history_check_publication(struct pg_history *history,
                                                      const struct pg_source *source,
                                                      Oid publication, uint64_t position);
