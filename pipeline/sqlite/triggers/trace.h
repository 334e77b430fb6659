/* After a change of schema, works out what became of each table and whether its triggers missed
 * anything.
 *
 * There are two kinds of evidence. One is the triggers themselves, which follow a table through a
 * rename and are dropped with it. The other is the rows that they have put in the outbox since the
 * host last found them up to date. If a doubt remains, the table's lineage records it, and its
 * consumers backfill. */
#pragma once

#include "pipeline/sqlite/lineage.h"
#include "pipeline/sqlite/triggers/install.h"

struct trace {
    sqlite3 *handle;
    const struct survey *survey;
    /* The first outbox row that was written after the host last found the triggers up to date. */
    int64_t first_row;
    int64_t steps; /* how many statements have changed the schema since */
    /* How many of those statements were another source's, or dropped a captured table. */
    int64_t other_steps;
    struct lineage *lineages; /* for each table, once trace_schema has run */
    bool has_doubt;           /* the outbox needs a catalog even if all triggers are current */
};

/* Fills in `lineages`. It can run in any transaction, but may read a column of a whole table, so a
 * read transaction is better than one that holds the write lock. */
MUST_CHECK struct error *trace_schema(struct trace *trace);
/* Later, in the transaction that replaces the triggers: adds the doubts that come from writes to
 * tables with stale triggers, and withholds the rows that they reported wrongly. */
MUST_CHECK struct error *trace_writes(struct trace *trace);
/* Before the survey is freed. */
void trace_free(struct trace *trace);
