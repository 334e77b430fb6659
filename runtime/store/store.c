#include "runtime/store/store.h"

#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/bytes.h"
#include "runtime/store/disk.h"

enum { BUSY_TIMEOUT_MS = 30000 };

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct store {
    char *path;
    sqlite3 *handle;
    struct prepared *prepared;
    size_t prepared_count;
};

struct error store_enough;

struct error *store_damaged(const struct store *store, const char *cause) {
    struct error *error =
        error_new(ERROR_INTERNAL,
                  "%s is damaged (%s) and was left as it is; restore the state directory from a "
                  "backup, or move the file away to start without it",
                  store->path, cause);
    return error_with_code(error, "DAMAGED");
}

static struct error *last_error(const struct store *store) {
    const char *message = sqlite3_errmsg(store->handle);
    switch (sqlite3_errcode(store->handle)) {
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return store_damaged(store, message);
    case SQLITE_CONSTRAINT:
        return error_new(ERROR_CONFLICT, "%s: %s", store->path, message);
    case SQLITE_ERROR:
        return error_new(ERROR_INTERNAL, "%s: %s", store->path, message);
    default:
        return error_new(ERROR_UNAVAILABLE, "%s: %s", store->path, message);
    }
}

struct error *store_script(struct store *store, const char *sql) {
    return sqlite3_exec(store->handle, sql, NULL, NULL, NULL) ? last_error(store) : NULL;
}

/* Stores keep what this returns, so neither the encoding nor the hash may ever change. */
static void checksum(sqlite3_context *context, int count, sqlite3_value **values) {
    struct buffer encoded = {0};
    for (int i = 0; i < count; i++) {
        int type = sqlite3_value_type(values[i]);
        buffer_put_byte(&encoded, type);
        if (type == SQLITE_INTEGER) {
            bytes_put_signed(&encoded, sqlite3_value_int64(values[i]));
        } else if (type == SQLITE_FLOAT) {
            double real = sqlite3_value_double(values[i]);
            uint64_t bits;
            memcpy(&bits, &real, sizeof bits);
            bytes_put_fixed(&encoded, bits, sizeof bits);
        } else if (type != SQLITE_NULL) {
            const char *data = sqlite3_value_blob(values[i]);
            bytes_put_sized(&encoded, (struct slice){data, (size_t)sqlite3_value_bytes(values[i])});
        }
    }
    sqlite3_result_int64(context, (int64_t)slice_hash(buffer_slice(&encoded)));
    buffer_free(&encoded);
}

static struct error *connect_store(struct store *store) {
    /* Only a new file is opened here: closing a descriptor drops the process's locks on it. */
    int created = open(store->path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    if (created >= 0)
        close(created);
    disk_relieve(store->path);
    if (sqlite3_open_v2(store->path, &store->handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL))
        return last_error(store);
    if (sqlite3_create_function(store->handle, "checksum", -1,
                                SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS, NULL,
                                checksum, NULL, NULL))
        return last_error(store);
    sqlite3_busy_timeout(store->handle, BUSY_TIMEOUT_MS);
    return store_script(store, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                               "PRAGMA cache_size = -512; PRAGMA journal_size_limit = 8388608;"
                               "PRAGMA secure_delete = OFF; PRAGMA foreign_keys = ON;"
                               "PRAGMA cell_size_check = ON");
}

struct error *store_open(const char *path, struct store **store) {
    *store = memory_alloc(sizeof **store);
    (*store)->path = text_copy(path);
    struct error *error = connect_store(*store);
    if (error) {
        store_close(*store);
        *store = NULL;
    }
    return error;
}

void store_close(struct store *store) {
    if (!store)
        return;
    for (size_t i = 0; i < store->prepared_count; i++)
        sqlite3_finalize(store->prepared[i].statement);
    sqlite3_close(store->handle);
    free(store->prepared);
    free(store->path);
    free(store);
}

sqlite3 *store_handle(struct store *store) {
    return store->handle;
}

static sqlite3_stmt *prepare(struct store *store, const char *sql) {
    for (size_t i = 0; i < store->prepared_count; i++)
        if (store->prepared[i].sql == sql)
            return store->prepared[i].statement;
    sqlite3_stmt *statement;
    if (sqlite3_prepare_v3(store->handle, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, NULL))
        return NULL;
    store->prepared =
        memory_resize(store->prepared, store->prepared_count + 1, sizeof *store->prepared);
    store->prepared[store->prepared_count++] = (struct prepared){sql, statement};
    return statement;
}

static int bind_all(sqlite3_stmt *statement, const char *types, va_list values) {
    int status = SQLITE_OK;
    for (int i = 1; types && types[i - 1] && status == SQLITE_OK; i++) {
        if (types[i - 1] == 'i') {
            status = sqlite3_bind_int64(statement, i, va_arg(values, int64_t));
        } else if (types[i - 1] == 't') {
            status = sqlite3_bind_text(statement, i, va_arg(values, const char *), -1, NULL);
        } else {
            struct slice bytes = va_arg(values, struct slice);
            status =
                sqlite3_bind_blob64(statement, i, bytes.size ? bytes.data : "", bytes.size, NULL);
        }
    }
    return status;
}

static struct error *execute(struct store *store, store_row_fn *row, void *data, const char *sql,
                             const char *types, va_list values) {
    sqlite3_stmt *statement = prepare(store, sql);
    if (!statement)
        return last_error(store);
    struct error *error = NULL;
    int status = bind_all(statement, types, values);
    if (status == SQLITE_OK)
        while (!error && (status = sqlite3_step(statement)) == SQLITE_ROW)
            error = row ? row(statement, data) : NULL;
    if (!error && status != SQLITE_DONE)
        error = last_error(store);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return error == &store_enough ? NULL : error;
}

struct error *store_run(struct store *store, const char *sql, const char *types, ...) {
    va_list values;
    va_start(values, types);
    struct error *error = execute(store, NULL, NULL, sql, types, values);
    va_end(values);
    return error;
}

struct error *store_each(struct store *store, store_row_fn *row, void *data, const char *sql,
                         const char *types, ...) {
    va_list values;
    va_start(values, types);
    struct error *error = execute(store, row, data, sql, types, values);
    va_end(values);
    return error;
}

struct error *store_read_integers(sqlite3_stmt *row, void *data) {
    int64_t *integers = data;
    for (int i = 0; i < sqlite3_column_count(row); i++)
        integers[i] = sqlite3_column_int64(row, i);
    return NULL;
}

static struct error *judge_pages(sqlite3_stmt *row, void *store) {
    bool is_sound = slice_equal(store_bytes(row, 0), slice_of("ok"));
    return is_sound ? NULL : store_damaged(store, "its pages fail SQLite's integrity check");
}

struct error *store_verify(struct store *store) {
    return store_each(store, judge_pages, store, "PRAGMA integrity_check(1)", "");
}

struct error *store_transact(struct store *store, struct error *(*body)(struct store *, void *),
                             void *data) {
    /* After a checkpoint the log is written from its start again, in room that it already has. */
    if (disk_relieve(store->path))
        sqlite3_wal_checkpoint(store->handle, NULL);
    TRY(store_run(store, "BEGIN IMMEDIATE", ""));
    struct error *error = body(store, data);
    if (!error)
        error = store_run(store, "COMMIT", "");
    if (!sqlite3_get_autocommit(store->handle))
        error_free(store_run(store, "ROLLBACK", ""));
    return error;
}
