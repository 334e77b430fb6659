#include "modules/cdc/postgres/catalog.h"

#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/base/embedded.h"

enum { VISIBLE_WAIT_MS = 5000, VISIBLE_BRIEF_MS = 100, VISIBLE_POLL_MS = 2 };

/* The fields of queries/columns.sql. */
enum {
    TABLE_OID,
    TABLE_SCHEMA,
    TABLE_NAME,
    TABLE_PARTITIONED,
    TABLE_FILTER,
    TABLE_ROWS,
    TABLE_KEY_SIZE,
    COLUMN_NAME,
    COLUMN_TYPE,
    COLUMN_MODIFIER,
    COLUMN_TYPE_NAME,
    COLUMN_NOT_NULL,
    COLUMN_KEY,
    COLUMN_IDENTITY,
    COLUMN_GENERATED,
    COLUMN_DEFAULT_IS_CALL,
    READ_AT_US,
};

static struct relation *named_table(const PGresult *result, int row) {
    struct relation *table =
        relation_create(pg_text(result, row, TABLE_SCHEMA), pg_text(result, row, TABLE_NAME));
    table->id = (uint32_t)pg_integer(result, row, TABLE_OID);
    return table;
}

struct error *pg_list_tables(struct pg_connection *connection, const char *sql,
                             const char *parameter, struct relations *tables) {
    PGresult *result;
    TRY(pg_query(connection, &result, sql, PG_PARAMETERS(parameter)));
    for (int row = 0; row < PQntuples(result); row++) {
        struct relation *table = named_table(result, row);
        if (!text_has_prefix(table->table, PG_OWN_PREFIX))
            relations_add(tables, table);
        relation_release(table);
    }
    PQclear(result);
    return NULL;
}

struct error *pg_list_all_tables(struct pg_connection *connection, struct relations *tables) {
    return pg_list_tables(connection,
                          "SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n"
                          " ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f')"
                          " AND c.oid >= 16384 AND relpersistence <> 't'",
                          NULL, tables);
}

struct error *pg_list_published(const struct pg_source *source, struct pg_connection *connection,
                                struct relations *tables) {
    /* The function behind the view pg_publication_tables, which takes longer to plan. */
    return pg_list_tables(connection,
                          "SELECT c.oid, nspname, relname FROM pg_publication,"
                          " pg_get_publication_tables(pubname::text) sent JOIN pg_class c"
                          " ON c.oid = sent.relid JOIN pg_namespace n ON n.oid = relnamespace"
                          " WHERE pubname = $1",
                          source->publication, tables);
}

bool pg_lists_oid(const struct relations *tables, Oid oid) {
    for (size_t i = 0; i < tables->count; i++)
        if (tables->items[i]->id == oid)
            return true;
    return false;
}

struct error *pg_resolve(const struct relations *tables, const char *name,
                         struct relation **table) {
    struct error *error = relations_resolve(tables, name, table);
    if (!error || !strchr(name, '"'))
        return error;
    error_free(error);
    struct buffer bare = {0};
    for (bool quoted = false; *name; name++) {
        if (*name != '"' || (quoted && name[1] == '"' && name++))
            buffer_put_byte(&bare, *name);
        else
            quoted = !quoted;
    }
    error = relations_resolve(tables, buffer_text(&bare), table);
    buffer_free(&bare);
    return error;
}

struct error *pg_query_tables(struct pg_connection *connection, PGresult **result, const char *name,
                              const struct relations *tables, const char *second) {
    struct buffer oids = {0};
    buffer_put_byte(&oids, '{');
    for (size_t i = 0; i < tables->count; i++)
        buffer_printf(&oids, "%s%u", i ? "," : "", tables->items[i]->id);
    buffer_put_byte(&oids, '}');
    char *path = text_format("modules/cdc/postgres/queries/%s.sql", name);
    char *sql = text_format("%s%s", embedded_find("modules/cdc/postgres/queries/leaves.sql")->data,
                            embedded_find(path)->data);
    struct error *error =
        pg_query(connection, result, sql, PG_PARAMETERS(buffer_text(&oids), second));
    free(sql);
    free(path);
    buffer_free(&oids);
    return error;
}

struct error *pg_table_add_column(struct pg_table *table, struct pg_connection *connection,
                                  const char *name, Oid type_oid, int32_t modifier,
                                  const char *type_name) {
    const struct pg_type *type;
    TRY(pg_type_find(connection, type_oid, &type));
    /* The session has no search path; a user's session would not show this schema. */
    if (text_has_prefix(type_name, "public."))
        type_name += strlen("public.");
    size_t place = table->relation->column_count;
    table->columns = memory_resize(table->columns, place + 1, sizeof *table->columns);
    table->columns[place] = (struct pg_column){type_oid, modifier, type};
    struct column *column = relation_add_column(table->relation, name, type_name);
    column->is_array = type->form == PG_ARRAY;
    column->base_type = type->base;
    column->modifier = modifier >= 0 ? modifier : type->modifier;
    column->neutral = column_type_of_postgres(type->base, column->modifier, column->is_array);
    return NULL;
}

void pg_table_free(struct pg_table *table) {
    relation_release(table->relation);
    free(table->columns);
    free(table->filter);
    *table = (struct pg_table){0};
}

/* Reads the rows from `*row` that belong to one table. */
static struct error *read_table(struct pg_connection *connection, const PGresult *result, int *row,
                                struct pg_table *table) {
    int at = *row;
    *table = (struct pg_table){
        .oid = (Oid)pg_integer(result, at, TABLE_OID),
        .relation = named_table(result, at),
        .partitioned = pg_flag(result, at, TABLE_PARTITIONED),
        .filter = text_copy(pg_text(result, at, TABLE_FILTER)),
        .estimated_rows = (uint64_t)pg_integer(result, at, TABLE_ROWS),
    };
    struct relation *relation = table->relation;
    int64_t missing_keys = pg_integer(result, at, TABLE_KEY_SIZE);
    for (; at < PQntuples(result) && pg_integer(result, at, TABLE_OID) == table->oid; at++) {
        if (!pg_text(result, at, COLUMN_NAME))
            continue;
        TRY(pg_table_add_column(table, connection, pg_text(result, at, COLUMN_NAME),
                                (Oid)pg_integer(result, at, COLUMN_TYPE),
                                (int32_t)pg_integer(result, at, COLUMN_MODIFIER),
                                pg_text(result, at, COLUMN_TYPE_NAME)));
        struct column *column = &relation->columns[relation->column_count - 1];
        column->not_null = pg_flag(result, at, COLUMN_NOT_NULL);
        column->default_is_call = pg_flag(result, at, COLUMN_DEFAULT_IS_CALL);
        column->key = (unsigned)pg_integer(result, at, COLUMN_KEY);
        column->identity = pg_flag(result, at, COLUMN_IDENTITY);
        table->has_generated |= pg_flag(result, at, COLUMN_GENERATED);
        missing_keys -= column->key != 0;
    }
    for (size_t i = 0; missing_keys && i < relation->column_count; i++)
        relation->columns[i].key = 0; /* part of a key is no key */
    *row = at;
    return NULL;
}

static struct error *read_tables(struct pg_connection *connection, const struct relations *tables,
                                 const char *publication, struct pg_catalog *catalog) {
    PGresult *result;
    TRY(pg_query_tables(connection, &result, "columns", tables, publication));
    catalog->tables = memory_alloc((tables->count + 1) * sizeof *catalog->tables);
    struct error *error = NULL;
    for (int row = 0; !error && row < PQntuples(result);) {
        struct pg_table *table = &catalog->tables[catalog->count++];
        catalog->read_at_us = pg_integer(result, row, READ_AT_US);
        error = read_table(connection, result, &row, table);
        relations_add(&catalog->relations, table->relation);
    }
    PQclear(result);
    return error;
}

struct error *pg_catalog_read_tables(struct pg_connection *connection,
                                     const struct relations *tables, struct pg_catalog *catalog) {
    return read_tables(connection, tables, "", catalog);
}

static void narrow(const cJSON *names, struct relations *tables) {
    struct relations named = {0};
    CONFIG_EACH (name, names) {
        struct relation *table;
        struct error *error = pg_resolve(tables, name->valuestring, &table);
        if (!error)
            relations_add(&named, table);
        error_free(error); /* publication.c reports it */
    }
    relations_free(tables);
    *tables = named;
}

struct error *pg_catalog_read(const struct pg_source *source, struct pg_connection *connection,
                              struct pg_catalog *catalog) {
    struct relations tables = {0};
    struct error *error = pg_list_published(source, connection, &tables);
    if (source->tables && !source->owns_publication)
        narrow(source->tables, &tables);
    if (!error)
        error = read_tables(connection, &tables, source->publication, catalog);
    relations_free(&tables);
    return error;
}

static int compare_oid(const void *oid, const void *table) {
    Oid wanted = *(const Oid *)oid, found = ((const struct pg_table *)table)->oid;
    return (wanted > found) - (wanted < found);
}

const struct pg_table *pg_catalog_find(const struct pg_catalog *catalog, Oid oid) {
    if (catalog->count == 0)
        return NULL;
    return bsearch(&oid, catalog->tables, catalog->count, sizeof *catalog->tables, compare_oid);
}

void pg_catalog_free(struct pg_catalog *catalog) {
    for (size_t i = 0; i < catalog->count; i++)
        pg_table_free(&catalog->tables[i]);
    free(catalog->tables);
    relations_free(&catalog->relations);
    *catalog = (struct pg_catalog){0};
}

struct error *pg_await_visible(struct pg_connection *connection, uint32_t xid, bool briefly) {
    char number[16];
    snprintf(number, sizeof number, "%u", xid);
    int64_t deadline = clock_monotonic_ms() + (briefly ? VISIBLE_BRIEF_MS : VISIBLE_WAIT_MS);
    for (;;) {
        /* The xid is widened to the 64-bit one that is nearest to the snapshot's. */
        PGresult *result;
        TRY(pg_query(connection, &result,
                     "SELECT pg_visible_in_snapshot(greatest(near + ($1::int8 - near)::bit(32)"
                     "::int4, 0)::text::xid8, taken) FROM pg_current_snapshot() taken,"
                     " CAST(pg_snapshot_xmax(taken)::text AS int8) near",
                     PG_PARAMETERS(number)));
        bool visible = pg_flag(result, 0, 0);
        PQclear(result);
        if (visible || clock_monotonic_ms() > deadline)
            return NULL;
        TRY(interrupt_wait(connection->interrupt, -1, 0, VISIBLE_POLL_MS, NULL));
    }
}
