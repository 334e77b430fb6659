/* The back end that keeps a store in a SQLite file. */
#include <fcntl.h>
#include <unistd.h>

#include "runtime/base/bytes.h"
#include "runtime/store/backend.h"
#include "runtime/store/disk.h"

enum { BUSY_TIMEOUT_MS = 30000 };

struct prepared {
    const char *sql;
    sqlite3_stmt *statement;
};

struct file_store {
    struct store base; /* its name is the path */
    sqlite3 *handle;
    struct prepared *prepared;
    size_t prepared_count;
};

static struct file_store *file_of(const struct store *store) {
    return CONTAINER_OF(store, struct file_store, base);
}

static struct error *last_error(const struct file_store *store) {
    const char *path = store->base.name, *message = sqlite3_errmsg(store->handle);
    switch (sqlite3_errcode(store->handle)) {
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return store_damaged(&store->base, message);
    case SQLITE_CONSTRAINT:
        return error_new(ERROR_CONFLICT, "%s: %s", path, message);
    case SQLITE_ERROR:
        return error_new(ERROR_INTERNAL, "%s: %s", path, message);
    default:
        return error_new(ERROR_UNAVAILABLE, "%s: %s", path, message);
    }
}

static struct error *run_script(struct store *base, const char *sql) {
    const struct file_store *store = file_of(base);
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

static struct error *connect_store(struct file_store *store) {
    /* Only a new file is opened here: closing a descriptor drops the process's locks on it. */
    int created = open(store->base.name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    if (created >= 0)
        close(created);
    disk_release_spare(store->base.name);
    if (sqlite3_open_v2(store->base.name, &store->handle,
                        SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL))
        return last_error(store);
    if (sqlite3_create_function(store->handle, "checksum", -1,
                                SQLITE_UTF8 | SQLITE_DETERMINISTIC | SQLITE_INNOCUOUS, NULL,
                                checksum, NULL, NULL))
        return last_error(store);
    sqlite3_busy_timeout(store->handle, BUSY_TIMEOUT_MS);
    return run_script(&store->base, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                                    "PRAGMA cache_size = -512; PRAGMA journal_size_limit = 8388608;"
                                    "PRAGMA secure_delete = OFF; PRAGMA foreign_keys = ON;"
                                    "PRAGMA cell_size_check = ON");
}

static void close_file(struct store *base) {
    struct file_store *store = file_of(base);
    for (size_t i = 0; i < store->prepared_count; i++)
        sqlite3_finalize(store->prepared[i].statement);
    sqlite3_close(store->handle);
    free(store->prepared);
}

static sqlite3_stmt *prepare(struct file_store *store, const char *sql) {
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

static int bind(sqlite3_stmt *statement, int index, const struct store_value *value) {
    const char *data = value->bytes.size ? value->bytes.data : "";
    switch (store_is_null(value) ? STORE_NULL : value->type) {
    case STORE_INTEGER:
        return sqlite3_bind_int64(statement, index, value->integer);
    case STORE_TEXT:
        return sqlite3_bind_text64(statement, index, data, value->bytes.size, NULL, SQLITE_UTF8);
    case STORE_BLOB:
        return sqlite3_bind_blob64(statement, index, data, value->bytes.size, NULL);
    default:
        return SQLITE_OK;
    }
}

/* Damage can give a column any type, so every value but NULL can be read as text. */
static struct store_value read_value(sqlite3_stmt *statement, int column) {
    int type = sqlite3_column_type(statement, column);
    switch (type) {
    case SQLITE_NULL:
        return (struct store_value){.type = STORE_NULL};
    case SQLITE_BLOB:
    case SQLITE_TEXT: {
        const char *text = (const char *)sqlite3_column_text(statement, column);
        struct slice bytes = {text, (size_t)sqlite3_column_bytes(statement, column)};
        return (struct store_value){type == SQLITE_BLOB ? STORE_BLOB : STORE_TEXT, 0, bytes};
    }
    default:
        return store_integer(sqlite3_column_int64(statement, column));
    }
}

static struct error *visit(sqlite3_stmt *statement, row_fn *each, void *data) {
    struct store_row row;
    row.count = sqlite3_column_count(statement);
    for (int i = 0; i < row.count; i++)
        row.values[i] = read_value(statement, i);
    return each(&row, data);
}

static struct error *execute(struct store *base, row_fn *each, void *data, const char *sql,
                             const struct store_row *parameters) {
    struct file_store *store = file_of(base);
    sqlite3_stmt *statement = prepare(store, sql);
    if (!statement)
        return last_error(store);
    struct error *error = NULL;
    int status = SQLITE_OK;
    for (int i = 0; i < parameters->count && status == SQLITE_OK; i++)
        status = bind(statement, i + 1, &parameters->values[i]);
    if (status == SQLITE_OK)
        while (!error && (status = sqlite3_step(statement)) == SQLITE_ROW)
            error = each ? visit(statement, each, data) : NULL;
    if (!error && status != SQLITE_DONE)
        error = last_error(store);
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
    return error;
}

struct error *store_read_integers(sqlite3_stmt *row, void *data) {
    int64_t *integers = data;
    for (int i = 0; i < sqlite3_column_count(row); i++)
        integers[i] = sqlite3_column_int64(row, i);
    return NULL;
}

static struct error *begin(struct store *store) {
    /* The disk is full. After a checkpoint SQLite writes its WAL from the start again, so the
     * transaction can use room that the file already has. */
    if (disk_release_spare(store->name))
        sqlite3_wal_checkpoint(file_of(store)->handle, NULL);
    return store_run(store, "BEGIN IMMEDIATE", "");
}

static struct error *commit(struct store *store) {
    return store_run(store, "COMMIT", "");
}

static bool in_transaction(const struct store *store) {
    return !sqlite3_get_autocommit(file_of(store)->handle);
}

static void end(struct store *store) {
    if (in_transaction(store))
        error_free(store_run(store, "ROLLBACK", ""));
}

static const struct store_backend backend = {
    .damage_advice =
        "restore the state directory from a backup, or move the file away to start without it",
    .execute = execute,
    .script = run_script,
    .begin = begin,
    .commit = commit,
    .end = end,
    .in_transaction = in_transaction,
    .close = close_file,
};

struct error *store_open(const char *path, struct store **store) {
    struct file_store *file = memory_alloc(sizeof *file);
    file->base = (struct store){&backend, text_copy(path)};
    struct error *error = connect_store(file);
    if (error)
        store_close(&file->base);
    *store = error ? NULL : &file->base;
    return error;
}

void store_erase(const char *path) {
    static const char *const suffixes[] = {"-wal", "-shm", ""};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
        char *file = text_format("%s%s", path, suffixes[i]);
        unlink(file);
        free(file);
    }
}
