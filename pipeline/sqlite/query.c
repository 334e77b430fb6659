#include "pipeline/sqlite/query.h"

#include "runtime/entry/config.h"

static struct error *prepare(sqlite3 *handle, sqlite3_stmt **statement, const char *format,
                             va_list arguments) {
    char *sql = sqlite3_vmprintf(format, arguments);
    struct error *error = sqlite_prepare(handle, sql, statement);
    sqlite3_free(sql);
    return error;
}

static struct error *each(sqlite3 *handle, store_row_fn *row, void *data, const char *format,
                          va_list arguments) {
    sqlite3_stmt *statement;
    TRY(prepare(handle, &statement, format, arguments));
    struct error *error = NULL;
    int result = SQLITE_OK;
    while (!error && (result = sqlite3_step(statement)) == SQLITE_ROW)
        error = row ? row(statement, data) : NULL;
    if (!error)
        error = sqlite_check(handle, result);
    sqlite3_finalize(statement);
    return error;
}

struct error *query_prepare(sqlite3 *handle, sqlite3_stmt **statement, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    struct error *error = prepare(handle, statement, format, arguments);
    va_end(arguments);
    return error;
}

struct error *query_run(sqlite3 *handle, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    struct error *error = each(handle, NULL, NULL, format, arguments);
    va_end(arguments);
    return error;
}

struct error *query_each(sqlite3 *handle, store_row_fn *row, void *data, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    struct error *error = each(handle, row, data, format, arguments);
    va_end(arguments);
    return error;
}

struct error *query_add_text(sqlite3_stmt *row, void *list) {
    cJSON_AddItemToArray(list, cJSON_CreateString(store_text(row, 0)));
    return NULL;
}

static struct error *note_row(sqlite3_stmt *row, void *exists) {
    (void)row;
    *(bool *)exists = true;
    return NULL;
}

struct error *query_exists(sqlite3 *handle, bool *exists, const char *format, ...) {
    *exists = false;
    va_list arguments;
    va_start(arguments, format);
    struct error *error = each(handle, note_row, exists, format, arguments);
    va_end(arguments);
    return error;
}

struct error *query_integer(sqlite3 *handle, int64_t *value, const char *format, ...) {
    *value = 0;
    va_list arguments;
    va_start(arguments, format);
    struct error *error = each(handle, store_read_integers, value, format, arguments);
    va_end(arguments);
    return error;
}

struct error *query_step(sqlite3_stmt *statement) {
    struct error *error = sqlite_check(sqlite3_db_handle(statement), sqlite3_step(statement));
    sqlite3_reset(statement);
    return error;
}

struct error *query_finish(sqlite3 *handle, struct error *error) {
    if (!error)
        error = sqlite_exec(handle, "COMMIT");
    if (!sqlite3_get_autocommit(handle))
        error_free(sqlite_exec(handle, "ROLLBACK"));
    return error;
}
