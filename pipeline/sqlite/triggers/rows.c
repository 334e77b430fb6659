#include "pipeline/sqlite/triggers/rows.h"

/* A subquery may have 2,000 columns, and the application needs room to add some. */
enum { MOST_SELECTED_COLUMNS = 1800 };

bool rows_renames(const char *column) {
    return !sqlite3_stricmp(column, "true") || !sqlite3_stricmp(column, "false");
}

static bool takes_stand_ins(const struct relation *relation) {
    size_t selected = 0;
    for (size_t i = 0; i < relation->column_count; i++)
        selected += relation->columns[i].key ? 3 : 2;
    return selected <= MOST_SELECTED_COLUMNS;
}

void rows_put_column(sqlite3_str *out, const struct table *table, size_t index) {
    const char *name = table->relation->columns[index].name;
    bool is_renamed = rows_renames(name) && takes_stand_ins(table->relation);
    sqlite3_str_appendf(out, ROW_ALIAS ".\"%s%w\"", is_renamed ? "moontail_" : "", name);
}

void rows_put_source(sqlite3_str *out, const struct table *table) {
    const struct relation *relation = table->relation;
    if (!takes_stand_ins(relation)) {
        sqlite3_str_appendf(out, "\"%w\" AS " ROW_ALIAS, relation->table);
        return;
    }
    sqlite3_str_appendall(out, "(SELECT ");
    if (table->rowid)
        sqlite3_str_appendf(out, "%s AS %s, ", table->rowid, table->rowid);
    const struct column *key;
    for (unsigned key_ordinal = 1; (key = relation_key(relation, key_ordinal)); key_ordinal++)
        sqlite3_str_appendf(out, "\"%w\" AS \"%w\", ", key->name, key->name);
    /* A column called true or false is named without quotes. If it is dropped, the word becomes a
     * constant, and the trigger still compiles. */
    for (size_t i = 0; i < relation->column_count; i++)
        if (rows_renames(relation->columns[i].name))
            sqlite3_str_appendf(out, "%s AS moontail_%s, ", relation->columns[i].name,
                                relation->columns[i].name);
    sqlite3_str_appendall(out, "*");
    for (size_t i = 0; i < relation->column_count; i++)
        sqlite3_str_appendf(out, ", " COLUMN_GONE " AS \"%w\"", relation->columns[i].name);
    sqlite3_str_appendf(out, " FROM \"%w\") AS " ROW_ALIAS, relation->table);
}

/* The inner SELECT looks for the name in the trigger's row first, and in the outer FROM only if
 * that has no such column. */
void rows_put_trigger_value(sqlite3_str *out, const struct table *table, const char *row,
                            size_t index) {
    const struct column *column = &table->relation->columns[index];
    if (column->key || rows_renames(column->name) || !takes_stand_ins(table->relation))
        sqlite3_str_appendf(out, "%s.\"%w\"", row, column->name);
    else
        sqlite3_str_appendf(out, "(SELECT (SELECT %s.\"%w\") FROM (SELECT NULL AS \"%w\") AS %s)",
                            row, column->name, column->name, row);
}

void rows_put_new_value(sqlite3_str *out, const struct table *table, size_t index) {
    const char *fallback = table->fields[index].default_sql;
    bool falls_back = table->relation->columns[index].not_null && fallback;
    sqlite3_str_appendall(out, falls_back ? "coalesce(" : "");
    rows_put_trigger_value(out, table, "NEW", index);
    if (falls_back)
        sqlite3_str_appendf(out, ", (%s\n))", fallback);
}
