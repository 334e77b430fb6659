/* Turns a catalog from the outbox into the journal's definitions and schema events.
 *
 * Consumers know a table by its name, and many migrations rebuild a table by creating a copy,
 * dropping the original and renaming the copy. So if a name is in both the journal and the catalog,
 * consumers see one table. If it is really another table, they are told that its rows are unknown.
 * For the same reason, a table that has gone is reported as dropped only after a short wait, in
 * which another may take its name. */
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
    bool is_new_journal;    /* the journal is new, so the next catalog is no schema change */
    struct blob_sums *sums; /* NULL with the hook */
    cJSON *awaited;         /* when to drop each table that has gone, by its name; may be NULL */
};

/* Applies a catalog to the journal's tables. It needs an open journal transaction, unless
 * `is_new_journal` is set. */
MUST_CHECK struct error *redefine_tables(struct redefiner *redefiner,
                                         const struct catalog_record *record);
/* Whether redefine_drop_gone has anything to do. */
bool redefine_is_due(const struct redefiner *redefiner);
/* Inside a journal transaction: drops the tables that have not come back in time. */
MUST_CHECK struct error *redefine_drop_gone(struct redefiner *redefiner);
/* Inside a journal transaction: says that changes to a table may have been missed. */
MUST_CHECK struct error *redefine_as_unknown(struct journal_writer *journal,
                                             struct relation *relation, struct slice reason);
