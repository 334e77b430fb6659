/* The driver's side of scans. A range is one round trip and one transaction, which locks the table,
 * copies rows in the order of the primary key, and observes the server before and after.
 *
 *   cursor = sized collations, sized last key, sized key so far
 *   key    = the text of each of its columns, with a NUL
 *
 * The last key is the greatest when the scan began. Rows beyond it came as changes, and a scan that
 * went after them might never end. */
#include <inttypes.h>

#include "data/postgres/params.h"
#include "pipeline/postgres/partitions.h"
#include "pipeline/postgres/scan_plan.h"
#include "pipeline/postgres/visibility.h"
#include "runtime/base/clock.h"

/* A statement that waits to send its rows ignores its timeout, so a dead link must end it. */
#define SESSION_SETTINGS                                                                           \
    "SET default_transaction_read_only = on; SET lock_timeout = '50ms'; SET enable_sort = off;"    \
    "SET max_parallel_workers_per_gather = 0; SET synchronous_commit = off;"                       \
    "SET tcp_user_timeout = '10s'"

struct reading {
    struct pg_source *source;
    struct pg_connection *connection;
    struct scan_read *read;
    struct pg_scan_plan *plan;
    struct pg_probe probe;
    struct pg_copy copy;
    struct buffer sql;

    struct buffer last;
    struct buffer after;
    struct buffer upper; /* the end of this range */
    struct buffer cursor;

    char *taken_line;
    uint64_t rows;
    bool cut_short;
    PGresult *observed;
};

static struct error *open_session(struct pg_source *source, void **session,
                                  const struct interrupt *interrupt) {
    struct pg_connection *connection = *session;
    if (connection && pg_alive(connection))
        return NULL;
    pg_close(connection);
    *session = NULL;
    TRY(pg_connect(source->config, PG_FOR_CAPTURE, interrupt, &connection));
    *session = connection;
    struct error *error = pg_query(connection, NULL, SESSION_SETTINGS, NULL);
    connection->broken |= error != NULL;
    return error;
}

static void close_session(void *session) {
    pg_close(session);
}

static void begin_statement(struct reading *reading) {
    buffer_clear(&reading->sql);
    buffer_printf(&reading->sql, "SET LOCAL statement_timeout = %d;",
                  SCAN_TIMEOUT_MS << reading->read->timeout_doublings);
}

static const char *key_name(const struct reading *reading, size_t index) {
    return reading->read->relation->columns[reading->plan->key[index].column].name;
}

static void put_key_columns(struct reading *reading, const char *suffix) {
    for (size_t i = 0; i < reading->plan->key_count; i++) {
        buffer_put_text(&reading->sql, i ? ", " : "");
        pg_put_identifier(&reading->sql, key_name(reading, i));
        buffer_put_text(&reading->sql, suffix);
    }
}

/* Both sides get the type under any domain, for which Postgres can always find the operator. */
static void put_bound(struct reading *reading, const char *comparison, const struct buffer *key) {
    struct buffer *sql = &reading->sql;
    const struct pg_scan_plan *plan = reading->plan;
    if (!key->size)
        return;
    for (size_t i = 0; i < plan->key_count; i++) {
        buffer_put_text(sql, i ? ", " : " AND (");
        pg_put_identifier(sql, key_name(reading, i));
        buffer_printf(sql, "::%s", plan->key[i].type);
    }
    buffer_printf(sql, ") %s (", comparison);
    struct bytes in = bytes_of(buffer_slice(key));
    for (size_t i = 0; i < plan->key_count; i++) {
        buffer_put_text(sql, i ? ", " : "");
        pg_put_literal(sql, bytes_string(&in));
        buffer_printf(sql, "::%s", plan->key[i].type);
    }
    buffer_put_byte(sql, ')');
}

/* Finds the key at `offset` among those that are left, in an order; or none. */
static struct error *find_key(struct reading *reading, const char *order, uint64_t offset,
                              struct buffer *key) {
    struct buffer *sql = &reading->sql;
    begin_statement(reading);
    buffer_put_text(sql, "SELECT ");
    put_key_columns(reading, "");
    pg_put_from(sql, reading->read->relation, reading->plan->partitioned);
    buffer_put_text(sql, " WHERE true");
    put_bound(reading, ">", &reading->after);
    put_bound(reading, "<=", &reading->last);
    buffer_put_text(sql, " ORDER BY ");
    put_key_columns(reading, order);
    buffer_printf(sql, " OFFSET %" PRIu64 " LIMIT 1", offset);
    PGresult *result;
    TRY(pg_run(reading->connection, &result, sql));
    for (int i = 0; PQntuples(result) && i < PQnfields(result); i++)
        buffer_put(key, PQgetvalue(result, 0, i), (size_t)PQgetlength(result, 0, i) + 1);
    PQclear(result);
    return NULL;
}

static void take_part(struct bytes *in, struct buffer *part) {
    struct slice bytes = bytes_sized(in);
    buffer_put(part, bytes.data, bytes.size);
}

/* Finds the keys that bound this range. With a condition, a LIMIT on rows would not limit the time,
 * since any number of rows may fail it. So the range then also gets an upper key. */
static struct error *bound_range(struct reading *reading) {
    const struct scan_read *read = reading->read;
    if (read->from.size) {
        struct bytes in = bytes_of(buffer_slice(&read->from));
        if (!slice_equal(bytes_sized(&in), slice_of(reading->plan->collations)))
            return scan_reordered();
        take_part(&in, &reading->last);
        take_part(&in, &reading->after);
    } else {
        TRY(find_key(reading, " DESC", 0, &reading->last));
    }
    return reading->plan->condition.size ? find_key(reading, "", read->span - 1, &reading->upper)
                                         : NULL;
}

static struct error *put_value(struct reading *reading, const struct pg_type *type,
                               struct slice value) {
    struct pg_params params = {0};
    struct error *error = pg_params_fill(&params, reading->connection, value, &type, 1);
    if (!error && params.formats[0]) {
        buffer_put_text(&reading->sql, "E'\\\\x");
        buffer_put_hex(&reading->sql, (struct slice){params.values[0], (size_t)params.sizes[0]});
        buffer_put_byte(&reading->sql, '\'');
    } else if (!error) {
        struct slice text = slice_of(params.values[0] ? params.values[0] : "");
        pg_put_literal(&reading->sql, pg_to_utf8(&reading->connection->encoding, text).data);
    }
    pg_params_free(&params);
    return error;
}

static const char *type_of_key(const struct pg_scan_plan *plan, size_t column) {
    for (size_t i = 0; i < plan->key_count; i++)
        if (plan->key[i].column == column)
            return plan->key[i].type;
    return NULL;
}

static struct error *put_keys(struct reading *reading) {
    const struct relation *relation = reading->read->relation;
    struct buffer *sql = &reading->sql;
    buffer_put_text(sql, " AND (false");
    for (struct bytes in = bytes_of(buffer_slice(&reading->read->from)); bytes_left(&in);) {
        buffer_put_text(sql, " OR true");
        for (size_t i = 0; i < relation->column_count; i++) {
            if (reading->read->is_lookup ? !relation->columns[i].key
                                         : !scan_matches_on(relation, &relation->columns[i]))
                continue;
            const char *type = type_of_key(reading->plan, i), *cast = type ? "::" : "";
            buffer_put_text(sql, " AND ");
            pg_put_identifier(sql, relation->columns[i].name);
            buffer_printf(sql, "%s%s = ", cast, type ? type : "");
            TRY(put_value(reading, reading->plan->columns[i].type, value_take(&in)));
            buffer_printf(sql, "%s%s", cast, type ? type : "");
        }
    }
    buffer_put_byte(sql, ')');
    return NULL;
}

static struct error *put_copy(struct reading *reading) {
    const struct scan_read *read = reading->read;
    struct buffer *sql = &reading->sql;
    buffer_put_text(sql, "COPY (");
    pg_put_select(sql, read->relation, reading->plan->partitioned);
    buffer_printf(sql, " WHERE true%s", buffer_text(&reading->plan->condition));
    if (read->extent == SCAN_KEYS)
        TRY(put_keys(reading));
    if (read->extent == SCAN_RANGE) {
        put_bound(reading, ">", &reading->after);
        put_bound(reading, "<=", reading->upper.size ? &reading->upper : &reading->last);
        buffer_put_text(sql, " ORDER BY ");
        put_key_columns(reading, "");
        buffer_printf(sql, " LIMIT %" PRIu64, reading->last.size ? read->limit : 0);
    }
    buffer_put_text(sql, ") TO STDOUT;");
    return NULL;
}

/* Unlike LOCK, an empty SELECT needs no more rights than the reading will. */
static void put_lock(struct reading *reading) {
    pg_put_select(&reading->sql, reading->read->relation, reading->plan->partitioned);
    buffer_put_text(&reading->sql, " LIMIT 0;");
}

static void mark(struct reading *reading, const struct buffer *key) {
    struct buffer *cursor = &reading->cursor;
    buffer_clear(cursor);
    bytes_put_sized(cursor, slice_of(reading->plan->collations));
    bytes_put_sized(cursor, buffer_slice(&reading->last));
    bytes_put_sized(cursor, buffer_slice(key));
    reading->read->mark(reading->read, buffer_slice(cursor));
}

/* The key is kept as Postgres wrote it, so that it reads back as exactly the same value. */
static void mark_taken_row(struct reading *reading) {
    buffer_clear(&reading->after);
    for (size_t i = 0; i < reading->plan->key_count; i++) {
        struct slice text =
            pg_copy_field(&reading->copy, reading->taken_line, reading->plan->key[i].column);
        text = pg_to_utf8(&reading->connection->encoding, text);
        buffer_put(&reading->after, text.data, text.size);
        buffer_put_byte(&reading->after, '\0');
    }
    mark(reading, &reading->after);
}

/* Rows for which there is no room are read and dropped. The timeout ends a long run of them. */
static struct error *take_rows(struct reading *reading) {
    struct scan_read *read = reading->read;
    struct pg_copy *copy = &reading->copy;
    read->row_is_spent = true;
    for (;;) {
        TRY(pg_copy_next(copy));
        if (!copy->line)
            return NULL;
        if (reading->cut_short)
            continue;
        TRY(pg_copy_decode(copy, reading->plan->columns, read->relation->column_count));
        TRY(read->row(read, buffer_slice(&copy->row)));
        reading->cut_short = read->room == SCAN_ROOM_FULL;
        if (reading->cut_short)
            continue;
        reading->rows++;
        PQfreemem(reading->taken_line);
        reading->taken_line = copy->line;
        copy->line = NULL;
        if (read->room == SCAN_ROOM_MARK)
            mark_taken_row(reading);
    }
}

/* The statements of a range that give rows, in their order. */
enum { OBSERVED_BEFORE, LOCKED, COLLATIONS, OBSERVED_AFTER };

/* `*refusal` is why the rows that follow are of no use. */
static void take_answer(struct reading *reading, int statement, PGresult *result,
                        struct error **refusal) {
    struct scan_read *read = reading->read;
    if (statement == OBSERVED_AFTER) {
        reading->observed = result;
        return;
    }
    if (!*refusal && statement == OBSERVED_BEFORE) {
        pg_seen_below(reading->source, result);
        *refusal = pg_probe_end(reading->source, &reading->probe, result, 0, &read->low.sequence);
        read->low.sequence = read->low.sequence > read->needed ? read->low.sequence : read->needed;
    } else if (!*refusal) {
        bool fits = statement == LOCKED
                        ? pg_scan_plan_fits(reading->plan, result)
                        : strcmp(pg_text(result, 0, 0), reading->plan->collations) == 0;
        *refusal = fits ? NULL : scan_busy(SCAN_AWAITS_DEFINITION);
    }
    reading->cut_short = *refusal;
    PQclear(result);
}

static struct error *take_results(struct reading *reading, struct error **refusal) {
    int64_t started_us = 0;
    for (int statement = 0;;) {
        PGresult *result;
        struct error *error = pg_next_result(reading->connection, &result);
        if (!started_us)
            started_us = clock_monotonic_us();
        if (error || !result) {
            reading->read->busy_us += clock_monotonic_us() - started_us;
            return error;
        }
        ExecStatusType status = PQresultStatus(result);
        if (status == PGRES_TUPLES_OK)
            take_answer(reading, statement++, result, refusal);
        else
            PQclear(result);
        if (status == PGRES_COPY_OUT)
            TRY(take_rows(reading));
    }
}

/* While the table is locked, a partition can be attached but not detached. So a list that is made
 * after the read includes every partition that was read. */
static void put_last_observation(struct reading *reading) {
    buffer_put_text(&reading->sql, PG_OBSERVE);
    if (reading->plan->partitioned)
        buffer_printf(&reading->sql, ", " PG_PARTITIONS_OF, reading->plan->oid);
}

static struct error *check_partitions(const struct reading *reading) {
    if (!reading->plan->partitioned)
        return NULL;
    return pg_partitions_check(reading->source->partitions, reading->plan->oid,
                               pg_text(reading->observed, 0, PQnfields(reading->observed) - 1));
}

static struct error *observe(struct reading *reading) {
    buffer_clear(&reading->sql);
    put_last_observation(reading);
    PQclear(reading->observed);
    return pg_run(reading->connection, &reading->observed, &reading->sql);
}

static struct error *send_range(struct reading *reading) {
    struct buffer *sql = &reading->sql;
    begin_statement(reading);
    buffer_put_text(sql, PG_OBSERVE ";");
    put_lock(reading);
    buffer_printf(sql,
                  "SELECT ARRAY(SELECT attcollation FROM pg_catalog.pg_attribute WHERE attrelid ="
                  " %u::oid AND attnum = ANY ('%s'::int2[]) ORDER BY attnum);",
                  reading->plan->oid, buffer_text(&reading->plan->key_numbers));
    TRY(put_copy(reading));
    put_last_observation(reading);
    struct buffer encoded = {0};
    struct error *error = pg_put_statement(reading->connection, buffer_text(sql), &encoded);
    if (!error && !PQsendQuery(reading->connection->raw, encoded.data))
        error = pg_error(reading->connection, NULL);
    buffer_free(&encoded);
    return error;
}

/* If the statement times out after some rows, those are kept as a shorter range. */
static struct error *copy_range(struct reading *reading) {
    struct error *refusal = NULL;
    TRY(send_range(reading));
    struct error *error = take_results(reading, &refusal);
    if (refusal || (pg_error_is(error, "57014") && reading->rows)) {
        error_free(error);
        TRY(refusal);
        reading->cut_short = true;
        return observe(reading);
    }
    return error;
}

static struct error *read_range(struct reading *reading) {
    struct scan_read *read = reading->read;
    if (read->extent == SCAN_RANGE)
        TRY(bound_range(reading));
    TRY(copy_range(reading));
    TRY(check_partitions(reading));
    read->position = pg_seen_below(reading->source, reading->observed);
    read->keys_repeat = reading->plan->deferrable && relation_identified_by_key(read->relation);
    if (read->extent == SCAN_KEYS) {
        read->ended = !reading->cut_short;
        read->examined = read->span;
    } else if (reading->cut_short || reading->rows == read->limit) {
        read->examined = reading->rows;
        mark_taken_row(reading);
    } else {
        read->ended = !reading->upper.size;
        read->examined = read->span;
        mark(reading, &reading->upper);
    }
    return NULL;
}

/* A table that is rewritten after a snapshot was taken looks empty to that snapshot. This checks
 * that it did not happen before the lock was granted. */
static struct error *check_unmoved(struct reading *reading) {
    struct relation *table = relation_create("", "");
    table->id = reading->plan->oid;
    PGresult *result;
    struct error *error = pg_query_tables(reading->connection, &result, "moved",
                                          &(struct relations){&table, 1}, NULL);
    if (!error && PQntuples(result))
        error = scan_busy(SCAN_AWAITS_LOCK);
    PQclear(result);
    relation_release(table);
    return error;
}

static struct error *read_whole(struct reading *reading) {
    struct pg_connection *connection = reading->connection;
    struct scan_read *read = reading->read;
    TRY(pg_begin_at_cutoff(reading->source, connection, read->needed, &read->position));
    put_lock(reading);
    PGresult *selected;
    TRY(pg_run(connection, &selected, &reading->sql));
    bool fits = pg_scan_plan_fits(reading->plan, selected);
    PQclear(selected);
    if (!fits)
        return scan_busy(SCAN_AWAITS_DEFINITION);
    TRY(check_unmoved(reading));
    buffer_put_text(&reading->sql, "SELECT set_config('search_path', ");
    pg_put_literal(&reading->sql, reading->plan->search_path);
    buffer_put_text(&reading->sql, ", true);");
    TRY(put_copy(reading));
    TRY(pg_run(connection, NULL, &reading->sql));
    TRY(take_rows(reading));
    TRY(pg_last_result(connection, NULL));
    TRY(observe(reading));
    TRY(check_partitions(reading));
    return pg_query(connection, NULL, "COMMIT", NULL);
}

static struct error *read_planned(struct reading *reading) {
    struct pg_connection *connection = reading->connection;
    struct scan_read *read = reading->read;
    TRY(pg_prove_visible(reading->source, connection, read->needed));
    if (!read->plan)
        TRY(pg_scan_plan_make(reading->source, connection, read));
    struct pg_scan_plan *plan = reading->plan = read->plan;
    for (size_t i = 0; i < read->relation->column_count; i++)
        TRY(pg_type_find(connection, plan->columns[i].type_oid, &plan->columns[i].type));
    if (read->extent == SCAN_WHOLE)
        return read_whole(reading);
    TRY(pg_probe_begin(reading->source, connection, &reading->probe));
    if (*plan->search_path) {
        TRY(pg_set_search_path(connection, plan->search_path));
        TRY(pg_clear_search_path(connection, read_range(reading)));
    } else {
        TRY(read_range(reading));
    }
    if (read->is_lookup)
        return NULL;
    return pg_request_flush(reading->source, connection, reading->observed, read->position);
}

static struct error *explain(struct error *error, const struct scan_read *read) {
    struct error *meaning = NULL;
    if (pg_error_is(error, "55P03") || pg_error_is(error, "40001") || pg_error_is(error, "40P01"))
        meaning = scan_busy(SCAN_AWAITS_LOCK);
    else if (pg_error_is(error, "57014") && read->extent != SCAN_WHOLE)
        meaning = scan_slow();
    else if ((pg_error_is(error, "42P01") || pg_error_is(error, "42703") ||
              pg_error_is(error, "3F000")) &&
             !error_has_code(error, PG_BAD_CONDITION))
        meaning = scan_busy(SCAN_AWAITS_DEFINITION);
    else if (pg_error_is(error, "42501"))
        pg_error_fix(error, "A backfill needs SELECT on the table, and BYPASSRLS if it has "
                            "row-level security");
    if (!meaning)
        return error;
    error_free(error);
    return meaning;
}

static struct error *read_table(void *self, void **session, struct scan_read *read) {
    TRY(open_session(self, session, read->interrupt));
    struct reading reading = {
        .source = self, .connection = *session, .read = read, .copy.connection = *session};
    struct error *error = read_planned(&reading);
    /* A read that failed inside a transaction must not leave its locks behind. */
    if (PQtransactionStatus(reading.connection->raw) != PQTRANS_IDLE || reading.copy.has_bloated) {
        pg_close(*session);
        *session = NULL;
    }
    PQclear(reading.observed);
    PQfreemem(reading.taken_line);
    pg_copy_free(&reading.copy);
    buffer_free(&reading.sql);
    buffer_free(&reading.last);
    buffer_free(&reading.after);
    buffer_free(&reading.upper);
    buffer_free(&reading.cursor);
    return explain(error, read);
}

static struct error *estimate(void *self, void **session, const struct interrupt *interrupt,
                              const struct relations *tables, const char *where, uint64_t *rows) {
    TRY(open_session(self, session, interrupt));
    return pg_estimate(*session, tables, where, rows);
}

const struct scan_driver pg_scans = {
    .threads = 4,
    .read = read_table,
    .estimate = estimate,
    .close = close_session,
    .free_plan = pg_scan_plan_free,
};
