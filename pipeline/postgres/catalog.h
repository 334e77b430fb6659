/* Tables as Postgres's catalog describes them. */
#pragma once

#include "data/postgres/types.h"
#include "pipeline/postgres/source.h"

struct pg_column {
    Oid type_oid;
    int32_t modifier;
    const struct pg_type *type; /* the connection's */
};

struct pg_table {
    Oid oid;
    struct relation *relation;
    struct pg_column *columns; /* one for each of the relation's */
    bool partitioned;
    bool has_generated;
    char *filter; /* the publication's row filter; only from pg_catalog_read */
    bool has_filter;
    char *facts;   /* for a fingerprint; only from pg_catalog_read_facts and pg_catalog_refresh */
    char *version; /* see queries/versions.sql; only from pg_catalog_refresh */
    uint64_t estimated_rows;
};

/* A zeroed catalog is empty. */
struct pg_catalog {
    struct pg_table *tables; /* in order of OID */
    size_t count;
    struct relations relations; /* the same, for look-ups by name */
    /* Only with facts. */
    char *snapshot;
    uint64_t wal_end; /* every commit that it shows lies before this */
};

/* The tables that the source captures, with the columns that its publication sends. */
MUST_CHECK struct error *pg_catalog_read(const struct pg_source *source,
                                         struct pg_connection *connection,
                                         struct pg_catalog *catalog);
/* Some tables, listed as below, with all their columns. */
MUST_CHECK struct error *pg_catalog_read_tables(struct pg_connection *connection,
                                                const struct relations *tables,
                                                struct pg_catalog *catalog);
/* These two read at one instant, with facts, and take no lock on any table. The first reads one
 * table. The second reads what the source captures, but copies from `earlier` each table whose rows
 * in the catalog are still the same. */
MUST_CHECK struct error *pg_catalog_read_facts(const struct pg_source *source,
                                               struct pg_connection *connection, Oid oid,
                                               struct pg_catalog *catalog);
MUST_CHECK struct error *pg_catalog_refresh(const struct pg_source *source,
                                            struct pg_connection *connection,
                                            const struct pg_catalog *earlier,
                                            struct pg_catalog *catalog);
/* Adds or replaces a table, and leaves `table` empty. */
void pg_catalog_put(struct pg_catalog *catalog, struct pg_table *table);
void pg_catalog_remove(struct pg_catalog *catalog, Oid oid);
const struct pg_table *pg_catalog_find(const struct pg_catalog *catalog, Oid oid);
void pg_catalog_free(struct pg_catalog *catalog);

/* Adds a column to a table whose relation is not shared yet. `type_name` is format_type's. */
MUST_CHECK struct error *pg_table_add_column(struct pg_table *table,
                                             struct pg_connection *connection, const char *name,
                                             Oid type, int32_t modifier, const char *type_name);
/* Whether pg_table_add_column would give `column` the values that it has for its type. */
bool pg_column_has_type(const struct column *column, const struct pg_column *described);
/* Whether every column's values can be read in their binary form. */
bool pg_table_can_be_binary(const struct pg_table *table);
void pg_table_free(struct pg_table *table);

/* Below, tables are relations without columns whose `id` is their OID, in order of that. */

/* The tables of a query that gives OID, schema and name. */
MUST_CHECK struct error *pg_list_tables(struct pg_connection *connection, const char *sql,
                                        const char *parameter, struct relations *tables);
/* Adds the tables of such a query's result, which may be NULL, and clears it. */
void pg_take_tables(PGresult *result, struct relations *tables);
/* Such a query, for every table and view of the database's users. */
#define PG_ALL_TABLES                                                                              \
    "SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"   \
    " WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND c.oid >= 16384 AND relpersistence <> 't'"
/* Adds one for what the source's publication sends. */
void pg_batch_add_published(struct pg_batch *batch, PGresult **result,
                            const struct pg_source *source);
/* Restores that order, and removes repeats. */
void pg_sort_tables(struct relations *tables);
bool pg_lists_oid(const struct relations *tables, Oid oid);

/* Runs queries/NAME.sql on the tables, with `second` as $2 unless it is NULL. */
void pg_batch_add_tables(struct pg_batch *batch, PGresult **result, const char *name,
                         const struct relations *tables, const char *second);
MUST_CHECK struct error *pg_query_tables(struct pg_connection *connection, PGresult **result,
                                         const char *name, const struct relations *tables,
                                         const char *second);
MUST_CHECK struct error *pg_query_table(struct pg_connection *connection, PGresult **result,
                                        const char *name, Oid table, const char *second);

/* Whether a transaction had ended when pg_current_snapshot() gave this text. */
bool pg_snapshot_shows(const char *snapshot, uint32_t xid);
