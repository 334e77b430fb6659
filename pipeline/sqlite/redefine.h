/* Turns a catalog from the outbox into the journal's definitions and schema events.
 *
 * Consumers know a table by its name, and a migration rebuilds one by creating a copy, dropping the
 * table and renaming the copy. So a name that is in both the journal and the catalog stays one
 * table to them, whose rows are unknown if it is not the same one. For the same reason a table that
 * has gone is dropped only after a moment, in which it may come back. */
#pragma once

#include "pipeline/journal/writer.h"
#include "pipeline/sqlite/lineage.h"
#include "pipeline/sqlite/sums.h"

/* The owner sets every field but `awaited`. */
struct redefiner {
    struct journal_writer *journal;
    const char *source_id;
    bool sees_migrations;   /* no write goes unseen while a table is rebuilt, as with the hook */
    const cJSON *selection; /* the source's `tables` */
    bool first_sight;       /* the journal is new, so the next catalog is no schema change */
    struct blob_sums *sums; /* NULL with the hook */
    cJSON *awaited;         /* when to drop each table that has gone, by its name; may be NULL */
};

/* Applies a catalog to the journal's tables. It needs an open journal transaction, unless
 * `first_sight` is set. */
MUST_CHECK struct error *redefine_tables(struct redefiner *redefiner,
                                         const struct announcement *announcement);
/* Whether redefine_drop_gone has anything to do. */
bool redefine_is_due(const struct redefiner *redefiner);
/* Inside a journal transaction: drops the tables that have not come back in time. */
MUST_CHECK struct error *redefine_drop_gone(struct redefiner *redefiner);
/* Inside a journal transaction: says that changes to a table may have been missed. */
MUST_CHECK struct error *redefine_as_unknown(struct journal_writer *journal,
                                             struct relation *relation, struct slice reason);
