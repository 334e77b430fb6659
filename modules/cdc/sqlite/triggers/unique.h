/* The ways in which a new row can collide with another: a table's rowid and its unique indexes. */
#pragma once

#include "modules/cdc/sqlite/catalog.h"

/* What triggers call a row of their table. */
#define ROW_ALIAS "moontail_row"
/* And a row that is yet to be written, if it is not NEW: no alias can hide that name. */
#define COMING_ALIAS "moontail_coming"

struct key_part {
    size_t column;
    char *collation;
};

/* A zeroed one is empty. */
struct uniques {
    char **collisions; /* for each: the condition under which ROW_ALIAS collides with the new row */
    size_t count;
    struct key_part *key; /* of a table WITHOUT ROWID */
    size_t key_count;
};

/* `new_row` is that row's name. Refuses a table with a condition that plain SQLite cannot evaluate.
 * Free it either way. */
MUST_CHECK struct error *uniques_load(struct uniques *uniques, sqlite3 *handle,
                                      const struct table *table, const char *new_row);
void uniques_free(struct uniques *uniques);

/* A column of a row that is yet to be written, with the default that REPLACE will put for a NULL.
 */
void uniques_put_new_value(sqlite3_str *out, const struct table *table, const char *new_row,
                           size_t index);
