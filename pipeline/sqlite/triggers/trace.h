/* Works out, after a change of schema, what became of each table and whether its triggers missed
 * anything. The evidence is the triggers themselves, which follow a table through a rename and die
 * with it, and the rows that they have put in the outbox since the host last found them in order.
 * Where it leaves a doubt, the table's lineage says so, and its consumers backfill. */
#pragma once

#include "pipeline/sqlite/lineage.h"
#include "pipeline/sqlite/triggers/install.h"

struct trace {
    sqlite3 *handle;
    const struct survey *survey;
    int64_t first_row; /* of those rows */
    int64_t steps;     /* how many statements have changed the schema since */
    int64_t
        other_steps; /* of those, how many were another source's or were needed to drop tables */
    struct lineage *lineages; /* for each table, once trace_schema has run */
    bool has_doubt;           /* the outbox needs a catalog even if all triggers are current */
};

/* In any transaction. It may read a column of a whole table, so a reading one is better. */
MUST_CHECK struct error *trace_schema(struct trace *trace);
/* Later, in the transaction that replaces the triggers: adds the doubts that come from writes to
 * tables with stale triggers, and withholds the rows that they reported wrongly. */
MUST_CHECK struct error *trace_writes(struct trace *trace);
/* Before the survey is freed. */
void trace_free(struct trace *trace);
