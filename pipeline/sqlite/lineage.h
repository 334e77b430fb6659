/* SQLite gives tables and columns no identity that lasts. So each catalog in the outbox says, for
 * each table, what it was in the catalog before. That is how it keeps its ids in the journal.
 *
 *   record = for each table: had_rows, sized relation, origin, rows, reason NUL, name NUL,
 *                            a varint for each column
 *
 * The catalogs of 0.1.0 have only the first two of those. */
#pragma once

#include "pipeline/event/table_change.h"
#include "pipeline/sqlite/catalog.h"

/* Stored in users' databases: never renumber. */
enum origin {
    ORIGIN_BY_NAME = 0, /* it is the table of that name, unless its columns differ */
    ORIGIN_TRACED = 1,
    ORIGIN_NEW = 2, /* it is not the table that had its name, if one did */
};

/* A zeroed one is ORIGIN_BY_NAME. */
struct lineage {
    enum origin origin;
    /* What may have happened to the table's rows without being captured. */
    enum rows_effect rows;
    const char *reason;

    /* With ORIGIN_TRACED. */
    char *name;        /* the table's name in the catalog before */
    uint32_t *columns; /* for each column: its former ordinal, from 1; 0 if it is new */
};

/* Records that `table` continues the table that was called `name`. `names` lists that table's
 * columns in their old order, under their present names if they were renamed. Returns how many of
 * them still exist. */
size_t lineage_trace(struct lineage *lineage, const struct table *table, const char *name,
                     const cJSON *names);
/* Notes that the table's rows may have changed unseen. If that was noted before, the worse effect
 * is kept. `reason` must outlive the lineage. */
void lineage_doubt(struct lineage *lineage, enum rows_effect rows, const char *reason);

/* Appends the record of a catalog, which has a lineage for each table. */
void lineages_put_record(struct buffer *out, const struct catalog *catalog,
                         const struct lineage *lineages);
void lineages_free(struct lineage *lineages, size_t count);

/* The tables of such a record, in order of name. */
struct catalog_record {
    struct relations tables;
    struct lineage *lineages; /* their reasons point into the record */
    bool *had_rows;
};

/* False if the record is malformed. Free it either way. */
bool catalog_record_read(struct catalog_record *record, struct slice payload, bool has_lineages);
void catalog_record_free(struct catalog_record *record);
