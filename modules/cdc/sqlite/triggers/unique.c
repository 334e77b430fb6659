#include "modules/cdc/sqlite/triggers/unique.h"

#include "modules/cdc/sqlite/triggers/schema_sql.h"

struct loading {
    struct uniques *uniques;
    sqlite3 *handle;
    const struct table *table;
    const char *new_row;

    /* The index at hand. */
    char *sql;
    bool is_key;
    struct slice predicate;
    sqlite3_str *condition;
};

void uniques_put_new_value(sqlite3_str *out, const struct table *table, const char *new_row,
                           size_t index) {
    const struct column *column = &table->relation->columns[index];
    const char *fallback = table->fields[index].default_sql;
    if (column->not_null && fallback)
        sqlite3_str_appendf(out, "coalesce(%s.\"%w\", (%s\n))", new_row, column->name, fallback);
    else
        sqlite3_str_appendf(out, "%s.\"%w\"", new_row, column->name);
}

/* The predicate keeps the expression from a row that it would fail on and the index leaves out. */
static void put_new_expression(const struct loading *loading, struct slice term) {
    const struct relation *relation = loading->table->relation;
    sqlite3_str *out = loading->condition;
    sqlite3_str_appendf(out, "(SELECT %.*s FROM (SELECT ", (int)term.size, term.data);
    for (size_t i = 0; i < relation->column_count; i++) {
        const char *name = relation->columns[i].name;
        sqlite3_str_appendf(out, "%s%s.\"%w\" AS \"%w\"", i ? ", " : "", loading->new_row, name,
                            name);
    }
    sqlite3_str_appendall(out, ")");
    if (loading->predicate.size)
        sqlite3_str_appendf(out, " WHERE %.*s", (int)loading->predicate.size,
                            loading->predicate.data);
    sqlite3_str_appendall(out, ")");
}

static struct error *add_term(sqlite3_stmt *row, void *data) {
    struct loading *loading = data;
    int place = sqlite3_column_int(row, 0);
    int column = sqlite3_column_int(row, 1);
    const char *collation = store_text(row, 2);
    sqlite3_str *out = loading->condition;
    sqlite3_str_appendall(out, place ? " AND " : "");
    if (column < 0) {
        struct slice term = index_sql_term(loading->sql, place);
        sqlite3_str_appendf(out, "(%.*s) COLLATE \"%w\" = ", (int)term.size, term.data, collation);
        put_new_expression(loading, term);
        return NULL;
    }
    sqlite3_str_appendf(out, ROW_ALIAS ".\"%w\" COLLATE \"%w\" = ",
                        loading->table->relation->columns[column].name, collation);
    uniques_put_new_value(out, loading->table, loading->new_row, column);
    if (loading->is_key) {
        struct uniques *uniques = loading->uniques;
        uniques->key = memory_resize(uniques->key, uniques->key_count + 1, sizeof *uniques->key);
        uniques->key[uniques->key_count++] = (struct key_part){column, text_copy(collation)};
    }
    return NULL;
}

static void add_collision(struct uniques *uniques, char *condition) {
    uniques->collisions =
        memory_resize(uniques->collisions, uniques->count + 1, sizeof *uniques->collisions);
    uniques->collisions[uniques->count++] = condition;
}

/* SQLite compiles a trigger only when it is to fire, so a mistake would fail the user's write. */
static struct error *validate(const struct loading *loading, const char *index) {
    const char *table = loading->table->relation->table;
    sqlite3_stmt *statement = NULL;
    struct error *error =
        query_prepare(loading->handle, &statement,
                      "SELECT EXISTS (SELECT 1 FROM main.\"%w\" AS " ROW_ALIAS
                      " WHERE %s) FROM main.\"%w\" AS %s",
                      table, sqlite3_str_value(loading->condition), table, loading->new_row);
    sqlite3_finalize(statement);
    if (!error_has_code(error, "SQLITE_ERROR"))
        return error;
    struct error *refusal = catalog_refuse(
        table, "a trigger cannot tell which rows collide in its unique index %s (%s)", index,
        error->message);
    error_free(error);
    return refusal;
}

static struct error *add_index(sqlite3_stmt *row, void *data) {
    struct loading *loading = data;
    const char *name = store_text(row, 0);
    loading->sql =
        index_sql_requote(loading->handle, loading->table->relation->table, store_text(row, 1));
    loading->is_key = loading->table->without_rowid && sqlite3_column_int(row, 2);
    loading->predicate = index_sql_predicate(loading->sql);
    loading->condition = sqlite3_str_new(NULL);
    struct error *error =
        query_each(loading->handle, add_term, loading,
                   "SELECT seqno, cid, coll FROM pragma_index_xinfo(%Q, 'main') WHERE key", name);
    if (loading->predicate.size)
        sqlite3_str_appendf(loading->condition, " AND (%.*s)", (int)loading->predicate.size,
                            loading->predicate.data);
    if (!error)
        error = validate(loading, name);
    add_collision(loading->uniques, sqlite3_str_finish(loading->condition));
    free(loading->sql);
    return error;
}

struct error *uniques_load(struct uniques *uniques, sqlite3 *handle, const struct table *table,
                           const char *new_row) {
    const char *name = table->relation->table;
    if (table->rowid)
        add_collision(
            uniques, sqlite3_mprintf(ROW_ALIAS ".%s = %s.%s", table->rowid, new_row, table->rowid));
    else if (!table->without_rowid)
        return catalog_refuse(name, "columns hide every name of its rowid");
    struct loading loading = {
        .uniques = uniques, .handle = handle, .table = table, .new_row = new_row};
    return query_each(handle, add_index, &loading,
                      "SELECT list.name, CASE origin WHEN 'c' THEN"
                      "    (SELECT sql FROM main.sqlite_schema WHERE name = list.name"
                      "     AND type = 'index') ELSE '' END, origin = 'pk' "
                      "FROM pragma_index_list(%Q, 'main') AS list WHERE \"unique\" ORDER BY 1",
                      name);
}

void uniques_free(struct uniques *uniques) {
    for (size_t i = 0; i < uniques->count; i++)
        sqlite3_free(uniques->collisions[i]);
    for (size_t i = 0; i < uniques->key_count; i++)
        free(uniques->key[i].collation);
    free(uniques->collisions);
    free(uniques->key);
}
