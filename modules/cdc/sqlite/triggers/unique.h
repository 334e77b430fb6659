/* The ways in which a new row can collide with another: a table's rowid and its unique indexes. */
#pragma once

#include "modules/cdc/sqlite/catalog.h"

/* What triggers call a row of their table. */
#define ROW_ALIAS "moontail_row"

struct key_part {
    size_t column;
    char *collation;
};

/* A zeroed one is empty. */
struct uniques {
    char **collisions; /* for each: the condition under which ROW_ALIAS collides with NEW */
    size_t count;
    struct key_part *key; /* of a table WITHOUT ROWID */
    size_t key_count;
};

/* Refuses a table with a condition that plain SQLite cannot evaluate. Free it either way. */
MUST_CHECK struct error *uniques_load(struct uniques *uniques, sqlite3 *handle,
                                      const struct table *table);
void uniques_free(struct uniques *uniques);

/* A column of NEW in a BEFORE trigger, with the default that REPLACE is yet to put for a NULL. */
void uniques_put_new_value(sqlite3_str *out, const struct table *table, size_t index);
