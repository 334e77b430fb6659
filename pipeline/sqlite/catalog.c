#include "pipeline/sqlite/catalog.h"

/* The values of table_xinfo's `hidden`. */
enum { HIDDEN_VIRTUAL = 2, HIDDEN_STORED = 3 };

struct loading {
    sqlite3 *handle;
    const cJSON *selection;
    const struct catalog *previous;
    struct catalog loaded;
};

bool catalog_is_internal(const char *name) {
    return text_has_prefix(name, IGNORED_PREFIX "moontail_") ||
           sqlite3_strnicmp(name, "moontail_", 9) == 0 || sqlite3_strnicmp(name, "sqlite_", 7) == 0;
}

static const char *bare_name(const char *name) {
    return sqlite3_strnicmp(name, "main.", 5) == 0 ? name + 5 : name;
}

static bool is_wildcard(const char *setting) {
    return sqlite3_stricmp(setting, "main.*") == 0;
}

static bool means(const char *setting, const char *table) {
    return is_wildcard(setting) || sqlite3_stricmp(setting, table) == 0 ||
           sqlite3_stricmp(bare_name(setting), table) == 0;
}

bool catalog_selects(const cJSON *selection, const char *table) {
    CONFIG_EACH (item, selection) {
        if (means(item->valuestring, table))
            return true;
    }
    return !selection;
}

static bool has_real_affinity(const char *type) {
    static const char *const stronger[] = {"INT", "CHAR", "CLOB", "TEXT", "BLOB"};
    for (size_t i = 0; i < COUNT_OF(stronger); i++) {
        if (strcasestr(type, stronger[i]))
            return false;
    }
    return strcasestr(type, "REAL") || strcasestr(type, "FLOA") || strcasestr(type, "DOUB");
}

static struct error *add_column(sqlite3_stmt *row, void *data) {
    struct table *table = data;
    struct column *column =
        relation_add_column(table->relation, store_text(row, 1), store_text(row, 2));
    column->neutral = column_type_of_sqlite(column->type);
    column->not_null = sqlite3_column_int(row, 3);
    column->key = sqlite3_column_int(row, 5);
    column->identity = true;

    size_t count = table->relation->column_count;
    int hidden = sqlite3_column_int(row, 6);
    table->has_virtual |= hidden == HIDDEN_VIRTUAL;
    table->fields = memory_resize(table->fields, count, sizeof *table->fields);
    table->fields[count - 1] = (struct field){
        .is_real = has_real_affinity(column->type),
        .is_generated = hidden == HIDDEN_VIRTUAL || hidden == HIDDEN_STORED,
        .is_virtual = hidden == HIDDEN_VIRTUAL,
        .default_sql = text_copy(store_text(row, 4)),
    };
    return NULL;
}

const char *catalog_rowid_name(const struct relation *relation) {
    static const char *const names[] = {"rowid", "_rowid_", "oid"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        bool hidden = false;
        for (size_t c = 0; c < relation->column_count; c++)
            hidden |= sqlite3_stricmp(relation->columns[c].name, names[i]) == 0;
        if (!hidden)
            return names[i];
    }
    return NULL;
}

static struct error *describe(struct table *table, sqlite3 *handle) {
    const char *name = table->relation->table;
    TRY(query_each(handle, add_column, table, "PRAGMA main.table_xinfo(%Q)", name));
    table->rowid = table->without_rowid ? NULL : catalog_rowid_name(table->relation);
    if (table->rowid && relation_key(table->relation, 1))
        TRY(query_exists(
            handle, &table->key_is_rowid,
            "SELECT 1 WHERE 'pk' NOT IN (SELECT origin FROM pragma_index_list(%Q, 'main'))", name));
    return query_exists(handle, &table->had_rows, "SELECT 1 FROM main.\"%w\" NOT INDEXED LIMIT 1",
                        name);
}

static void table_free(struct table *table) {
    for (size_t i = 0; i < table->relation->column_count; i++)
        free(table->fields[i].default_sql);
    sqlite3_finalize(table->lookup);
    relation_release(table->relation);
    free(table->fields);
    free(table->sql);
    free(table);
}

static struct error *add_table(sqlite3_stmt *row, void *data) {
    struct loading *loading = data;
    const char *name = store_text(row, 0);
    const char *sql = store_text(row, 1);
    if (catalog_is_internal(name) || !catalog_selects(loading->selection, name))
        return NULL;
    struct table *table = catalog_find(loading->previous, name);
    bool is_new = !table || strcmp(table->sql, sql) != 0;
    if (is_new) {
        table = memory_alloc(sizeof *table);
        table->relation = relation_create("main", name);
        table->sql = text_copy(sql);
        table->without_rowid = sqlite3_column_int(row, 2);
    }
    struct catalog *loaded = &loading->loaded;
    loaded->tables = memory_resize(loaded->tables, loaded->count + 1, sizeof *loaded->tables);
    loaded->tables[loaded->count++] = table;
    return is_new ? error_wrap(describe(table, loading->handle), "table %s", name) : NULL;
}

static int compare_tables(const void *a, const void *b) {
    return strcmp((*(struct table *const *)a)->relation->table,
                  (*(struct table *const *)b)->relation->table);
}

/* Frees a catalog, but for the tables that it shares with `kept`. */
static void free_unshared(struct catalog *catalog, const struct catalog *kept) {
    for (size_t i = 0; i < catalog->count; i++) {
        struct table *table = catalog->tables[i];
        if (catalog_find(kept, table->relation->table) != table)
            table_free(table);
    }
    free(catalog->tables);
}

struct error *catalog_load(struct catalog *catalog, sqlite3 *handle, const cJSON *selection) {
    struct loading loading = {.handle = handle, .selection = selection, .previous = catalog};
    struct error *error = query_each(
        handle, add_table, &loading,
        "WITH list AS MATERIALIZED (SELECT name, wr FROM pragma_table_list"
        "                           WHERE schema = 'main' AND type = 'table')"
        "SELECT name, sql, wr FROM main.sqlite_schema JOIN list USING (name) WHERE type = 'table'");
    if (error) {
        free_unshared(&loading.loaded, catalog);
        return error;
    }
    if (loading.loaded.count)
        qsort(loading.loaded.tables, loading.loaded.count, sizeof(struct table *), compare_tables);
    free_unshared(catalog, &loading.loaded);
    *catalog = loading.loaded;
    return NULL;
}

static int compare_name(const void *name, const void *table) {
    return strcmp(name, (*(struct table *const *)table)->relation->table);
}

struct table *catalog_find(const struct catalog *catalog, const char *name) {
    if (catalog->count == 0)
        return NULL;
    struct table **found =
        bsearch(name, catalog->tables, catalog->count, sizeof *catalog->tables, compare_name);
    return found ? *found : NULL;
}

struct relations catalog_relations(const struct catalog *catalog) {
    struct relations relations = {0};
    for (size_t i = 0; i < catalog->count; i++)
        relations_add(&relations, catalog->tables[i]->relation);
    return relations;
}

void catalog_free(struct catalog *catalog) {
    free_unshared(catalog, &(struct catalog){0});
    *catalog = (struct catalog){0};
}

struct error *catalog_refuse(const char *table, const char *reason, ...) {
    va_list arguments;
    va_start(arguments, reason);
    char *text = sqlite3_vmprintf(reason, arguments);
    va_end(arguments);
    struct error *error = error_new(
        ERROR_INVALID, "cannot capture the table %s: %s; set `tables` to a list without it", table,
        text);
    sqlite3_free(text);
    return error_with_code(error, "TABLE_REFUSED");
}

static struct error *refuse_other(sqlite3_stmt *row, void *data) {
    (void)data;
    return catalog_refuse(store_text(row, 0), "%s", store_text(row, 1));
}

struct error *catalog_check_selection(const struct catalog *catalog, sqlite3 *handle,
                                      const cJSON *selection, struct buffer *missing) {
    CONFIG_EACH (item, selection) {
        bool found = is_wildcard(item->valuestring);
        for (size_t i = 0; i < catalog->count && !found; i++)
            found = means(item->valuestring, catalog->tables[i]->relation->table);
        if (found)
            continue;
        TRY(query_each(handle, refuse_other, NULL,
                       "SELECT name, CASE type WHEN 'view' THEN 'it is a view'"
                       "  WHEN 'virtual' THEN 'it is a virtual table'"
                       "  ELSE 'it is internal to SQLite or to a virtual table' END "
                       "FROM pragma_table_list(%Q) WHERE schema = 'main'",
                       bare_name(item->valuestring)));
        buffer_printf(missing, "%s%s", missing->size ? ", " : "", item->valuestring);
    }
    return NULL;
}
