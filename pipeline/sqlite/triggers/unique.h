/* The ways in which a new row can collide with another: a table's rowid and its unique indexes. */
#pragma once

#include "pipeline/sqlite/triggers/rows.h"

struct key_part {
    size_t column;
    char *collation;
};

/* What a column is to the unique indexes. */
enum uniqueness {
    NOT_UNIQUE,
    UNIQUE_ALONE,
    UNIQUE_COMPOUND, /* with other columns, or through an expression or a predicate */
};

/* A zeroed one is empty. */
struct uniques {
    char **collisions; /* for each: the condition under which ROW_ALIAS collides with NEW */
    size_t count;
    enum uniqueness *columns;
    struct key_part *key; /* of a table WITHOUT ROWID */
    size_t key_count;
    uint64_t hash; /* of the CREATE UNIQUE INDEX statements */
};

/* Refuses a table with a condition that plain SQLite cannot evaluate. Free it either way. */
MUST_CHECK struct error *uniques_load(struct uniques *uniques, sqlite3 *handle,
                                      const struct table *table);
void uniques_free(struct uniques *uniques);
