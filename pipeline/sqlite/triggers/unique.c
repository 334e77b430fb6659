#include "pipeline/sqlite/triggers/unique.h"

#include <sys/param.h>

#include "pipeline/sqlite/triggers/schema_sql.h"

struct loading {
    struct uniques *uniques;
    sqlite3 *handle;
    const struct table *table;

    /* The index at hand. */
    char *sql;
    bool is_key;
    struct slice predicate;
    sqlite3_str *condition;
};

static void mark_column(const struct loading *loading, size_t index, enum uniqueness uniqueness) {
    enum uniqueness *marked = &loading->uniques->columns[index];
    *marked = MAX(*marked, uniqueness);
}

static struct error *mark_mentioned(const struct loading *loading, struct slice expression) {
    const struct relation *relation = loading->table->relation;
    for (size_t i = 0; i < relation->column_count; i++) {
        const char *name = relation->columns[i].name;
        if (!sql_mentions(expression, name))
            continue;
        if (rows_renames(name))
            return catalog_refuse(relation->table,
                                  "an expression of a unique index uses the column named %s", name);
        mark_column(loading, i, UNIQUE_COMPOUND);
    }
    return NULL;
}

/* Writes an index's expression as it evaluates for NEW. A partial index's predicate is applied
 * first, because the expression may raise an error on a row that the index leaves out. */
static void put_new_expression(const struct loading *loading, struct slice term) {
    const struct relation *relation = loading->table->relation;
    sqlite3_str *out = loading->condition;
    sqlite3_str_appendf(out, "(SELECT %.*s FROM (SELECT 0", (int)term.size, term.data);
    for (size_t i = 0; i < relation->column_count; i++) {
        const char *name = relation->columns[i].name;
        if (!sql_mentions(term, name) && !sql_mentions(loading->predicate, name))
            continue;
        sqlite3_str_appendall(out, ", ");
        rows_put_trigger_value(out, loading->table, "NEW", i);
        sqlite3_str_appendf(out, " AS \"%w\"", name);
    }
    sqlite3_str_appendall(out, ")");
    if (loading->predicate.size)
        sqlite3_str_appendf(out, " WHERE %.*s", (int)loading->predicate.size,
                            loading->predicate.data);
    sqlite3_str_appendall(out, ")");
}

static struct error *add_term(sqlite3_stmt *row, void *data) {
    struct loading *loading = data;
    int ordinal = sqlite3_column_int(row, 0);
    int column = sqlite3_column_int(row, 1);
    const char *collation = store_text(row, 2);
    sqlite3_str *out = loading->condition;
    sqlite3_str_appendall(out, ordinal ? " AND " : "");
    if (column < 0) {
        struct slice term = index_sql_term(loading->sql, ordinal);
        sqlite3_str_appendf(out, "(%.*s) COLLATE \"%w\" = ", (int)term.size, term.data, collation);
        put_new_expression(loading, term);
        return mark_mentioned(loading, term);
    }
    rows_put_column(out, loading->table, column);
    sqlite3_str_appendf(out, " COLLATE \"%w\" = ", collation);
    rows_put_new_value(out, loading->table, column);
    bool is_alone = sqlite3_column_int(row, 3) == 1 && !loading->predicate.size &&
                    !loading->table->fields[column].is_generated;
    mark_column(loading, column, is_alone ? UNIQUE_ALONE : UNIQUE_COMPOUND);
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
    sqlite3_str *rows = sqlite3_str_new(NULL);
    rows_put_source(rows, loading->table);
    struct error *error = query_prepare(
        loading->handle, &statement, "SELECT EXISTS (SELECT 1 FROM %z WHERE %s) FROM \"%w\" AS NEW",
        sqlite3_str_finish(rows), sqlite3_str_value(loading->condition), table);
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
    struct error *error = query_each(loading->handle, add_term, loading,
                                     "SELECT seqno, cid, coll, count(*) OVER () "
                                     "FROM pragma_index_xinfo(%Q, 'main') WHERE key",
                                     name);
    if (loading->predicate.size)
        sqlite3_str_appendf(loading->condition, " AND (%.*s)", (int)loading->predicate.size,
                            loading->predicate.data);
    if (!error)
        error = mark_mentioned(loading, loading->predicate);
    loading->uniques->hash += *loading->sql ? slice_hash(slice_of(loading->sql)) : 0;
    if (!error)
        error = validate(loading, name);
    add_collision(loading->uniques, sqlite3_str_finish(loading->condition));
    free(loading->sql);
    return error;
}

struct error *uniques_load(struct uniques *uniques, sqlite3 *handle, const struct table *table) {
    const struct relation *relation = table->relation;
    const char *name = relation->table;
    uniques->columns = memory_alloc(relation->column_count * sizeof *uniques->columns);
    for (size_t i = 0; i < relation->column_count; i++)
        uniques->columns[i] = relation->columns[i].key ? UNIQUE_ALONE : NOT_UNIQUE;
    if (table->rowid)
        add_collision(uniques,
                      sqlite3_mprintf(ROW_ALIAS ".%s = NEW.%s", table->rowid, table->rowid));
    else if (!table->without_rowid)
        return catalog_refuse(name, "columns hide every name of its rowid");
    struct loading loading = {.uniques = uniques, .handle = handle, .table = table};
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
    free(uniques->columns);
    free(uniques->key);
}
