/* A snapshot: the rows as a temporary slot's exported snapshot shows them, read with COPY. */
#include "pipeline/postgres/copy.h"
#include "pipeline/postgres/dial.h"
#include "pipeline/postgres/slot.h"
#include "pipeline/postgres/standby.h"
#include "runtime/base/fault.h"

enum { MAX_ATTEMPTS = 5 };

#define TABLE_MOVED "TABLE_MOVED"

struct reading {
    const struct pg_source *source;
    struct snapshot *snapshot;
    struct pg_connection *connection;
    uint64_t cutoff;
    struct pg_catalog catalog;
    struct relations wanted;
    struct pg_copy copy;
};

static void put_select(struct buffer *sql, const struct pg_table *table) {
    pg_put_select(sql, table->relation, table->partitioned);
    if (table->filter)
        buffer_printf(sql, " WHERE %s", table->filter);
}

static struct error *moved(const char *name) {
    return error_with_code(
        error_new(ERROR_UNAVAILABLE, "%s was rewritten or altered as the snapshot began", name),
        TABLE_MOVED);
}

/* Unlike LOCK, an empty SELECT needs no more rights than the reading will. */
static struct error *lock_tables(struct reading *reading) {
    struct buffer sql = {0};
    for (size_t i = 0; i < reading->catalog.count; i++) {
        const struct pg_table *table = &reading->catalog.tables[i];
        if (!snapshot_wants(reading->snapshot, table->relation))
            continue;
        relations_add(&reading->wanted, table->relation);
        put_select(&sql, table);
        buffer_put_text(&sql, " LIMIT 0;");
    }
    snapshot_waiting(reading->snapshot, "a lock on the tables");
    struct error *error = pg_run(reading->connection, NULL, &sql);
    snapshot_waiting(reading->snapshot, NULL);
    if (pg_error_is(error, "42P01") || pg_error_is(error, "42703"))
        return error_with_code(error, TABLE_MOVED);
    if (pg_error_is(error, "42501"))
        pg_error_fix(error, "A snapshot needs SELECT on the table, and BYPASSRLS if it has "
                            "row-level security");
    TRY(error);

    /* To an older snapshot, a rewritten table looks empty. */
    PGresult *result;
    TRY(pg_query_tables(reading->connection, &result, "moved", &reading->wanted, NULL));
    error = PQntuples(result) ? moved(pg_text(result, 0, 0)) : NULL;
    PQclear(result);
    return error;
}

static struct error *open_snapshot(struct reading *reading) {
    const struct interrupt *interrupt = snapshot_interrupt(reading->snapshot);
    const cJSON *config = reading->source->config;
    struct pg_dial dial;
    pg_dial_start(&dial, config, interrupt);
    struct pg_connection *link;
    struct error *error = pg_dial_finish(
        &dial, pg_connect(config, PG_FOR_CAPTURE, interrupt, &reading->connection), &link);
    if (!error && pg_is_standby(reading->connection))
        error = pg_standby_begin_snapshot(reading->connection, &reading->cutoff);
    if (!error && !reading->cutoff) {
        snapshot_waiting(reading->snapshot,
                         pg_is_standby(link) ? PG_STANDBY_SLOT_WAITING : PG_SLOT_WAITING);
        error = pg_begin_at_slot(reading->connection, link, &reading->cutoff);
        snapshot_waiting(reading->snapshot, NULL);
    }
    pg_close(link);
    TRY(error);
    TRY(pg_catalog_read(reading->source, reading->connection, &reading->catalog));
    if (FAULT(postgres_snapshot_before_lock))
        return moved("a table");
    return lock_tables(reading);
}

static struct error *start_copy(struct reading *reading, const struct pg_table *table) {
    struct buffer sql = {0};
    buffer_put_text(&sql, "COPY ");
    if (table->partitioned || table->filter || table->has_generated ||
        table->relation->column_count == 0) {
        buffer_put_byte(&sql, '(');
        put_select(&sql, table);
    } else {
        pg_put_table_name(&sql, table->relation);
        buffer_put_text(&sql, " (");
        pg_put_columns(&sql, table->relation);
    }
    buffer_put_text(&sql, ") TO STDOUT");
    return pg_run(reading->connection, NULL, &sql);
}

static struct error *copy_table(struct reading *reading, const struct pg_table *table) {
    struct pg_copy *copy = &reading->copy;
    copy->connection = reading->connection;
    TRY(start_copy(reading, table));
    for (;;) {
        TRY(pg_copy_next(copy));
        if (!copy->line)
            return pg_last_result(reading->connection, NULL);
        TRY(pg_copy_decode(copy, table->columns, table->relation->column_count));
        TRY(snapshot_row(reading->snapshot, table->relation, buffer_slice(&copy->row)));
    }
}

static struct error *read_snapshot(struct reading *reading) {
    TRY(open_snapshot(reading));
    /* snapshot_begin gives the relations new ids, so their tables are looked up by OID before
     * that. */
    size_t count = reading->wanted.count;
    const struct pg_table **tables = memory_alloc((count + 1) * sizeof *tables);
    uint64_t estimate = 0;
    for (size_t i = 0; i < count; i++) {
        tables[i] = pg_catalog_find(&reading->catalog, reading->wanted.items[i]->id);
        estimate += tables[i]->estimated_rows;
    }
    struct error *error =
        snapshot_begin(reading->snapshot, reading->cutoff, &reading->wanted, estimate);
    for (size_t i = 0; !error && i < count; i++)
        error = copy_table(reading, tables[i]);
    free(tables);
    return error;
}

struct error *pg_snapshot(void *self, struct snapshot *snapshot) {
    for (int attempt = 1;; attempt++) {
        struct reading reading = {.source = self, .snapshot = snapshot};
        struct error *error = read_snapshot(&reading);
        relations_free(&reading.wanted);
        pg_catalog_free(&reading.catalog);
        pg_copy_free(&reading.copy);
        pg_close(reading.connection);
        if (attempt == MAX_ATTEMPTS || !error_has_code(error, TABLE_MOVED))
            return error;
        error_free(error);
    }
}
