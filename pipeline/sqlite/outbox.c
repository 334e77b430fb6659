#include "pipeline/sqlite/outbox.h"

#include "runtime/base/clock.h"

struct error *records_consume(struct buffer *records, record_fn *each, void *data) {
    struct bytes in = bytes_of(buffer_slice(records));
    size_t left = records->size;
    while (left) {
        enum outbox_kind kind = bytes_u8(&in);
        struct slice payload = bytes_sized(&in);
        if (in.failed)
            break;
        TRY(each(data, kind, payload));
        left = bytes_left(&in);
    }
    if (left == 0) {
        buffer_clear(records);
    } else if (left < records->size) {
        memmove(records->data, records->data + records->size - left, left);
        records->size = left;
    }
    return NULL;
}

/* FNV-1a. */
uint32_t outbox_hash(struct slice bytes) {
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < bytes.size; i++)
        hash = (hash ^ (uint8_t)bytes.data[i]) * 16777619U;
    return hash;
}

/* It has 31 bits, so that SQLite stores it in four bytes. */
int64_t outbox_checksum(int kind, int64_t time_us, struct slice piece) {
    return (int64_t)((slice_hash(piece) + (uint64_t)time_us * 31 + kind) % INT32_MAX);
}

static bool has_table(sqlite3 *handle, const char *name) {
    return sqlite3_table_column_metadata(handle, "main", name, NULL, NULL, NULL, NULL, NULL,
                                         NULL) == SQLITE_OK;
}

static bool has_tables(sqlite3 *handle, const char *prefix, const char *tag) {
    char outbox[80], saved[80];
    sqlite3_snprintf(sizeof outbox, outbox, OUTBOX_TABLE_NAME, prefix, tag);
    sqlite3_snprintf(sizeof saved, saved, SAVED_TABLE_NAME, prefix, tag);
    return has_table(handle, outbox) || has_table(handle, saved);
}

/* Existing tables keep their prefix, because a migration tool may have been configured to ignore
 * those names. New ones get IGNORED_PREFIX, except in a database that Alembic manages. Alembic
 * ignores no prefix by default, so its users filter on `moontail_`, and the names must match
 * that. */
const char *outbox_prefix(sqlite3 *handle, const char *tag) {
    if (has_tables(handle, IGNORED_PREFIX, tag))
        return IGNORED_PREFIX;
    return has_tables(handle, "", tag) || has_table(handle, "alembic_version") ? ""
                                                                               : IGNORED_PREFIX;
}

/* Another connection may have made the tables since this one last read the schema. */
static struct error *refresh_schema(sqlite3 *handle) {
    return sqlite_exec(handle, "SELECT 1 FROM main.sqlite_schema LIMIT 0");
}

/* ADD COLUMN would read the whole schema again for each column, so a table is widened by copying.
 */
static struct error *create_wide(sqlite3 *handle, const char *format, const char *tag,
                                 const char *fixed, size_t width) {
    TRY(refresh_schema(handle));
    char name[80];
    sqlite3_snprintf(sizeof name, name, format, NAMED(handle, tag));
    int64_t had;
    TRY(query_integer(handle, &had, "SELECT count(*) FROM pragma_table_info('%s', 'main')", name));
    if ((size_t)had >= width + OUTBOX_FIXED_COLUMNS)
        return NULL;
    struct buffer sql = {0};
    if (had)
        buffer_printf(&sql,
                      "CREATE TABLE main.moontail_copy AS SELECT * FROM main.%s;"
                      "DROP TABLE main.%s;",
                      name, name);
    buffer_printf(&sql, "CREATE TABLE main.%s (%s", name, fixed);
    for (size_t slot = 1; slot <= width; slot++)
        buffer_printf(&sql, ", c%zu", slot);
    buffer_put_text(&sql, ");");
    if (had) {
        buffer_printf(&sql, "INSERT INTO main.%s SELECT *", name);
        for (size_t column = had; column < width + OUTBOX_FIXED_COLUMNS; column++)
            buffer_put_text(&sql, ", NULL");
        buffer_put_text(&sql, " FROM main.moontail_copy; DROP TABLE main.moontail_copy");
    }
    struct error *error = sqlite_exec(handle, buffer_text(&sql));
    buffer_free(&sql);
    return error;
}

struct error *outbox_create(sqlite3 *handle, const char *tag, size_t width) {
    return create_wide(handle, OUTBOX_TABLE_NAME, tag, "seq INTEGER PRIMARY KEY, kind, time, name",
                       width);
}

struct error *outbox_create_saved(sqlite3 *handle, const char *tag, size_t width) {
    return create_wide(handle, SAVED_TABLE_NAME, tag, "role, time, name, id", width);
}

struct error *outbox_exists(sqlite3 *handle, const char *tag, bool *exists) {
    TRY(refresh_schema(handle));
    return query_exists(handle, exists,
                        "SELECT 1 FROM main.sqlite_schema WHERE name = '" OUTBOX_TABLE_NAME "'",
                        NAMED(handle, tag));
}

struct error *outbox_end(sqlite3 *handle, const char *tag, int64_t *end) {
    TRY(refresh_schema(handle));
    return query_integer(handle, end,
                         "SELECT coalesce(max(seq), 0) + 1 FROM main." OUTBOX_TABLE_NAME,
                         NAMED(handle, tag));
}

struct error *outbox_prepare_piece(sqlite3 *handle, const char *tag, sqlite3_stmt **insert) {
    return query_prepare(handle, insert,
                         "INSERT INTO main." OUTBOX_TABLE_NAME " (kind, time, c1, name) "
                         "VALUES (?, ?, ?, ?)",
                         NAMED(handle, tag));
}

struct error *outbox_put_piece(sqlite3_stmt *insert, int kind, struct slice piece) {
    int64_t time_us = clock_wall_us();
    sqlite3_bind_int(insert, 1, kind);
    sqlite3_bind_int64(insert, 2, time_us);
    sqlite3_bind_blob64(insert, 3, piece.data, piece.size, SQLITE_STATIC);
    sqlite3_bind_int64(insert, 4, outbox_checksum(kind, time_us, piece));
    return query_step(insert);
}

struct error *outbox_put_opening(sqlite3 *handle, const char *tag, struct slice records) {
    sqlite3_stmt *insert;
    TRY(outbox_prepare_piece(handle, tag, &insert));
    struct error *error = outbox_put_piece(insert, OUTBOX_OPENING | OUTBOX_LAST, records);
    sqlite3_finalize(insert);
    return error;
}

struct error *outbox_put_missed(sqlite3 *handle, const char *tag, const char *table,
                                const char *reason) {
    return query_run(handle,
                     "INSERT INTO main." OUTBOX_TABLE_NAME " (kind, time, name, c1) "
                     "VALUES (%d, %lld, %Q, %Q)",
                     NAMED(handle, tag), OUTBOX_MISSED, (long long)clock_wall_us(), table, reason);
}

struct error *outbox_prune(sqlite3 *handle, const char *tag, int64_t end) {
    return query_run(handle, "DELETE FROM main." OUTBOX_TABLE_NAME " WHERE seq < %lld",
                     NAMED(handle, tag), (long long)end);
}

static struct error *put_drop(sqlite3_stmt *row, void *script) {
    buffer_printf(script, "DROP %s main.", store_text(row, 0));
    sqlite_put_identifier(script, store_text(row, 1));
    buffer_put_byte(script, ';');
    return NULL;
}

/* 0.1.0 also put an index on tables with a BLOB. */
struct error *outbox_drop_triggers(sqlite3 *handle, const char *tag, const char *table) {
    struct buffer script = {0};
    struct error *error = query_each(
        handle, put_drop, &script,
        "SELECT type, name FROM main.sqlite_schema WHERE type IN ('trigger', 'index')"
        "  AND name GLOB 'moontail_%s_*' AND tbl_name = coalesce(%Q, tbl_name) COLLATE NOCASE",
        tag, table);
    if (!error)
        error = sqlite_exec(handle, buffer_text(&script));
    buffer_free(&script);
    return error;
}

struct error *outbox_drop(sqlite3 *handle, const char *tag) {
    TRY(outbox_drop_triggers(handle, tag, NULL));
    TRY(query_run(handle, "DROP TABLE IF EXISTS main." SAVED_TABLE_NAME, NAMED(handle, tag)));
    return query_run(handle, "DROP TABLE IF EXISTS main." OUTBOX_TABLE_NAME, NAMED(handle, tag));
}
