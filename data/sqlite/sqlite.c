#include "data/sqlite/sqlite.h"

#include <endian.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "data/value/value_json.h"

enum { STEPS_BETWEEN_CHECKS = 4000, WRITER_VERSION_OFFSET = 96 };

struct result_code {
    const char *name;
    enum error_kind kind;
};

#define RESULT(code, kind) [code] = {#code, kind}
static const struct result_code result_codes[] = {
    RESULT(SQLITE_ERROR, ERROR_INVALID),
    RESULT(SQLITE_PERM, ERROR_PERMISSION_DENIED),
    RESULT(SQLITE_ABORT, ERROR_CANCELED),
    RESULT(SQLITE_BUSY, ERROR_UNAVAILABLE),
    RESULT(SQLITE_LOCKED, ERROR_CONFLICT),
    RESULT(SQLITE_NOMEM, ERROR_UNAVAILABLE),
    RESULT(SQLITE_READONLY, ERROR_PERMISSION_DENIED),
    RESULT(SQLITE_INTERRUPT, ERROR_CANCELED),
    RESULT(SQLITE_IOERR, ERROR_UNAVAILABLE),
    RESULT(SQLITE_CORRUPT, ERROR_INTERNAL),
    RESULT(SQLITE_FULL, ERROR_UNAVAILABLE),
    RESULT(SQLITE_CANTOPEN, ERROR_UNAVAILABLE),
    RESULT(SQLITE_PROTOCOL, ERROR_UNAVAILABLE),
    RESULT(SQLITE_SCHEMA, ERROR_CONFLICT),
    RESULT(SQLITE_TOOBIG, ERROR_INVALID),
    RESULT(SQLITE_CONSTRAINT, ERROR_CONFLICT),
    RESULT(SQLITE_MISMATCH, ERROR_INVALID),
    RESULT(SQLITE_AUTH, ERROR_PERMISSION_DENIED),
    RESULT(SQLITE_RANGE, ERROR_INVALID),
    RESULT(SQLITE_NOTADB, ERROR_INVALID),
};

/* The version of the SQLite that last changed the file's header, or 0. */
static int writer_version(sqlite3 *handle) {
    sqlite3_file *file = NULL;
    uint32_t version = 0;
    sqlite3_file_control(handle, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    if (file && file->pMethods)
        file->pMethods->xRead(file, &version, sizeof version, WRITER_VERSION_OFFSET);
    return (int)be32toh(version);
}

/* If a later SQLite has put newer syntax in the schema, this one calls the schema malformed. No
 * result code tells that apart from damage, or marks an unknown function in a generated column, so
 * this goes by the message. */
static struct error *describe(sqlite3 *handle, enum error_kind kind) {
    const char *message = sqlite3_errmsg(handle);
    if (!text_has_prefix(message, "malformed database schema") &&
        !text_has_prefix(message, "unknown function"))
        return error_new(kind, "%s", message);
    struct buffer text = {0};
    buffer_printf(&text, "%s; moontail has SQLite %s", message, sqlite3_libversion());
    int writer = writer_version(handle);
    if (writer > sqlite3_libversion_number())
        buffer_printf(&text, ", and the file was written by SQLite %d.%d.%d", writer / 1000000,
                      writer / 1000 % 1000, writer % 1000);
    struct error *error = error_new(kind,
                                    "%s; if the schema needs a newer one, put its libsqlite3.so.0 "
                                    "on moontail's LD_LIBRARY_PATH",
                                    buffer_text(&text));
    buffer_free(&text);
    return error;
}

struct error *sqlite_error(sqlite3 *handle) {
    int extended = sqlite3_extended_errcode(handle);
    size_t primary = extended & 0xff;
    struct result_code code = {"SQLITE_INTERNAL", ERROR_INTERNAL};
    if (primary < COUNT_OF(result_codes) && result_codes[primary].name)
        code = result_codes[primary];
    char number[16];
    snprintf(number, sizeof number, "%d", extended);
    struct error *error = describe(handle, code.kind);
    return error_with(error_with_code(error, code.name), "extended_code", number);
}

struct error *sqlite_check(sqlite3 *handle, int result) {
    bool succeeded = result == SQLITE_OK || result == SQLITE_ROW || result == SQLITE_DONE;
    return succeeded ? NULL : sqlite_error(handle);
}

struct error *sqlite_exec(sqlite3 *handle, const char *sql) {
    return sqlite_check(handle, sqlite3_exec(handle, sql, NULL, NULL, NULL));
}

struct error *sqlite_prepare(sqlite3 *handle, const char *sql, sqlite3_stmt **statement) {
    return sqlite_check(handle, sqlite3_prepare_v2(handle, sql, -1, statement, NULL));
}

static int is_interrupted(void *interrupt) {
    return interrupt_raised(interrupt);
}

/* Polls every millisecond: a longer pause would keep losing the lock to a busy writer. */
static int wait_for_lock(void *interrupt, int attempts) {
    if (attempts >= SQLITE_LOCK_WAIT_MS)
        return false;
    struct error *canceled = interrupt_wait(interrupt, -1, 0, 1, NULL);
    bool again = !canceled;
    error_free(canceled);
    return again;
}

void sqlite_set_interrupt(sqlite3 *handle, const struct interrupt *interrupt) {
    sqlite3_busy_handler(handle, wait_for_lock, (void *)interrupt);
    sqlite3_progress_handler(handle, STEPS_BETWEEN_CHECKS, is_interrupted, (void *)interrupt);
}

static struct error *configure(sqlite3 *handle, bool is_new) {
    sqlite_set_interrupt(handle, NULL);
    if (is_new)
        TRY(sqlite_exec(handle, "PRAGMA journal_mode = WAL"));
    return sqlite_exec(handle, "PRAGMA synchronous = FULL");
}

struct error *sqlite_open(const char *path, int access, sqlite3 **handle) {
    struct stat file;
    bool is_new = path && (access & SQLITE_OPEN_CREATE) && stat(path, &file) != 0;
    const char *name = path ? path : ":memory:";
    int result = sqlite3_open_v2(name, handle, access | SQLITE_OPEN_NOMUTEX, NULL);
    struct error *error = result == SQLITE_OK ? configure(*handle, is_new) : sqlite_error(*handle);
    if (error) {
        sqlite3_close_v2(*handle);
        *handle = NULL;
    }
    return error_wrap(error, "cannot open %s", name);
}

void sqlite_put_identifier(struct buffer *out, const char *name) {
    buffer_put_byte(out, '"');
    for (; *name; name++) {
        if (*name == '"')
            buffer_put_byte(out, '"');
        buffer_put_byte(out, *name);
    }
    buffer_put_byte(out, '"');
}

/* Text is read as a BLOB. Reading it as text would make SQLite copy it, to append a NUL. */
int sqlite_put_value(struct buffer *out, sqlite3_value *value) {
    int type = sqlite3_value_type(value);
    if (type == SQLITE_INTEGER) {
        value_put_integer(out, sqlite3_value_int64(value));
    } else if (type == SQLITE_FLOAT) {
        value_put_float(out, sqlite3_value_double(value));
    } else if (type == SQLITE_NULL) {
        value_put_tag(out, VALUE_NULL);
    } else {
        bool converts = type == SQLITE_TEXT && sqlite3_value_encoding(value) != SQLITE_UTF8;
        const void *data = converts ? sqlite3_value_text(value) : sqlite3_value_blob(value);
        struct slice bytes = {data, (size_t)sqlite3_value_bytes(value)};
        value_put_bytes(out, type == SQLITE_TEXT ? VALUE_TEXT : VALUE_BYTES, bytes);
    }
    return type;
}

void sqlite_put_row(struct buffer *out, sqlite3_stmt *statement) {
    int count = sqlite3_data_count(statement);
    for (int i = 0; i < count; i++)
        sqlite_put_value(out, sqlite3_column_value(statement, i));
}

static int bind_array(sqlite3_stmt *statement, int index, struct value array) {
    struct buffer text = {0};
    value_write_json(&(struct json_writer){.out = &text}, array);
    return sqlite3_bind_text64(statement, index, text.data, text.size, free, SQLITE_UTF8);
}

/* SQLite takes a NULL pointer for NULL, whatever the size. */
static const char *data_of(struct slice bytes) {
    return bytes.size ? bytes.data : "";
}

int sqlite_bind_value(sqlite3_stmt *statement, int index, struct value value) {
    switch (value.tag) {
    case VALUE_FALSE:
    case VALUE_TRUE:
        return sqlite3_bind_int(statement, index, value.tag == VALUE_TRUE);
    case VALUE_INTEGER:
        return sqlite3_bind_int64(statement, index, value.integer);
    case VALUE_FLOAT:
        if (isnan(value.real))
            return sqlite3_bind_text(statement, index, "NaN", -1, SQLITE_STATIC);
        return sqlite3_bind_double(statement, index, value.real);
    case VALUE_BYTES:
        return sqlite3_bind_blob64(statement, index, data_of(value.bytes), value.bytes.size,
                                   SQLITE_STATIC);
    case VALUE_TEXT:
    case VALUE_JSON:
    case VALUE_MASKED:
    case VALUE_MASKED_CHANGED:
        return sqlite3_bind_text64(statement, index, data_of(value.bytes), value.bytes.size,
                                   SQLITE_STATIC, SQLITE_UTF8);
    case VALUE_ARRAY:
        return bind_array(statement, index, value);
    default:
        return sqlite3_bind_null(statement, index);
    }
}
