/* The captured tables of a database, as its schema has them. */
#pragma once

#include "data/value/relation.h"
#include "pipeline/sqlite/query.h"
#include "runtime/entry/config.h"

/* drizzle-kit drops every table that it does not know, unless its name starts with this. */
#define IGNORED_PREFIX "_litestream_"
/* SQL for whether a name in the schema is moontail's. */
#define IS_MOONTAILS(name)                                                                         \
    "(" name " GLOB 'moontail_*' OR " name " GLOB '" IGNORED_PREFIX "moontail_*')"

/* What SQLite knows of a column, beyond what its relation says. */
struct field {
    bool is_real; /* by affinity */
    bool is_generated;
    bool is_virtual;
    char *default_sql; /* may be NULL */
};

struct table {
    struct relation *relation;
    struct field *fields;
    char *sql;
    bool without_rowid;
    bool has_virtual;
    const char *rowid; /* a name for it that no column hides; NULL if there is none */
    bool key_is_rowid; /* it has an INTEGER PRIMARY KEY */
    /* Whether it had rows when this definition was first read. */
    bool had_rows;
    /* For the catalog's owner to fill: reads a row by its key. It is finalized with the table. */
    sqlite3_stmt *lookup;
};

/* A zeroed catalog is empty. */
struct catalog {
    struct table **tables; /* in order of name */
    size_t count;
};

/* Whether a table is SQLite's or moontail's own. */
bool catalog_is_internal(const char *name);

/* A name for a table's rowid that none of its columns hides, or NULL. */
const char *catalog_rowid_name(const struct relation *relation);
/* Whether the list `selection`, or NULL for all, takes in a table of this name. */
bool catalog_selects(const cJSON *selection, const char *table);

/* Brings the catalog up to date with the tables in the list `selection`, or with all for NULL.
 * Tables whose definition is the same are kept. */
MUST_CHECK struct error *catalog_load(struct catalog *catalog, sqlite3 *handle,
                                      const cJSON *selection);
/* By its exact name, or NULL. */
struct table *catalog_find(const struct catalog *catalog, const char *name);
/* New references, for the caller to free. */
struct relations catalog_relations(const struct catalog *catalog);
void catalog_free(struct catalog *catalog);

/* Refuses a name in `selection` that is a view, a virtual table or a part of one. A name that is
 * nothing at all is added to `missing`. */
MUST_CHECK struct error *catalog_check_selection(const struct catalog *catalog, sqlite3 *handle,
                                                 const cJSON *selection, struct buffer *missing);
/* The error for a table that cannot be captured exactly. */
struct error *catalog_refuse(const char *table, const char *reason, ...) PRINTF_LIKE(2);
