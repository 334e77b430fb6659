#include "pipeline/postgres/catalog.h"

#include <stdio.h>

#include "data/postgres/binary.h"
#include "pipeline/postgres/names.h"
#include "runtime/base/embedded.h"

/* The fields of queries/columns.sql. */
enum {
    TABLE_OID,
    TABLE_SCHEMA,
    TABLE_NAME,
    TABLE_PARTITIONED,
    TABLE_FILTER,
    TABLE_ROWS,
    TABLE_KEY_SIZE,
    TABLE_KEY_DEFERRABLE,
    COLUMN_NAME,
    COLUMN_NUMBER,
    COLUMN_TYPE,
    COLUMN_MODIFIER,
    COLUMN_TYPE_NAME,
    COLUMN_NOT_NULL,
    COLUMN_KEY,
    COLUMN_IDENTITY,
    COLUMN_GENERATED,
    COLUMN_DEFAULT_IS_CALL,
};

static struct relation *named_table(const PGresult *result, int row) {
    struct relation *table =
        relation_create(pg_text(result, row, TABLE_SCHEMA), pg_text(result, row, TABLE_NAME));
    table->id = (uint32_t)pg_integer(result, row, TABLE_OID);
    table->table_id = table->id;
    return table;
}

static int compare_ids(const void *first, const void *second) {
    uint32_t a = (*(struct relation *const *)first)->id,
             b = (*(struct relation *const *)second)->id;
    return (a > b) - (a < b);
}

void pg_sort_tables(struct relations *tables) {
    if (!tables->count)
        return;
    qsort(tables->items, tables->count, sizeof(struct relation *), compare_ids);
    size_t kept = 1;
    for (size_t i = 1; i < tables->count; i++) {
        if (tables->items[i]->id == tables->items[kept - 1]->id)
            relation_release(tables->items[i]);
        else
            tables->items[kept++] = tables->items[i];
    }
    tables->count = kept;
}

bool pg_lists_oid(const struct relations *tables, Oid oid) {
    const struct relation *key = &(struct relation){.id = oid};
    return tables->count &&
           bsearch(&key, tables->items, tables->count, sizeof(struct relation *), compare_ids);
}

void pg_take_tables(PGresult *result, struct relations *tables) {
    for (int row = 0; row < PQntuples(result); row++) {
        struct relation *table = named_table(result, row);
        if (!text_has_prefix(table->table, PG_OWN_PREFIX))
            relations_add(tables, table);
        relation_release(table);
    }
    PQclear(result);
    pg_sort_tables(tables);
}

struct error *pg_list_tables(struct pg_connection *connection, const char *sql,
                             const char *parameter, struct relations *tables) {
    PGresult *result;
    TRY(pg_query(connection, &result, sql, PG_PARAMETERS(parameter)));
    pg_take_tables(result, tables);
    return NULL;
}

void pg_batch_add_published(struct pg_batch *batch, PGresult **result,
                            const struct pg_source *source) {
    pg_batch_add_tables(batch, result, "published", &(struct relations){0}, source->publication);
}

static void put_query(struct buffer *sql, const char *name) {
    char *path = text_format("pipeline/postgres/queries/%s.sql", name);
    buffer_put_text(sql, embedded_find(path)->data);
    free(path);
}

/* Postgres passes over the parts of a WITH clause that the query does not use. */
void pg_batch_add_tables(struct pg_batch *batch, PGresult **result, const char *name,
                         const struct relations *tables, const char *second) {
    struct buffer oids = {0}, sql = {0};
    buffer_put_byte(&oids, '{');
    for (size_t i = 0; i < tables->count; i++)
        buffer_printf(&oids, "%s%u", i ? "," : "", tables->items[i]->id);
    buffer_put_byte(&oids, '}');
    put_query(&sql, "leaves");
    if (PQserverVersion(batch->connection->raw) < 150000)
        put_query(&sql, "postgres14");
    if (second)
        put_query(&sql, "publication");
    put_query(&sql, name);
    pg_batch_add(batch, result, buffer_text(&sql), PG_PARAMETERS(buffer_text(&oids), second));
    buffer_free(&sql);
    buffer_free(&oids);
}

struct error *pg_query_tables(struct pg_connection *connection, PGresult **result, const char *name,
                              const struct relations *tables, const char *second) {
    struct pg_batch batch = {.connection = connection};
    pg_batch_add_tables(&batch, result, name, tables, second);
    return pg_batch_run(&batch);
}

struct error *pg_query_table(struct pg_connection *connection, PGresult **result, const char *name,
                             Oid table, const char *second) {
    struct relation *only = &(struct relation){.id = table};
    return pg_query_tables(connection, result, name, &(struct relations){&only, 1}, second);
}

struct error *pg_table_add_column(struct pg_table *table, struct pg_connection *connection,
                                  const char *name, Oid type_oid, int32_t modifier,
                                  const char *type_name) {
    const struct pg_type *type;
    TRY(pg_type_find(connection, type_oid, &type));
    /* The session has no search path; a user's session would not show this schema. */
    if (text_has_prefix(type_name, "public."))
        type_name += strlen("public.");
    size_t index = table->relation->column_count;
    table->columns = memory_resize(table->columns, index + 1, sizeof *table->columns);
    table->columns[index] = (struct pg_column){type_oid, modifier, type};
    struct column *column = relation_add_column(table->relation, name, type_name);
    column->is_array = type->form == PG_ARRAY;
    column->base_type = type->base;
    column->modifier = modifier >= 0 ? modifier : type->modifier;
    column->neutral = column_type_of_postgres(type->base, column->modifier, column->is_array);
    return NULL;
}

bool pg_column_has_type(const struct column *column, const struct pg_column *described) {
    const struct pg_type *type = described->type;
    return column->base_type == type->base && column->is_array == (type->form == PG_ARRAY) &&
           column->modifier == (described->modifier >= 0 ? described->modifier : type->modifier);
}

bool pg_table_can_be_binary(const struct pg_table *table) {
    for (size_t i = 0; i < table->relation->column_count; i++)
        if (!pg_binary_knows(table->columns[i].type_oid, table->columns[i].type))
            return false;
    return true;
}

void pg_table_free(struct pg_table *table) {
    relation_release(table->relation);
    free(table->columns);
    free(table->filter);
    free(table->facts);
    free(table->version);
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
        .has_filter = pg_flag(result, at, TABLE_FILTER),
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
        column->id = (uint32_t)pg_integer(result, at, COLUMN_NUMBER);
        column->deferrable = column->key && pg_flag(result, at, TABLE_KEY_DEFERRABLE);
        column->identity = pg_flag(result, at, COLUMN_IDENTITY);
        table->has_generated |= pg_flag(result, at, COLUMN_GENERATED);
        missing_keys -= column->key != 0;
    }
    for (size_t i = 0; missing_keys && i < relation->column_count; i++)
        relation->columns[i].key = 0; /* a key counts only if all its columns are sent */
    *row = at;
    return NULL;
}

/* It runs `batch`, which may hold other statements. */
static struct error *read_tables(struct pg_batch *batch, const struct relations *tables,
                                 const char *publication, struct pg_catalog *catalog) {
    PGresult *result;
    pg_batch_add_tables(batch, &result, "columns", tables, publication);
    TRY(pg_batch_run(batch));
    catalog->tables = memory_alloc((tables->count + 1) * sizeof *catalog->tables);
    struct error *error = NULL;
    for (int row = 0; !error && row < PQntuples(result);) {
        struct pg_table *table = &catalog->tables[catalog->count++];
        error = read_table(batch->connection, result, &row, table);
        relations_add(&catalog->relations, table->relation);
    }
    PQclear(result);
    return error;
}

struct error *pg_catalog_read_tables(struct pg_connection *connection,
                                     const struct relations *tables, struct pg_catalog *catalog) {
    return read_tables(&(struct pg_batch){.connection = connection}, tables, "", catalog);
}

static void narrow(const cJSON *names, struct relations *tables) {
    struct relations named = {0};
    pg_sort_by_name(tables);
    CONFIG_EACH (name, names) {
        bool is_pattern = pg_is_pattern(name->valuestring);
        for (size_t i = 0; is_pattern && i < tables->count; i++)
            if (pg_pattern_covers(name->valuestring, tables->items[i]))
                relations_add(&named, tables->items[i]);
        struct relation *table;
        struct error *error = pg_resolve_sorted(tables, name->valuestring, &table);
        if (!error)
            relations_add(&named, table);
        error_free(error); /* publication.c reports it */
    }
    relations_free(tables);
    *tables = named;
    pg_sort_tables(tables);
}

/* It runs `batch` too. */
static struct error *list_captured(const struct pg_source *source, struct pg_batch *batch,
                                   struct relations *tables) {
    PGresult *result;
    pg_batch_add_published(batch, &result, source);
    TRY(pg_batch_run(batch));
    pg_take_tables(result, tables);
    if (source->tables && !source->owns_publication)
        narrow(source->tables, tables);
    return NULL;
}

/* From Postgres 16, this waits for a lock on the table. */
static struct error *read_filter(const struct pg_source *source, struct pg_connection *connection,
                                 struct pg_table *table) {
    char oid[16];
    snprintf(oid, sizeof oid, "%u", table->oid);
    PGresult *result;
    TRY(pg_query(connection, &result,
                 "SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel JOIN pg_publication p"
                 " ON p.oid = prpubid WHERE pubname = $1 AND prrelid = $2",
                 PG_PARAMETERS(source->publication, oid)));
    table->filter = PQntuples(result) ? text_copy(pg_text(result, 0, 0)) : NULL;
    PQclear(result);
    return NULL;
}

struct error *pg_catalog_read(const struct pg_source *source, struct pg_connection *connection,
                              struct pg_catalog *catalog) {
    struct relations tables = {0};
    struct error *error =
        list_captured(source, &(struct pg_batch){.connection = connection}, &tables);
    if (!error)
        error = read_tables(&(struct pg_batch){.connection = connection}, &tables,
                            source->publication, catalog);
    relations_free(&tables);
    TRY(error);
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->tables[i].has_filter)
            TRY(read_filter(source, connection, &catalog->tables[i]));
    return NULL;
}

/* Gives a batch that begins the transaction, for the caller to add to and run. */
static struct pg_batch begin_instant(struct pg_connection *connection, PGresult **instant) {
    struct pg_batch batch = {.connection = connection};
    pg_batch_add(&batch, NULL, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", NULL);
    pg_batch_add(&batch, instant,
                 "SELECT pg_current_snapshot(), CASE WHEN pg_is_in_recovery()"
                 " THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END",
                 NULL);
    return batch;
}

/* Passes `outcome` on. */
static struct error *end_instant(struct pg_connection *connection, PGresult *instant,
                                 struct pg_catalog *catalog, struct error *outcome) {
    if (instant) {
        catalog->snapshot = text_copy(pg_text(instant, 0, 0));
        catalog->wal_end = pg_lsn(pg_text(instant, 0, 1));
    }
    PQclear(instant);
    struct error *ending =
        pg_alive(connection) ? pg_query(connection, NULL, "ROLLBACK", NULL) : NULL;
    if (!outcome)
        return ending;
    error_free(ending);
    return outcome;
}

/* This also runs `batch`. The queries for facts and for columns both give the tables that exist, in
 * the same order, so their results are matched by index. */
static struct error *read_facts(const struct pg_source *source, struct pg_batch *batch,
                                const struct relations *tables, struct pg_catalog *catalog) {
    PGresult *result;
    pg_batch_add_tables(batch, &result, "facts", tables, source->publication);
    struct error *error = read_tables(batch, tables, source->publication, catalog);
    for (size_t i = 0; !error && i < catalog->count; i++)
        catalog->tables[i].facts = text_copy(pg_text(result, (int)i, 0));
    PQclear(result);
    return error;
}

struct error *pg_catalog_read_facts(const struct pg_source *source,
                                    struct pg_connection *connection, Oid oid,
                                    struct pg_catalog *catalog) {
    struct relation *only = &(struct relation){.id = oid};
    PGresult *instant;
    struct pg_batch batch = begin_instant(connection, &instant);
    struct error *error = read_facts(source, &batch, &(struct relations){&only, 1}, catalog);
    return end_instant(connection, instant, catalog, error);
}

static struct pg_table copy_table(const struct pg_table *table, const char *version) {
    struct pg_table copy = *table;
    size_t count = relation_retain(table->relation)->column_count;
    copy.columns = memory_alloc((count + 1) * sizeof *copy.columns);
    for (size_t i = 0; i < count; i++)
        copy.columns[i] = table->columns[i];
    copy.facts = text_copy(table->facts);
    copy.version = text_copy(version);
    return copy;
}

static struct error *read_changed(const struct pg_source *source, struct pg_connection *connection,
                                  const struct relations *tables, const struct pg_catalog *earlier,
                                  struct pg_catalog *catalog) {
    PGresult *versions;
    struct pg_batch batch = {.connection = connection};
    pg_batch_add_tables(&batch, &versions, "versions", tables, source->publication);
    /* With nothing to compare, every table is read, and that need not wait for the versions. */
    if (earlier->count) {
        TRY(pg_batch_run(&batch));
        batch = (struct pg_batch){.connection = connection};
    }
    struct relations changed = {0};
    for (size_t i = 0; i < tables->count; i++) {
        const struct pg_table *was = pg_catalog_find(earlier, tables->items[i]->id);
        if (!was || !was->version || strcmp(was->version, pg_text(versions, (int)i, 0)) != 0)
            relations_add(&changed, tables->items[i]);
    }
    struct pg_catalog fresh = {0};
    struct error *error = read_facts(source, &batch, &changed, &fresh);
    catalog->tables = memory_alloc((tables->count + 1) * sizeof *catalog->tables);
    for (size_t i = 0; !error && i < tables->count; i++) {
        Oid oid = tables->items[i]->id;
        const struct pg_table *table =
            pg_catalog_find(pg_lists_oid(&changed, oid) ? &fresh : earlier, oid);
        catalog->tables[catalog->count++] = copy_table(table, pg_text(versions, (int)i, 0));
        relations_add(&catalog->relations, table->relation);
    }
    pg_catalog_free(&fresh);
    relations_free(&changed);
    PQclear(versions);
    return error;
}

struct error *pg_catalog_refresh(const struct pg_source *source, struct pg_connection *connection,
                                 const struct pg_catalog *earlier, struct pg_catalog *catalog) {
    struct relations tables = {0};
    PGresult *instant;
    struct pg_batch batch = begin_instant(connection, &instant);
    struct error *error = list_captured(source, &batch, &tables);
    if (!error)
        error = read_changed(source, connection, &tables, earlier, catalog);
    relations_free(&tables);
    return end_instant(connection, instant, catalog, error);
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

static void list_relations(struct pg_catalog *catalog) {
    relations_free(&catalog->relations);
    for (size_t i = 0; i < catalog->count; i++)
        relations_add(&catalog->relations, catalog->tables[i].relation);
}

void pg_catalog_remove(struct pg_catalog *catalog, Oid oid) {
    const struct pg_table *found = pg_catalog_find(catalog, oid);
    if (!found)
        return;
    size_t index = (size_t)(found - catalog->tables);
    pg_table_free(&catalog->tables[index]);
    memmove(catalog->tables + index, catalog->tables + index + 1,
            (--catalog->count - index) * sizeof *found);
    list_relations(catalog);
}

void pg_catalog_put(struct pg_catalog *catalog, struct pg_table *table) {
    pg_catalog_remove(catalog, table->oid);
    catalog->tables = memory_resize(catalog->tables, catalog->count + 1, sizeof *table);
    size_t index = catalog->count++;
    for (; index && catalog->tables[index - 1].oid > table->oid; index--)
        catalog->tables[index] = catalog->tables[index - 1];
    catalog->tables[index] = *table;
    *table = (struct pg_table){0};
    list_relations(catalog);
}

/* The text is "xmin:xmax:" and the xids in progress. Those have 64 bits, and the stream's have 32.
 */
bool pg_snapshot_shows(const char *snapshot, uint32_t xid) {
    char *at;
    uint32_t xmax = (uint32_t)strtoull(strchr(snapshot, ':') + 1, &at, 10);
    bool shows = (int32_t)(xid - xmax) < 0;
    while (shows && at[0] && at[1])
        shows = (uint32_t)strtoull(at + 1, &at, 10) != xid;
    return shows;
}

void pg_catalog_free(struct pg_catalog *catalog) {
    free(catalog->snapshot);
    for (size_t i = 0; i < catalog->count; i++)
        pg_table_free(&catalog->tables[i]);
    free(catalog->tables);
    relations_free(&catalog->relations);
    *catalog = (struct pg_catalog){0};
}
