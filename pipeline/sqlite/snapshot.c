/* Snapshots. One read transaction sees the tables and the end of the outbox together. In WAL mode
 * it holds up nobody, so rows go straight to the subscriber. Otherwise it would block writers for
 * as long as the subscriber takes, so the rows are first copied to a spool. */
#include "pipeline/sqlite/dbfile.h"
#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/source.h"
#include "pipeline/sqlite/spool.h"

struct reading {
    const struct sqlite_source *source;
    struct snapshot *snapshot;
    struct relations tables;
    struct relation *relation; /* of the rows at hand */
    int64_t cutoff;
    int64_t row_count;
    bool spooled;
    struct spool spool;
    struct buffer row;
};

static struct error *choose_tables(struct reading *reading, sqlite3 *handle) {
    struct catalog catalog = {0};
    TRY(catalog_load(&catalog, handle, reading->source->tables));
    const struct method *method = reading->source->method;
    struct error *error = NULL;
    for (size_t i = 0; i < catalog.count && !error; i++) {
        struct relation *relation = catalog.tables[i]->relation;
        bool wanted = snapshot_wants(reading->snapshot, relation);
        if (wanted && method->follows)
            error = method->follows(reading->source, handle, relation->table, &wanted);
        if (wanted)
            relations_add(&reading->tables, relation);
    }
    catalog_free(&catalog);
    return error;
}

static struct error *begin(struct reading *reading) {
    return snapshot_begin(reading->snapshot, reading->cutoff, &reading->tables, reading->row_count);
}

static struct error *count_and_begin(struct reading *reading, sqlite3 *handle) {
    for (size_t i = 0; i < reading->tables.count; i++) {
        int64_t count;
        TRY(query_integer(handle, &count, "SELECT count(*) FROM main.\"%w\"",
                          reading->tables.items[i]->table));
        reading->row_count += count;
    }
    return begin(reading);
}

static struct error *take_row(sqlite3_stmt *row, void *data) {
    struct reading *reading = data;
    buffer_clear(&reading->row);
    sqlite_put_row(&reading->row, row);
    if (!reading->spooled)
        return snapshot_row(reading->snapshot, reading->relation, buffer_slice(&reading->row));
    reading->row_count++;
    record_put(&reading->spool.tail, OUTBOX_INSERT, buffer_slice(&reading->row));
    return spool_settle(&reading->spool);
}

static struct error *read_tables(struct reading *reading, sqlite3 *handle) {
    TRY(outbox_end(handle, reading->source->tag, &reading->cutoff));
    TRY(choose_tables(reading, handle));
    reading->spooled = !dbfile_in_wal(handle);
    if (reading->source->path)
        TRY(dbfile_sync(handle));
    if (!reading->spooled)
        TRY(count_and_begin(reading, handle));
    for (size_t i = 0; i < reading->tables.count; i++) {
        reading->relation = reading->tables.items[i];
        const char *name = reading->relation->table;
        if (reading->spooled)
            record_put(&reading->spool.tail, OUTBOX_TABLE, (struct slice){name, strlen(name) + 1});
        TRY(query_each(handle, take_row, reading, "SELECT * FROM main.\"%w\"", name));
    }
    return NULL;
}

static struct error *read_in_transaction(struct reading *reading, sqlite3 *handle) {
    TRY(sqlite_exec(handle, "BEGIN"));
    return query_finish(handle, read_tables(reading, handle));
}

/* Waits until none of the snapshot's tables is pending. This runs before the read transaction
 * begins, because that would hold a lock on the database for the whole wait. */
static struct error *await_sums(struct reading *reading, sqlite3 *handle,
                                const struct interrupt *interrupt) {
    struct pending_tables *pending = reading->source->pending;
    if (pending_tables_is_empty(pending))
        return NULL;
    TRY(choose_tables(reading, handle));
    snapshot_waiting(reading->snapshot, AWAITS_BLOB_SUMS);
    for (size_t i = 0; i < reading->tables.count; i++)
        TRY(pending_tables_wait(pending, reading->tables.items[i]->table, interrupt));
    snapshot_waiting(reading->snapshot, NULL);
    relations_free(&reading->tables);
    return NULL;
}

static struct error *read_file(struct reading *reading, const struct interrupt *interrupt) {
    sqlite3 *handle;
    TRY(sqlite_source_open(reading->source, SQLITE_OPEN_READONLY, interrupt, &handle));
    struct error *error = await_sums(reading, handle, interrupt);
    if (!error)
        error = read_in_transaction(reading, handle);
    sqlite3_close_v2(handle);
    return error;
}

static struct error *read_memory(struct reading *reading, const struct interrupt *interrupt) {
    sqlite3 *handle;
    snapshot_waiting(reading->snapshot, "a script's open transaction");
    TRY(sqlite_database_borrow(reading->source->database, interrupt, -1, &handle));
    snapshot_waiting(reading->snapshot, NULL);
    struct error *error = read_in_transaction(reading, handle);
    sqlite_database_return(reading->source->database);
    return error;
}

static struct error *send_record(void *data, enum outbox_kind kind, struct slice payload) {
    struct reading *reading = data;
    if (kind == OUTBOX_INSERT)
        return snapshot_row(reading->snapshot, reading->relation, payload);
    reading->relation = relations_find(&reading->tables, "main", payload.data);
    return NULL;
}

static struct error *send_spool(struct reading *reading) {
    TRY(begin(reading));
    buffer_clear(&reading->row);
    for (uint64_t offset = 0; offset < spool_size(&reading->spool);) {
        TRY(spool_read(&reading->spool, &offset, &reading->row));
        TRY(records_consume(&reading->row, send_record, reading));
    }
    return NULL;
}

struct error *sqlite_source_snapshot(void *self, struct snapshot *snapshot) {
    const struct sqlite_source *source = self;
    const struct interrupt *interrupt = snapshot_interrupt(snapshot);
    struct reading reading = {.source = source, .snapshot = snapshot, .spool.beside = source->path};
    struct error *error =
        source->path ? read_file(&reading, interrupt) : read_memory(&reading, interrupt);
    if (!error && reading.spooled)
        error = send_spool(&reading);
    relations_free(&reading.tables);
    spool_free(&reading.spool);
    buffer_free(&reading.row);
    return error;
}
