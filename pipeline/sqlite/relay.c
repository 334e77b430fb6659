#include "pipeline/sqlite/relay.h"

#include <math.h>

#include "pipeline/source/note.h"
#include "pipeline/sqlite/dbfile.h"
#include "runtime/base/clock.h"
#include "runtime/base/fault.h"
#include "runtime/log/log.h"

enum { BATCH_BYTES = 512 * 1024, PACE_MS = 5 };

static const struct note_format NOTE = {
    .version = 1,
    .positional = (const char *const[]){"seq", "time_us", "schema_version", NULL},
};

typedef struct error *read_fn(struct relay *relay, sqlite3 *handle);

/* Calls `read` on one committed state of the database. The hook writes to the outbox only as it
 * commits, so for `:memory:` any moment between two statements will do. */
static struct error *look(struct relay *relay, read_fn *read) {
    struct error *error;
    if (!relay->handle) {
        sqlite3 *shared = sqlite_database_pause(relay->source->database);
        error =
            shared ? read(relay, shared) : error_new(ERROR_UNAVAILABLE, "the database is closed");
        sqlite_database_resume(relay->source->database);
        return error;
    }
    for (bool waited = false;; waited = true) {
        TRY(sqlite_exec(relay->handle, "BEGIN"));
        error = query_finish(relay->handle, read(relay, relay->handle));
        bool locked = error_has_code(error, "SQLITE_BUSY");
        if (locked || waited)
            capture_waiting(relay->capture, locked ? "another connection's lock" : NULL);
        if (!locked)
            return error;
        error_free(error);
        TRY(interrupt_wait(relay->capture->interrupt, -1, 0, 0, NULL));
    }
}

static int64_t time_of(struct value time) {
    const double unix_epoch = 2440587.5;
    const double day_ms = 86400000;
    if (time.tag == VALUE_FLOAT)
        return llround((time.real - unix_epoch) * day_ms) * 1000;
    return time.tag == VALUE_INTEGER ? time.integer : 0;
}

static struct error *read_time(sqlite3_stmt *row, void *time_us) {
    struct value time = {.tag = VALUE_INTEGER, .integer = sqlite3_column_int64(row, 0)};
    if (sqlite3_column_type(row, 0) == SQLITE_FLOAT)
        time = (struct value){.tag = VALUE_FLOAT, .real = sqlite3_column_double(row, 0)};
    *(int64_t *)time_us = time_of(time);
    return NULL;
}

static struct error *replaced(const struct relay *relay) {
    return capture_gap(
        "%s does not continue what the journal holds: it is an older copy or another "
        "database, or its outbox was emptied or is read by another host",
        relay->source->path ? relay->source->path : ":memory:");
}

static struct error *check_history(struct relay *relay, sqlite3 *handle) {
    const char *tag = relay->source->tag;
    int64_t time_us = -1;
    TRY(outbox_end(handle, tag, &relay->end));
    TRY(query_each(handle, read_time, &time_us,
                   "SELECT time FROM main." OUTBOX_TABLE_NAME " WHERE seq = %lld",
                   NAMED(handle, tag), (long long)relay->mark.seq));
    bool continues = !relay->mark.seq || time_us == relay->mark.time_us;
    return continues && relay->end >= relay->position ? NULL : replaced(relay);
}

/* A migration tool may drop the outbox, which leaves the schema newer than the triggers were made
 * for. Trigger capture then makes it again. */
static struct error *check_start(struct relay *relay, sqlite3 *handle) {
    bool exists;
    TRY(outbox_exists(handle, relay->source->tag, &exists));
    if (exists)
        return check_history(relay, handle);
    int64_t version;
    TRY(query_integer(handle, &version, "PRAGMA main.schema_version"));
    bool was_dropped = relay->mark.schema_version && version > relay->mark.schema_version;
    return was_dropped ? NULL : replaced(relay);
}

/* Puts the mark's row back, so that check_history still recognizes the file. A second row makes the
 * numbers jump past any that the lost rows can have had, since a snapshot may have taken one of
 * those as its cutoff. */
struct error *relay_resume_outbox(const struct relay *relay) {
    return query_run(relay->handle,
                     "INSERT INTO main." OUTBOX_TABLE_NAME " (seq, kind, time) "
                     "VALUES (%lld, %d, %lld), (%lld + (1 << 32), %d, %lld)",
                     NAMED(relay->handle, relay->source->tag), (long long)relay->mark.seq,
                     OUTBOX_RESUME, (long long)relay->mark.time_us, (long long)relay->position,
                     OUTBOX_RESUME, (long long)clock_wall_us());
}

static void set_note(struct relay *relay) {
    struct buffer text = {0};
    struct json_writer record = note_begin(&NOTE, &text);
    json_integer_field(&record, "seq", relay->mark.seq);
    json_integer_field(&record, "time_us", relay->mark.time_us);
    json_integer_field(&record, "schema_version", relay->mark.schema_version);
    json_boolean_field(&record, "has_sums", relay->replay.redefiner.sums != NULL);
    note_store(relay->capture->journal, &record);
}

static struct error *load_note(struct relay *relay, struct sqlite_source *source) {
    cJSON *record = NULL;
    if (relay->position)
        TRY(note_load(relay->capture->journal, &NOTE, &record));
    relay->mark.seq = json_get_integer(record, "seq");
    relay->mark.time_us = json_get_integer(record, "time_us");
    relay->mark.schema_version = json_get_integer(record, "schema_version");
    struct error *error = NULL;
    if (source->method == &triggers_method) {
        relay->replay.redefiner.sums = &relay->sums;
        error = blob_sums_open(&relay->sums, relay->capture->journal,
                               json_get_flag(record, "has_sums"), source->pending);
    }
    cJSON_Delete(record);
    return error;
}

struct error *relay_open(struct relay *relay, struct sqlite_source *source, struct capture *capture,
                         int access) {
    *relay = (struct relay){
        .source = source, .capture = capture, .other_objects = -1, .replay = {.capture = capture}};
    relay->position = (int64_t)journal_durable_position(capture->journal);
    relay->replay.redefiner = (struct redefiner){.journal = capture->journal,
                                                 .source_id = source->entry->id,
                                                 .sees_migrations = source->method == &hook_method,
                                                 .selection = source->tables,
                                                 .is_new_journal = !relay->position};
    if (source->path)
        TRY(sqlite_source_open(source, access, capture->interrupt, &relay->handle));
    TRY(load_note(relay, source));
    return relay->position ? look(relay, check_start) : NULL;
}

void relay_close(struct relay *relay) {
    sqlite3_close_v2(relay->handle);
    replay_free(&relay->replay);
    blob_sums_close(&relay->sums);
    buffer_free(&relay->batch);
}

/* Reads the next rows of the outbox into `batch`. Each is stored as its size, followed by its
 * encoded values. */
static struct error *read_batch(struct relay *relay, sqlite3 *handle) {
    struct buffer *batch = &relay->batch;
    buffer_clear(batch);
    sqlite3_stmt *rows;
    TRY(query_prepare(
        handle, &rows, "SELECT * FROM main." OUTBOX_TABLE_NAME " WHERE seq >= %lld AND seq < %lld",
        NAMED(handle, relay->source->tag), (long long)relay->position, (long long)relay->end));
    int result = SQLITE_OK;
    while (batch->size < BATCH_BYTES && (result = sqlite3_step(rows)) == SQLITE_ROW) {
        size_t start = batch->size;
        buffer_put(batch, &start, sizeof start);
        sqlite_put_row(batch, rows);
        size_t size = batch->size - start - sizeof size;
        memcpy(batch->data + start, &size, sizeof size);
    }
    struct error *error = sqlite_check(handle, result);
    sqlite3_finalize(rows);
    return error;
}

static struct error *find_first_row(struct relay *relay, sqlite3 *handle) {
    return query_integer(handle, &relay->pruned, "SELECT min(seq) FROM main." OUTBOX_TABLE_NAME,
                         NAMED(handle, relay->source->tag));
}

static struct error *read_first_batch(struct relay *relay, sqlite3 *handle) {
    const char *tag = relay->source->tag;
    if (relay->mark.schema_version) {
        int64_t version;
        TRY(query_integer(handle, &version, "PRAGMA main.schema_version"));
        relay->schema_moved = version != relay->mark.schema_version;
        if (relay->schema_moved)
            return relay->position ? check_start(relay, handle) : NULL;
        TRY(query_integer(handle, &relay->data_version, "PRAGMA main.data_version"));
    }
    TRY(check_history(relay, handle));
    if (!relay->pruned)
        TRY(find_first_row(relay, handle));
    if (!relay->position)
        TRY(query_integer(handle, &relay->position,
                          "SELECT min(seq) FROM main." OUTBOX_TABLE_NAME " WHERE kind IN (%d, %d)",
                          NAMED(handle, tag), OUTBOX_OPENING, OUTBOX_OPENING | OUTBOX_LAST));
    if (!relay->position)
        return error_new(ERROR_UNAVAILABLE, "the outbox was emptied as capture started");
    return relay->position < relay->end ? read_batch(relay, handle) : NULL;
}

static struct outbox_row take_row(struct bytes *batch) {
    size_t size;
    memcpy(&size, bytes_take(batch, sizeof size).data, sizeof size);
    struct bytes in = bytes_of(bytes_take(batch, size));
    struct outbox_row row = {.seq = value_read(&in).integer};
    row.kind = (enum outbox_kind)value_read(&in).integer;
    row.time_us = time_of(value_read(&in));
    row.name = value_read(&in);
    row.values = bytes_take(&in, bytes_left(&in));
    return row;
}

static struct error *replay_batch(struct relay *relay) {
    if (relay->batch.size == 0)
        return replaced(relay);
    for (struct bytes in = bytes_of(buffer_slice(&relay->batch)); bytes_left(&in);) {
        struct outbox_row row = take_row(&in);
        if (row.seq != relay->position && row.kind != OUTBOX_RESUME)
            return replaced(relay);
        TRY(replay_row(&relay->replay, &row));
        relay->position = row.seq + 1;
        if (replay_between_transactions(&relay->replay) && !replay_is_update_prefix(&row)) {
            relay->mark.seq = row.seq;
            relay->mark.time_us = row.time_us;
            relay->transactions++;
        }
    }
    set_note(relay);
    return NULL;
}

static struct error *copy_rows(struct relay *relay) {
    if (relay->handle)
        TRY(dbfile_sync(relay->handle));
    TRY(replay_batch(relay));
    while (relay->position < relay->end) {
        TRY(interrupt_wait(relay->capture->interrupt, -1, 0, 0, NULL));
        TRY(look(relay, read_batch));
        TRY(replay_batch(relay));
    }
    return NULL;
}

static struct error *check_catalog(struct relay *relay, sqlite3 *handle,
                                   const struct catalog *catalog) {
    struct buffer missing = {0};
    struct error *error = catalog_check_selection(catalog, handle, relay->source->tables, &missing);
    if (missing.size && !relay->running)
        log_warn(relay->source->entry->id, "no such table yet: %s", buffer_text(&missing));
    buffer_free(&missing);
    if (error || relay->running)
        return error;
    struct relations tables = catalog_relations(catalog);
    error = capture_check_mask(relay->capture, &tables);
    relations_free(&tables);
    return error;
}

/* Checks the settings against the tables as they are now. A misspelt mask must fail before a
 * backlog is stored without it. */
static struct error *check_settings(struct relay *relay, sqlite3 *handle) {
    struct catalog catalog = {0};
    TRY(catalog_load(&catalog, handle, relay->source->tables));
    struct error *error = check_catalog(relay, handle, &catalog);
    catalog_free(&catalog);
    return error;
}

struct error *relay_round(struct relay *relay) {
    relay->transactions = 0;
    TRY(sqlite_source_unless_moved(relay->source, relay->handle, NULL));
    TRY(look(relay, read_first_batch));
    if (relay->schema_moved)
        return NULL;
    if (!relay->running)
        TRY(look(relay, check_settings));
    if (relay->position < relay->end)
        TRY(copy_rows(relay));
    TRY(replay_end_round(&relay->replay, relay->position));
    if (relay->replay.redefined && relay->running && relay->source->tables)
        TRY(look(relay, check_settings));
    if (relay->replay.redefined || !relay->running)
        TRY(replay_report_tables(&relay->replay));
    relay->replay.redefined = false;
    set_note(relay);
    TRY(journal_flush(relay->capture->journal));
    if (!relay->running)
        capture_running(relay->capture);
    relay->running = true;
    return NULL;
}

static struct error *delete_rows(struct relay *relay, sqlite3 *handle, int64_t limit) {
    int64_t end = relay_prunable(relay) < limit ? relay->mark.seq : relay->pruned + limit;
    if (FAULT(sqlite_before_prune))
        return error_new(ERROR_UNAVAILABLE, "fault before pruning the outbox");
    TRY(outbox_prune(handle, relay->source->tag, end));
    if (FAULT(sqlite_after_prune))
        return error_new(ERROR_UNAVAILABLE, "fault after pruning the outbox");
    return find_first_row(relay, handle);
}

/* With `secure_delete` on, pruning would overwrite each freed page, which writes every change once
 * more. That is worth it only under a mask. Without one, the journal keeps the same values
 * anyway. */
struct error *relay_prune(struct relay *relay, sqlite3 *handle, int64_t limit) {
    int64_t wipes;
    TRY(query_integer(handle, &wipes, "PRAGMA main.secure_delete"));
    if (wipes != 1 || config_get(relay->source->entry->config, "mask"))
        return delete_rows(relay, handle, limit);
    TRY(sqlite_exec(handle, "PRAGMA main.secure_delete = FAST"));
    struct error *error = delete_rows(relay, handle, limit);
    error_free(sqlite_exec(handle, "PRAGMA main.secure_delete = ON"));
    return error;
}

struct error *relay_pace(const struct relay *relay) {
    if (relay->transactions <= 1)
        return NULL;
    return interrupt_wait(relay->capture->interrupt, -1, 0, PACE_MS, NULL);
}
