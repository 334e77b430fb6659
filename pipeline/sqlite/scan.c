/* The driver's side of scans. One read transaction sees the rows and the end of the outbox
 * together, so it is known exactly which changes the rows reflect. Ranges follow the order in which
 * the table is stored, so keys that hold NULL, or values of several types, need no care.
 *
 *   cursor = varint schema version, varint hash of the primary key so far, value, values
 *
 * The first value is the last that the order's first column had when the scan began; rows beyond it
 * came as changes. The others are those of the order's columns so far. */
#include <sys/param.h>

#include "pipeline/source/scan_driver.h"
#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/source.h"
#include "runtime/base/clock.h"

enum {
    RANGE_US = 25000, /* outside WAL mode, writers wait for as long as a range takes */
    ROWS_BETWEEN_CHECKS = 16,
    STEPS_BETWEEN_CHECKS = 4000,
    BORROW_MS = 100,
    COUNTED_ROWS = 100000,
};

/* A column of the order: its quoted name, with any collation. */
struct term {
    char *sql;
    bool descends;
};

/* One read. Each of its statements returns whether the row meets the condition, then the columns of
 * the order, and then the row itself. */
struct reading {
    const struct sqlite_source *source;
    struct scan_read *read;
    sqlite3 *handle;
    int64_t started_us;
    struct term *terms;
    size_t term_count;
    bool by_rowid;
    int64_t schema_version;
    bool stopped;

    struct buffer last;
    struct buffer after;
    uint64_t key_hash;
    struct buffer sql;
    struct buffer row;
    struct buffer cursor;
};

static struct error *take_handle(const struct sqlite_source *source, void **session,
                                 const struct interrupt *interrupt, int borrow_ms,
                                 sqlite3 **handle) {
    if (!source->path)
        return sqlite_database_borrow(source->database, interrupt, borrow_ms, handle);
    *handle = *session;
    if (!*handle)
        TRY(sqlite_source_open(source, SQLITE_OPEN_READONLY, interrupt, handle));
    *session = *handle;
    return NULL;
}

static void return_handle(const struct sqlite_source *source, sqlite3 *handle,
                          const struct interrupt *interrupt) {
    sqlite_set_interrupt(handle, interrupt);
    if (!source->path)
        sqlite_database_return(source->database);
}

static void close_session(void *session) {
    sqlite3_close_v2(session);
}

/* Checks that the user's condition is one expression. It is compiled in two different wrappers,
 * because text such as `1) OR (1` can escape from one of them but not from both. */
static struct error *check_condition(sqlite3 *handle, const struct relation *table,
                                     const char *where) {
    static const char *const around[][2] = {{"(", ")"}, {"CASE WHEN", "THEN 1 END"}};
    struct error *error = NULL;
    for (size_t i = 0; i < COUNT_OF(around) && !error; i++) {
        char *sql = sqlite3_mprintf("SELECT 1 FROM main.\"%w\" WHERE %s %s\n%s AND ?", table->table,
                                    around[i][0], where, around[i][1]);
        sqlite3_stmt *statement;
        const char *rest;
        error = sqlite_check(handle, sqlite3_prepare_v2(handle, sql, -1, &statement, &rest));
        /* The statement ends with a parameter. If that is missing, a comment or a second statement
         * in the condition has cut the end off. */
        if (!error && (*rest || sqlite3_bind_parameter_count(statement) != 1))
            error = error_new(ERROR_INVALID, "it must be one expression, without parameters");
        sqlite3_finalize(statement);
        sqlite3_free(sql);
    }
    return error_wrap(error, "the condition does not fit %s", table->name);
}

static struct error *has_rowid(sqlite3 *handle, const struct relation *table, bool *has) {
    bool lacks;
    TRY(query_exists(handle, &lacks, "SELECT 1 FROM pragma_index_xinfo(%Q, 'main')", table->table));
    *has = !lacks && catalog_rowid_name(table);
    return NULL;
}

/* A count holds a read lock while it runs, so it stops after a fixed number of rows. The size of a
 * larger table is then estimated from the spread of its rowids. */
static struct error *estimate_table(sqlite3 *handle, const struct relation *table, uint64_t *rows) {
    const char *name = table->table, *rowid = catalog_rowid_name(table);
    int64_t count;
    bool by_rowid;
    TRY(has_rowid(handle, table, &by_rowid));
    TRY(query_integer(handle, &count, "SELECT count(*) FROM (SELECT 1 FROM main.\"%w\" LIMIT %d)",
                      name, by_rowid ? COUNTED_ROWS : 20 * COUNTED_ROWS));
    if (by_rowid && count == COUNTED_ROWS)
        TRY(query_integer(handle, &count,
                          "WITH ids(id) AS NOT MATERIALIZED (SELECT %s FROM main.\"%w\")"
                          "SELECT %d * ((SELECT max(id) FROM ids) - first + 1.0) /"
                          "  ((SELECT id FROM ids ORDER BY id LIMIT 1 OFFSET %d - 1) - first + 1.0)"
                          "FROM (SELECT min(id) AS first FROM ids)",
                          rowid, name, COUNTED_ROWS, COUNTED_ROWS));
    *rows = (uint64_t)count;
    return NULL;
}

static struct error *estimate(void *self, void **session, const struct interrupt *interrupt,
                              const struct relations *tables, const char *where, uint64_t *rows) {
    struct error *error = NULL;
    for (size_t i = 0; i < tables->count && !error; i++) {
        sqlite3 *handle;
        TRY(take_handle(self, session, interrupt, SQLITE_LOCK_WAIT_MS, &handle));
        error = where ? check_condition(handle, tables->items[i], where) : NULL;
        if (!error) /* a table that has gone has no rows */
            error_free(estimate_table(handle, tables->items[i], &rows[i]));
        return_handle(self, handle, interrupt);
    }
    return error;
}

struct comparison {
    const struct relation *relation;
    size_t count;
    bool differs;
};

static struct error *compare_column(sqlite3_stmt *row, void *data) {
    struct comparison *comparison = data;
    size_t index = comparison->count++;
    comparison->differs |=
        index >= comparison->relation->column_count ||
        strcmp(store_text(row, 1), comparison->relation->columns[index].name) != 0 ||
        strcmp(store_text(row, 2), comparison->relation->columns[index].type) != 0;
    return NULL;
}

static struct error *check_definition(struct reading *reading) {
    struct comparison comparison = {.relation = reading->read->relation};
    TRY(query_each(reading->handle, compare_column, &comparison, "PRAGMA main.table_xinfo(%Q)",
                   comparison.relation->table));
    bool fits = !comparison.differs && comparison.count == comparison.relation->column_count;
    return fits ? NULL : scan_busy(SCAN_AWAITS_DEFINITION);
}

static void add_term(struct reading *reading, char *sql, bool descends) {
    reading->terms = memory_resize(reading->terms, reading->term_count + 1, sizeof(struct term));
    reading->terms[reading->term_count++] = (struct term){sql, descends};
}

static struct error *add_key_term(sqlite3_stmt *row, void *reading) {
    add_term(reading,
             sqlite3_mprintf("\"%w\" COLLATE \"%w\"", store_text(row, 0), store_text(row, 1)),
             sqlite3_column_int(row, 2));
    return NULL;
}

/* A WITHOUT ROWID table is an index of its own name, and its key cannot hold NULL. */
static struct error *find_order(struct reading *reading) {
    const struct relation *relation = reading->read->relation;
    TRY(query_each(reading->handle, add_key_term, reading,
                   "SELECT name, coll, \"desc\" FROM pragma_index_xinfo(%Q, 'main') WHERE key",
                   relation->table));
    reading->by_rowid = !reading->term_count;
    if (reading->by_rowid && !catalog_rowid_name(relation))
        return error_new(ERROR_INVALID, "its columns hide every name of its rowid");
    if (reading->by_rowid)
        add_term(reading, sqlite3_mprintf("%s", catalog_rowid_name(relation)), false);
    return NULL;
}

static uint64_t hash_key(const struct relation *relation, struct slice row) {
    uint64_t hash = 0;
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice value = value_take(&in);
        hash = relation->columns[i].key ? hash * 31 + slice_hash(value) : hash;
    }
    return hash;
}

static void mark(struct reading *reading) {
    struct buffer *cursor = &reading->cursor;
    buffer_clear(cursor);
    bytes_put_varint(cursor, (uint64_t)reading->schema_version);
    bytes_put_varint(cursor, reading->key_hash);
    buffer_put(cursor, reading->last.data, reading->last.size);
    buffer_put(cursor, reading->after.data, reading->after.size);
    reading->read->mark(reading->read, buffer_slice(cursor));
}

static void put_values(struct buffer *out, sqlite3_stmt *statement, size_t from, size_t count) {
    buffer_clear(out);
    for (size_t i = from; i < from + count; i++)
        sqlite_put_value(out, sqlite3_column_value(statement, (int)i));
}

static struct error *take_row(struct reading *reading, sqlite3_stmt *statement) {
    struct scan_read *read = reading->read;
    bool is_wanted = sqlite3_column_int(statement, 0);
    put_values(&reading->row, statement, 1 + reading->term_count, read->relation->column_count);
    read->room = SCAN_ROOM;
    if (is_wanted)
        TRY(read->row(read, buffer_slice(&reading->row)));
    if (read->extent != SCAN_RANGE)
        return NULL;
    reading->stopped = read->room == SCAN_ROOM_FULL;
    if (reading->stopped)
        return NULL;
    put_values(&reading->after, statement, 1, reading->term_count);
    reading->key_hash = hash_key(read->relation, buffer_slice(&reading->row));
    if (read->room == SCAN_ROOM_MARK)
        mark(reading);
    read->examined++;
    read->limit -= is_wanted;
    reading->stopped =
        !read->limit || ((read->where || read->examined % ROWS_BETWEEN_CHECKS == 0) &&
                         clock_monotonic_us() - reading->started_us > RANGE_US);
    return NULL;
}

/* The user's condition is selected as a column instead of being put in WHERE. Otherwise one
 * sqlite3_step could pass over any number of rows, and hold the lock meanwhile. */
static void begin_select(struct reading *reading) {
    struct buffer *sql = &reading->sql;
    const char *where = reading->read->where;
    buffer_clear(sql);
    buffer_printf(sql, "SELECT CASE WHEN %s\nTHEN 1 END, ", where ? where : "1");
    for (size_t i = 0; i < reading->term_count; i++)
        buffer_printf(sql, "%s, ", reading->terms[i].sql);
    buffer_put_text(sql, "* FROM main.");
    sqlite_put_identifier(sql, reading->read->relation->table);
}

/* Prepares `sql`. Parameter 1 is the value at which the scan ends, and the others are the cursor's
 * values for the columns of the order. */
static struct error *prepare(struct reading *reading, struct buffer *values,
                             sqlite3_stmt **statement) {
    TRY(sqlite_prepare(reading->handle, buffer_text(&reading->sql), statement));
    struct bytes in = bytes_of(buffer_slice(values));
    for (int i = 1; i <= sqlite3_bind_parameter_count(*statement); i++)
        sqlite_bind_value(*statement, i, value_read(&in));
    return NULL;
}

static struct error *take_rows(struct reading *reading, struct buffer *values) {
    sqlite3_stmt *statement;
    TRY(prepare(reading, values, &statement));
    struct error *error = NULL;
    int result = SQLITE_OK;
    while (!error && !reading->stopped && (result = sqlite3_step(statement)) == SQLITE_ROW)
        error = take_row(reading, statement);
    if (!error)
        error = sqlite_check(reading->handle, result);
    sqlite3_finalize(statement);
    return error;
}

static void put_order(struct reading *reading, size_t from, bool reversed) {
    for (size_t i = from; i < reading->term_count; i++)
        buffer_printf(&reading->sql, "%s%s%s", i == from ? " ORDER BY " : ", ",
                      reading->terms[i].sql, reading->terms[i].descends != reversed ? " DESC" : "");
}

/* Reads the rows that equal the cursor in the first `equal` columns of the order, and come after it
 * in the next. One comparison of row values would be simpler, but cannot handle an order that mixes
 * ASC and DESC. */
static struct error *read_run(struct reading *reading, struct buffer *values, size_t equal,
                              bool from_start) {
    const struct term *terms = reading->terms;
    begin_select(reading);
    buffer_put_text(&reading->sql, " WHERE 1");
    if (!equal)
        buffer_printf(&reading->sql, " AND %s %s ?1", terms[0].sql,
                      terms[0].descends ? ">=" : "<=");
    for (size_t i = 0; i <= equal && !from_start; i++) {
        const char *later = terms[i].descends ? "<" : ">";
        buffer_printf(&reading->sql, " AND %s %s ?%zu", terms[i].sql, i < equal ? "=" : later,
                      i + 2);
    }
    put_order(reading, equal, false);
    return take_rows(reading, values);
}

static struct error *take_last(sqlite3_stmt *row, void *last) {
    put_values(last, row, 0, 1);
    return NULL;
}

static struct error *find_last(struct reading *reading) {
    value_put_tag(&reading->last, VALUE_NULL);
    buffer_clear(&reading->sql);
    put_order(reading, 0, true);
    return query_each(reading->handle, take_last, &reading->last,
                      "SELECT %s FROM main.\"%w\" %s LIMIT 1", reading->terms[0].sql,
                      reading->read->relation->table, buffer_text(&reading->sql));
}

static struct error *take_key_hash(sqlite3_stmt *row, void *data) {
    struct reading *reading = data;
    put_values(&reading->row, row, 0, reading->read->relation->column_count);
    reading->key_hash ^= hash_key(reading->read->relation, buffer_slice(&reading->row));
    return NULL;
}

/* VACUUM, or a rebuild of the table, may number the rows anew. Both change the schema's version,
 * and the row at the cursor then shows whether they did. */
static struct error *check_rowids(struct reading *reading) {
    struct bytes in = bytes_of(buffer_slice(&reading->after));
    uint64_t expected = reading->key_hash;
    TRY(query_each(reading->handle, take_key_hash, reading,
                   "SELECT * FROM main.\"%w\" WHERE %s = %lld", reading->read->relation->table,
                   reading->terms[0].sql, (long long)value_read(&in).integer));
    if (reading->key_hash)
        return scan_reordered();
    reading->key_hash = expected;
    return NULL;
}

static struct error *take_cursor(struct reading *reading) {
    struct bytes in = bytes_of(buffer_slice(&reading->read->from));
    bool is_same_schema = (int64_t)bytes_varint(&in) == reading->schema_version;
    reading->key_hash = bytes_varint(&in);
    struct slice last = value_take(&in);
    buffer_put(&reading->last, last.data, last.size);
    buffer_put(&reading->after, in.at, bytes_left(&in));
    return is_same_schema || !reading->by_rowid ? NULL : check_rowids(reading);
}

static int is_overdue(void *data) {
    const struct reading *reading = data;
    int64_t allowed_us = (int64_t)(SCAN_TIMEOUT_MS << reading->read->timeout_doublings) * 1000;
    return interrupt_raised(reading->read->interrupt) ||
           clock_monotonic_us() - reading->started_us > allowed_us;
}

static struct error *read_range(struct reading *reading) {
    struct scan_read *read = reading->read;
    bool from_start = !read->from.size;
    TRY(query_integer(reading->handle, &reading->schema_version, "PRAGMA main.schema_version"));
    TRY(find_order(reading));
    TRY(from_start ? find_last(reading) : take_cursor(reading));
    struct buffer values = {0};
    buffer_put(&values, reading->last.data, reading->last.size);
    buffer_put(&values, reading->after.data, reading->after.size);
    reading->started_us = clock_monotonic_us();
    sqlite3_progress_handler(reading->handle, STEPS_BETWEEN_CHECKS, is_overdue, reading);
    struct error *error = NULL;
    for (size_t runs = from_start ? 1 : reading->term_count; runs && !error && !reading->stopped;)
        error = read_run(reading, &values, --runs, from_start);
    sqlite_set_interrupt(reading->handle, read->interrupt);
    buffer_free(&values);
    if (error_has_code(error, "SQLITE_INTERRUPT") && !interrupt_raised(read->interrupt)) {
        error_free(error);
        reading->stopped = true;
        error = read->examined ? NULL : scan_slow();
    }
    TRY(error);
    read->ended = !reading->stopped;
    read->busy_us = clock_monotonic_us() - reading->started_us;
    mark(reading);
    return NULL;
}

/* Two tables with the same columns may have swapped names, which the journal learns a moment later.
 * Until then, one table's rows would be read under the other's mask. A trigger keeps its name when
 * its table is renamed, so the name of ours shows whether that has happened. */
static struct error *check_not_renamed(struct reading *reading) {
    const struct sqlite_source *source = reading->source;
    const char *table = reading->read->relation->table;
    if (source->method != &triggers_method || !config_get(source->entry->config, "mask"))
        return NULL;
    bool is_same;
    TRY(query_exists(reading->handle, &is_same,
                     "SELECT 1 FROM main.sqlite_schema WHERE tbl_name = %Q COLLATE NOCASE"
                     "  AND name = 'moontail_%q_insert_%q' COLLATE NOCASE",
                     table, source->tag, table));
    return is_same ? NULL : scan_busy(SCAN_AWAITS_DEFINITION);
}

/* Changes always carry whole rows here, so only a lookup asks for rows by their keys. */
static struct error *read_keys(struct reading *reading) {
    const struct relation *relation = reading->read->relation;
    for (struct bytes in = bytes_of(buffer_slice(&reading->read->from)); bytes_left(&in);) {
        begin_select(reading);
        buffer_put_text(&reading->sql, " WHERE 1");
        buffer_clear(&reading->after);
        for (size_t i = 0; i < relation->column_count; i++) {
            if (!relation->columns[i].key)
                continue;
            struct slice value = value_take(&in);
            buffer_put(&reading->after, value.data, value.size);
            buffer_put_text(&reading->sql, " AND ");
            sqlite_put_identifier(&reading->sql, relation->columns[i].name);
            buffer_put_text(&reading->sql, " IS ?");
        }
        TRY(take_rows(reading, &reading->after));
    }
    return NULL;
}

static struct error *read_in_transaction(struct reading *reading) {
    struct scan_read *read = reading->read;
    int64_t end;
    read->low.sequence = source_head(source_of(reading->source->entry));
    TRY(outbox_end(reading->handle, reading->source->tag, &end));
    read->low.cutoff = read->position = (uint64_t)end;
    TRY(check_definition(reading));
    TRY(check_not_renamed(reading));
    if (read->extent != SCAN_KEYS &&
        pending_tables_has(reading->source->pending, read->relation->table))
        return scan_busy(AWAITS_BLOB_SUMS);
    if (read->where)
        TRY(check_condition(reading->handle, read->relation, read->where));
    if (read->extent == SCAN_RANGE)
        return read_range(reading);
    if (read->extent == SCAN_KEYS)
        return read_keys(reading);
    begin_select(reading);
    return take_rows(reading, &reading->after);
}

static struct error *read_table(void *self, void **session, struct scan_read *read) {
    struct reading reading = {.source = self, .read = read};
    struct error *error = take_handle(self, session, read->interrupt, BORROW_MS, &reading.handle);
    if (!error) {
        error = sqlite_exec(reading.handle, "BEGIN");
        if (!error)
            error = query_finish(reading.handle, read_in_transaction(&reading));
        return_handle(self, reading.handle, read->interrupt);
    }
    for (size_t i = 0; i < reading.term_count; i++)
        sqlite3_free(reading.terms[i].sql);
    free(reading.terms);
    buffer_free(&reading.last);
    buffer_free(&reading.after);
    buffer_free(&reading.sql);
    buffer_free(&reading.row);
    buffer_free(&reading.cursor);
    bool lacks_turn = error && error->kind == ERROR_TIMEOUT && !error_has_code(error, SCAN_SLOW);
    if (!lacks_turn && !error_has_code(error, "SQLITE_BUSY"))
        return error;
    error_free(error);
    return scan_busy(lacks_turn ? "a script's open transaction" : "another connection's lock");
}

/* Scans get one thread. All the readers in a process share one lock on the file, so two threads
 * whose reads kept overlapping could keep a writer out for ever. */
const struct scan_driver sqlite_scans = {
    .threads = 1,
    .read = read_table,
    .estimate = estimate,
    .close = close_session,
};
