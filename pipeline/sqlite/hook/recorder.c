#include "pipeline/sqlite/hook/recorder.h"

#include "pipeline/sqlite/hook/images.h"
#include "pipeline/sqlite/hook/stamp.h"
#include "pipeline/sqlite/lineage.h"
#include "runtime/base/fault.h"
#include "runtime/log/log.h"

#define OTHER_WRITER                                                                               \
    "another connection wrote to the file, which only `capture: triggers` can follow"
#define LOST_COUNT                                                                                 \
    "the machine went down just after a write, so another connection's may have gone unseen"

/* Recording goes on even if the state directory cannot be written. */
static void warn_of(struct error *error) {
    if (error)
        log_warn("sqlite", "%s", error->message);
    error_free(error);
}

/* Why writes may have been missed while the host was away from the file, or NULL. */
static const char *find_missed(const struct recorder *recorder, sqlite3 *handle, bool is_first) {
    const char *path = recorder->log.beside;
    enum stamp_verdict stamp = path ? stamp_compare(recorder->tag, path) : STAMP_MISSING;
    enum tally_verdict tally = is_first ? tally_compare(recorder->tag, handle) : TALLY_FITS;
    if (stamp == STAMP_OUTDATED || tally == TALLY_EXCEEDED)
        return OTHER_WRITER;
    return stamp == STAMP_MISSING && tally == TALLY_LOST ? LOST_COUNT : NULL;
}

/* The stamp is compared before anything is written, and removed once the outbox has the result. */
static struct error *prepare_outbox(struct recorder *recorder, sqlite3 *handle) {
    bool is_first = recorder->log.beside && !recorder->tally.path;
    const char *missed = find_missed(recorder, handle, is_first);
    if (!recorder->data_version)
        TRY(query_integer(handle, &recorder->data_version, "PRAGMA main.data_version"));
    TRY(outbox_create(handle, recorder->tag, 1));
    if (missed)
        TRY(outbox_put_missed(handle, recorder->tag, NULL, missed));
    if (is_first)
        warn_of(tally_open(&recorder->tally, recorder->tag, handle));
    stamp_remove(recorder->tag);
    recorder->activity = ACTIVITY_WRITTEN;
    return outbox_drop_triggers(handle, recorder->tag, NULL);
}

struct error *recorder_start(struct recorder *recorder, sqlite3 *handle) {
    int64_t end;
    TRY(prepare_outbox(recorder, handle));
    TRY(outbox_end(handle, recorder->tag, &end));
    recorder->end = end;
    recorder->stored = 0;
    recorder->schema_version = -1;
    recorder->catalog_is_recorded = false;
    return outbox_prepare_piece(handle, recorder->tag, &recorder->insert);
}

void recorder_stop(struct recorder *recorder) {
    recorder_rollback(recorder);
    sqlite3_finalize(recorder->insert);
    recorder->insert = NULL;
    catalog_free(&recorder->catalog);
    relations_free(&recorder->last_tables);
    recorder->tracing = TRACING_LOST;
    recorder->has_stored_catalog = false;
}

struct error *recorder_put_missed(struct recorder *recorder, sqlite3 *handle, const char *reason) {
    TRY(outbox_put_missed(handle, recorder->tag, NULL, reason));
    recorder->end = sqlite3_last_insert_rowid(handle) + 1;
    interrupt_raise(&recorder->committed);
    return NULL;
}

struct error *recorder_find_other_writer(struct recorder *recorder, sqlite3 *handle, bool *found) {
    int64_t version;
    TRY(query_integer(handle, &version, "PRAGMA main.data_version"));
    *found = version != recorder->data_version;
    if (*found) {
        recorder->tracing = TRACING_LOST;
        TRY(recorder_put_missed(recorder, handle, OTHER_WRITER));
    }
    recorder->data_version = version;
    return NULL;
}

/* Scripts would wait behind a checkpoint that waited for a reader, so this one gives up at once. */
static bool empty_wal(sqlite3 *handle, const struct interrupt *interrupt) {
    sqlite3_busy_handler(handle, NULL, NULL);
    int result = sqlite3_wal_checkpoint_v2(handle, "main", SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
    sqlite_set_interrupt(handle, interrupt);
    return result == SQLITE_OK;
}

void recorder_stamp_if_idle(struct recorder *recorder, sqlite3 *handle,
                            const struct interrupt *interrupt) {
    const char *path = recorder->log.beside;
    if (recorder->activity == ACTIVITY_WRITTEN) {
        recorder->activity = ACTIVITY_IDLE;
    } else if (recorder->activity == ACTIVITY_IDLE && path && empty_wal(handle, interrupt)) {
        warn_of(stamp_save(recorder->tag, path));
        recorder->activity = ACTIVITY_STAMPED;
    }
}

void recorder_unstamp(struct recorder *recorder) {
    if (recorder->activity == ACTIVITY_STAMPED)
        stamp_remove(recorder->tag);
    recorder->activity = ACTIVITY_WRITTEN;
}

void recorder_detach(struct recorder *recorder, sqlite3 *handle) {
    bool found;
    struct error *error = recorder_find_other_writer(recorder, handle, &found);
    if (error)
        log_warn("sqlite", "cannot tell whether another connection wrote: %s", error->message);
    else if (!recorder->stamped_path)
        recorder->stamped_path = text_copy(recorder->log.beside);
    error_free(error);
    recorder->data_version = 0;
    recorder_stop(recorder);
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

static void trace_from_here(struct recorder *recorder) {
    relations_free(&recorder->last_tables);
    recorder->last_tables = catalog_relations(&recorder->catalog);
    recorder->tracing = TRACING_UNCHANGED;
}

struct error *recorder_refresh(struct recorder *recorder, sqlite3 *handle, int64_t schema_version) {
    if (schema_version == recorder->schema_version)
        return NULL;
    TRY(read_unread(recorder));
    recorder->table = NULL;
    TRY(catalog_load(&recorder->catalog, handle, config_get(recorder->config, "tables")));
    if (recorder->tracing == TRACING_UNDONE)
        trace_from_here(recorder);
    else
        recorder->tracing =
            recorder->tracing == TRACING_UNCHANGED ? TRACING_ONE_STEP : TRACING_LOST;
    recorder->schema_version = schema_version;
    recorder->catalog_is_recorded = false;
    return NULL;
}

/* The table's version in the last catalog, or NULL if it is new. Only one statement has run since,
 * so if its name is new and another has gone, it was renamed from that. */
static const struct relation *last_version(const struct recorder *recorder, const char *name) {
    const struct relations *last = &recorder->last_tables;
    const struct relation *relation = relations_find(last, "main", name);
    for (size_t i = 0; !relation && i < last->count; i++) {
        if (!catalog_find(&recorder->catalog, last->items[i]->table))
            relation = last->items[i];
    }
    return relation;
}

/* Only one statement has run since the last catalog. If the number of columns is the same, at most
 * one was renamed, and they match in order. Otherwise one was added or dropped, and they match by
 * name. */
static void trace_table(const struct recorder *recorder, const struct table *table,
                        struct lineage *lineage) {
    const struct relation *last = last_version(recorder, table->relation->table);
    lineage->origin = ORIGIN_NEW;
    if (!last)
        return;
    const struct relation *named =
        last->column_count == table->relation->column_count ? table->relation : last;
    cJSON *names = cJSON_CreateArray();
    for (size_t i = 0; i < named->column_count; i++)
        cJSON_AddItemToArray(names, cJSON_CreateStringReference(named->columns[i].name));
    lineage_trace(lineage, table, last->table, names);
    cJSON_Delete(names);
}

static void put_catalog(struct recorder *recorder) {
    const struct catalog *catalog = &recorder->catalog;
    struct lineage *lineages = memory_alloc((catalog->count + 1) * sizeof *lineages);
    for (size_t i = 0; recorder->tracing != TRACING_LOST && i < catalog->count; i++)
        trace_table(recorder, catalog->tables[i], &lineages[i]);
    lineages_put_record(&recorder->log.tail, catalog, lineages);
    lineages_free(lineages, catalog->count);
    trace_from_here(recorder);
}

struct error *recorder_settle(struct recorder *recorder) {
    TRY(read_unread(recorder));
    if (!recorder->catalog_is_recorded) {
        recorder->opens_with_catalog |= spool_size(&recorder->log) == 0;
        put_catalog(recorder);
        recorder->catalog_end = spool_size(&recorder->log);
        recorder->catalog_is_recorded = true;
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

/* SQLite does not report the savepoints that were opened before the virtual table joined the
 * transaction. Nothing was logged by then, so their marks are 0. */
void recorder_savepoint(struct recorder *recorder, int level) {
    recorder->marks = memory_resize(recorder->marks, level + 1, sizeof *recorder->marks);
    while (recorder->mark_count < level)
        recorder->marks[recorder->mark_count++] = 0;
    recorder->marks[level] = spool_size(&recorder->log);
    recorder->mark_count = level + 1;
}

static void cut_log(struct recorder *recorder, uint64_t size) {
    if (recorder->catalog_end > size) {
        recorder->catalog_is_recorded = false;
        recorder->schema_version = -1;
        recorder->tracing = recorder->has_stored_catalog ? TRACING_UNDONE : TRACING_LOST;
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
        TRY(query_run(handle, "DELETE FROM main." OUTBOX_TABLE_NAME " WHERE seq >= %lld",
                      NAMED(handle, recorder->tag), (long long)recorder->first_row));
    recorder->first_row = 0;
    uint64_t size = spool_size(&recorder->log);
    if (size == 0)
        return NULL;
    if (FAULT(sqlite_before_outbox_write))
        return error_new(ERROR_UNAVAILABLE, "fault before writing the outbox");
    /* Before a large write, the rows that the journal has are pruned, so that their pages are
     * reused. A page that is reused goes to the database file only once for each checkpoint. */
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
    recorder->has_stored_catalog |= recorder->catalog_end > 0;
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
    if (recorder->stamped_path)
        warn_of(stamp_save(recorder->tag, recorder->stamped_path));
    tally_close(&recorder->tally);
    free(recorder->stamped_path);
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
