#include "pipeline/sqlite/hook/images.h"

#include <math.h>

typedef int value_fn(sqlite3 *handle, int column, sqlite3_value **value);

/* Whether the hook may give an old value of this table the wrong type. A WITHOUT ROWID table stores
 * its key first, but SQLite applies to each stored value the affinity of the column that is
 * declared at that index. A REAL column can thus turn another column's integer into a float. */
static bool misplaces_real(const struct table *table) {
    if (!table->without_rowid)
        return false;
    bool has_real = false;
    bool reordered = false;
    for (size_t i = 0; i < table->relation->column_count; i++) {
        unsigned key = table->relation->columns[i].key;
        has_real |= table->fields[i].is_real;
        reordered |= key && key != i + 1;
    }
    return has_real && reordered;
}

struct error *images_admit(sqlite3 *handle, const struct table *table) {
    (void)handle;
    const struct relation *relation = table->relation;
    if (!table->without_rowid)
        return table->rowid
                   ? NULL
                   : catalog_refuse(relation->table, "columns hide every name of its rowid");
    bool after_virtual = false;
    for (size_t i = 0; i < relation->column_count; i++) {
        if (after_virtual && relation->columns[i].key)
            return catalog_refuse(relation->table,
                                  "it is WITHOUT ROWID, and a VIRTUAL column comes "
                                  "before a key column");
        after_virtual |= table->fields[i].is_virtual;
    }
    return NULL;
}

/* Encodes the row that the hook gives. A row from before ADD COLUMN is stored without the new
 * columns, and the hook gives NULL for them instead of their defaults. So this sets
 * `*is_unreliable` if the row ends in NULLs, one of which is in a column with a default. */
static struct error *put_values(sqlite3 *handle, const struct table *table, value_fn *get,
                                struct buffer *row, bool *is_unreliable) {
    buffer_clear(row);
    for (size_t i = 0; i < table->relation->column_count; i++) {
        sqlite3_value *value;
        if (get(handle, (int)i, &value) != SQLITE_OK)
            return sqlite_error(handle);
        int type = SQLITE_FLOAT;
        if (table->fields[i].is_real && sqlite3_value_type(value) == SQLITE_INTEGER)
            value_put_float(row, sqlite3_value_double(value));
        else
            type = sqlite_put_value(row, value);
        *is_unreliable = type == SQLITE_NULL && (*is_unreliable || table->fields[i].default_sql);
    }
    return NULL;
}

static struct error *prepare_lookup(sqlite3 *handle, struct table *table) {
    TRY(images_admit(handle, table));
    struct buffer match = {0};
    if (table->rowid)
        buffer_printf(&match, "%s = ?", table->rowid);
    const struct column *column;
    for (unsigned key = 1; !table->rowid && (column = relation_key(table->relation, key)); key++) {
        buffer_put_text(&match, key > 1 ? " AND " : "");
        sqlite_put_identifier(&match, column->name);
        /* The primary key may use another collation than its column, so that two rows are equal by
         * the column's. The binary comparison picks the right one. */
        buffer_printf(&match, " = ?%u AND ", key);
        sqlite_put_identifier(&match, column->name);
        buffer_printf(&match, " = ?%u COLLATE BINARY", key);
    }
    struct error *error =
        query_prepare(handle, &table->lookup, "SELECT * FROM main.\"%w\" WHERE %s",
                      table->relation->table, buffer_text(&match));
    buffer_free(&match);
    return error;
}

/* Whether an integer key may have lost digits by being made a float. */
static bool is_rounded(const struct table *table, size_t column, sqlite3_value *value) {
    const double exact_limit = 0x1p53;
    unsigned index = table->relation->columns[column].key - 1;
    return table->fields[index].is_real && !table->fields[column].is_real &&
           sqlite3_value_type(value) == SQLITE_FLOAT &&
           fabs(sqlite3_value_double(value)) >= exact_limit;
}

static struct error *bind_key(sqlite3 *handle, struct table *table, value_fn *get, int64_t rowid) {
    if (!table->lookup)
        TRY(prepare_lookup(handle, table));
    if (table->rowid)
        return sqlite_check(handle, sqlite3_bind_int64(table->lookup, 1, rowid));
    for (size_t i = 0; i < table->relation->column_count; i++) {
        unsigned key = table->relation->columns[i].key;
        if (!key)
            continue;
        sqlite3_value *value;
        TRY(sqlite_check(handle, get(handle, (int)i, &value)));
        if (get == sqlite3_preupdate_old && is_rounded(table, i, value))
            return error_new(ERROR_INVALID,
                             "SQLite rounds keys of 2^53 and more when it reports a change to %s; "
                             "declare its key columns first, or use `capture: triggers`",
                             table->relation->table);
        TRY(sqlite_check(handle, sqlite3_bind_value(table->lookup, (int)key, value)));
    }
    return NULL;
}

struct error *image_read(struct table *table, struct buffer *row) {
    struct error *error = NULL;
    int result = sqlite3_step(table->lookup);
    buffer_clear(row);
    if (result == SQLITE_ROW)
        sqlite_put_row(row, table->lookup);
    else if (result == SQLITE_DONE)
        error = error_new(ERROR_INTERNAL, "a changed row of %s is missing", table->relation->table);
    else
        error = sqlite_error(sqlite3_db_handle(table->lookup));
    sqlite3_reset(table->lookup);
    return error;
}

struct error *image_old(sqlite3 *handle, struct table *table, int64_t rowid, struct buffer *row) {
    bool is_unreliable = table->has_virtual || misplaces_real(table);
    if (!is_unreliable)
        TRY(put_values(handle, table, sqlite3_preupdate_old, row, &is_unreliable));
    if (!is_unreliable)
        return NULL;
    TRY(bind_key(handle, table, sqlite3_preupdate_old, rowid));
    return image_read(table, row);
}

struct error *image_new(sqlite3 *handle, struct table *table, int64_t rowid, struct buffer *row,
                        bool *later) {
    *later = table->has_virtual;
    if (!*later)
        TRY(put_values(handle, table, sqlite3_preupdate_new, row, later));
    return *later ? bind_key(handle, table, sqlite3_preupdate_new, rowid) : NULL;
}
