#include "modules/cdc/sqlite/hook/recorder.h"

#include "modules/cdc/sqlite/hook/images.h"
#include "runtime/base/fault.h"

struct error *recorder_start(struct recorder *recorder, sqlite3 *handle) {
    int64_t end;
    TRY(outbox_create(handle, recorder->tag, 1));
    TRY(outbox_leave_table(handle, recorder->tag, NULL));
    TRY(outbox_end(handle, recorder->tag, &end));
    TRY(query_integer(handle, &recorder->data_version, "PRAGMA main.data_version"));
    recorder->end = end;
    recorder->stored = 0;
    recorder->schema_version = -1;
    recorder->announced = false;
    return outbox_prepare_piece(handle, recorder->tag, &recorder->insert);
}

void recorder_stop(struct recorder *recorder) {
    recorder_rollback(recorder);
    sqlite3_finalize(recorder->insert);
    recorder->insert = NULL;
    catalog_free(&recorder->catalog);
}

static struct error *read_unread(struct recorder *recorder) {
    enum outbox_kind kind = recorder->unread_kind;
    if (!kind)
        return NULL;
    recorder->unread_kind = 0;
    TRY(image_read(recorder->table, &recorder->row));
    record_put(&recorder->log.tail, kind, buffer_slice(&recorder->row));
    return NULL;
}

struct error *recorder_refresh(struct recorder *recorder, sqlite3 *handle, int64_t schema_version) {
    if (schema_version == recorder->schema_version)
        return NULL;
    TRY(read_unread(recorder));
    recorder->table = NULL;
    TRY(catalog_load(&recorder->catalog, handle, config_get(recorder->config, "tables")));
    recorder->schema_version = schema_version;
    recorder->announced = false;
    return NULL;
}

struct error *recorder_settle(struct recorder *recorder) {
    TRY(read_unread(recorder));
    if (!recorder->announced) {
        recorder->opens_with_catalog |= spool_size(&recorder->log) == 0;
        record_put_catalog(&recorder->log.tail, &recorder->catalog);
        recorder->catalog_end = spool_size(&recorder->log);
        recorder->announced = true;
        recorder->table = NULL;
    }
    return spool_settle(&recorder->log);
}

struct error *recorder_add(struct recorder *recorder, sqlite3 *handle, struct table *table,
                           const struct row_change *change) {
    TRY(recorder_settle(recorder));
    struct buffer *log = &recorder->log.tail;
    if (change->context.data && !recorder->has_context)
        record_put(log, OUTBOX_CONTEXT, change->context);
    recorder->has_context = true;
    if (table != recorder->table)
        record_put(log, OUTBOX_TABLE, slice_of(table->relation->table));
    recorder->table = table;
    recorder->delete_at = change->op == SQLITE_DELETE ? spool_size(&recorder->log) : 0;
    recorder->deleted_rowid = change->old_rowid;

    if (change->op != SQLITE_INSERT) {
        TRY(image_old(handle, table, change->old_rowid, &recorder->row));
        record_put(log, change->op == SQLITE_DELETE ? OUTBOX_DELETE : OUTBOX_OLD,
                   buffer_slice(&recorder->row));
    }
    if (change->op != SQLITE_DELETE) {
        enum outbox_kind kind = change->op == SQLITE_INSERT ? OUTBOX_INSERT : OUTBOX_UPDATE;
        bool later;
        TRY(image_new(handle, table, change->new_rowid, &recorder->row, &later));
        if (later)
            recorder->unread_kind = kind;
        else
            record_put(log, kind, buffer_slice(&recorder->row));
    }
    return NULL;
}

/* REPLACE reports the delete of a row that it means to overwrite. If a STRICT table then refuses
 * the new row, SQLite undoes nothing, since nothing was written. */
struct error *recorder_end_statement(struct recorder *recorder, sqlite3 *handle, bool failed) {
    const struct table *table = recorder->table;
    uint64_t delete_at = recorder->delete_at;
    recorder->delete_at = 0;
    if (!failed || !delete_at || !table || !table->rowid)
        return NULL;
    bool remains;
    TRY(query_exists(handle, &remains, "SELECT 1 FROM main.\"%w\" WHERE %s = %lld",
                     table->relation->table, table->rowid, (long long)recorder->deleted_rowid));
    if (remains)
        spool_cut(&recorder->log, delete_at);
    return NULL;
}

/* Savepoints that are older than the log are not announced: they stand at its start. */
void recorder_savepoint(struct recorder *recorder, int level) {
    recorder->marks = memory_resize(recorder->marks, level + 1, sizeof *recorder->marks);
    while (recorder->mark_count < level)
        recorder->marks[recorder->mark_count++] = 0;
    recorder->marks[level] = spool_size(&recorder->log);
    recorder->mark_count = level + 1;
}

static void cut_log(struct recorder *recorder, uint64_t size) {
    if (recorder->catalog_end > size) {
        recorder->announced = false;
        recorder->schema_version = -1;
        recorder->catalog_end = size;
    }
    spool_cut(&recorder->log, size);
    recorder->opens_with_catalog &= size > 0;
    recorder->table = NULL;
    recorder->has_context = false;
    recorder->unread_kind = 0;
}

void recorder_rollback_to(struct recorder *recorder, int level) {
    bool is_marked = level >= 0 && level < recorder->mark_count;
    cut_log(recorder, is_marked ? recorder->marks[level] : 0);
    recorder->mark_count = is_marked ? level + 1 : 0;
}

struct error *recorder_write(struct recorder *recorder, sqlite3 *handle) {
    if (recorder->first_row)
        TRY(query_run(handle, "DELETE FROM main." OUTBOX_PREFIX "%s WHERE seq >= %lld",
                      recorder->tag, (long long)recorder->first_row));
    recorder->first_row = 0;
    uint64_t size = spool_size(&recorder->log);
    if (size == 0)
        return NULL;
    if (FAULT(sqlite_before_outbox_write))
        return error_new(ERROR_UNAVAILABLE, "fault before writing the outbox");
    /* Pages that are used again at once are written to the file only once for each checkpoint. */
    if (size > SPOOL_PIECE_BYTES)
        TRY(outbox_prune(handle, recorder->tag, recorder->stored));
    for (uint64_t offset = 0; offset < size;) {
        int opening = offset == 0 && recorder->opens_with_catalog ? OUTBOX_OPENING : 0;
        buffer_clear(&recorder->piece);
        TRY(spool_read(&recorder->log, &offset, &recorder->piece));
        TRY(outbox_put_piece(recorder->insert,
                             opening | (offset < size ? OUTBOX_PART : OUTBOX_LAST),
                             buffer_slice(&recorder->piece)));
        recorder->last_row = sqlite3_last_insert_rowid(handle);
        if (!recorder->first_row)
            recorder->first_row = recorder->last_row;
    }
    if (FAULT(sqlite_after_outbox_write))
        return error_new(ERROR_UNAVAILABLE, "fault after writing the outbox");
    return NULL;
}

void recorder_commit(struct recorder *recorder) {
    if (recorder->first_row) {
        recorder->end = recorder->last_row + 1;
        interrupt_raise(&recorder->committed);
    }
    recorder->catalog_end = 0;
    recorder_rollback(recorder);
}

void recorder_rollback(struct recorder *recorder) {
    recorder_rollback_to(recorder, -1);
    recorder->first_row = 0;
    buffer_clear(&recorder->log.tail);
    buffer_clear(&recorder->row);
}

void recorder_free(struct recorder *recorder) {
    cJSON_Delete(recorder->next_config);
    cJSON_Delete(recorder->config);
    interrupt_free(&recorder->committed);
    spool_free(&recorder->log);
    buffer_free(&recorder->row);
    buffer_free(&recorder->piece);
    free(recorder->marks);
    free(recorder->tag);
    free(recorder);
}
