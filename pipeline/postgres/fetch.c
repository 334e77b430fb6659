/* Reads the columns that an update left out from the table's current row. */
#include "data/postgres/decode.h"
#include "data/postgres/params.h"
#include "pipeline/postgres/scan_plan.h"
#include "pipeline/postgres/visibility.h"
#include "runtime/base/clock.h"
#include "runtime/loop/timer.h"

enum { VISIBLE_WAIT_MS = 30000, LONGEST_POLL_MS = 100 };

struct lookup {
    struct buffer sql; /* in the server's encoding */
    struct buffer key; /* encoded values */
    size_t key_count;
    const struct pg_type *types[PG_MAX_KEY_COLUMNS];
    struct pg_type arrays[PG_MAX_KEY_COLUMNS];
    struct pg_params params;
    PGresult *result;
};

static void put_wanted(struct buffer *sql, const struct relation *relation, struct slice row) {
    const char *separator = "SELECT ";
    for (struct unchanged walk = unchanged_in(row); unchanged_next(&walk);) {
        buffer_put_text(sql, separator);
        pg_put_identifier(sql, relation->columns[walk.column].name);
        separator = ", ";
    }
    buffer_put_text(sql, " FROM ");
    pg_put_table_name(sql, relation);
}

/* Leaves the key empty if the row does not have all of one. */
static struct error *put_key(struct lookup *lookup, struct pg_connection *connection,
                             struct buffer *sql, const struct relation *relation,
                             struct slice row) {
    size_t count = 0;
    for (const struct column *key; (key = relation_key(relation, count + 1)); count++) {
        struct slice value = row_column(row, (size_t)(key - relation->columns));
        if (count == PG_MAX_KEY_COLUMNS || !value_is_sent(value_tag_of(value)))
            return NULL;
        TRY(pg_type_find(connection, key->base_type, &lookup->types[count]));
        lookup->arrays[count] = (struct pg_type){.form = PG_ARRAY, .element = lookup->types[count]};
        if (key->is_array)
            lookup->types[count] = &lookup->arrays[count];
        buffer_put(&lookup->key, value.data, value.size);
        buffer_put_text(sql, count ? " AND " : " WHERE ");
        pg_put_identifier(sql, key->name);
        buffer_printf(sql, " = $%zu", count + 1);
    }
    lookup->key_count = count;
    return NULL;
}

/* Leaves the result NULL if the row cannot be looked for. */
static struct error *look_up(struct lookup *lookup, struct pg_connection *connection,
                             const struct relation *relation, struct slice row) {
    struct buffer sql = {0};
    put_wanted(&sql, relation, row);
    struct error *error = put_key(lookup, connection, &sql, relation, row);
    if (!error)
        error = pg_from_utf8(&connection->encoding, buffer_slice(&sql), &lookup->sql);
    buffer_free(&sql);
    size_t count = lookup->key_count;
    if (error || count == 0)
        return error;
    struct pg_params *params = &lookup->params;
    TRY(pg_params_fill(params, connection, buffer_slice(&lookup->key), lookup->types, count));
    if (!PQsendQueryParams(connection->raw, buffer_text(&lookup->sql), (int)count, NULL,
                           params->values, params->sizes, params->formats, 0))
        return pg_error(connection, NULL);
    error = pg_last_result(connection, &lookup->result);
    if (!pg_error_is(error, "42P01") && !pg_error_is(error, "42703"))
        return error;
    error_free(error); /* the table or the column is gone */
    return NULL;
}

static struct error *put_row(struct pg_connection *connection, const PGresult *result,
                             const struct relation *relation, struct slice row,
                             struct buffer *out) {
    struct bytes in = bytes_of(row);
    int field = 0;
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice value = value_take(&in);
        if (value_tag_of(value) != VALUE_UNCHANGED || PQntuples(result) != 1) {
            buffer_put(out, value.data, value.size);
            continue;
        }
        const struct pg_type *type;
        TRY(pg_type_find(connection, PQftype(result, field), &type));
        const char *text = pg_text(result, 0, field++);
        if (text)
            pg_decode(connection, type, slice_of(text), out);
        else
            value_put_tag(out, VALUE_NULL);
    }
    return NULL;
}

/* Until a change is visible, the table still has the values from before it. */
static struct error *await_visible(struct pg_source *source, uint64_t sequence) {
    int64_t deadline = clock_monotonic_ms() + VISIBLE_WAIT_MS;
    for (uint64_t attempt = 1;; attempt++) {
        struct error *error = pg_prove_visible(source, source->queries, sequence);
        if (!error_has_code(error, SCAN_BUSY))
            return error;
        if (clock_monotonic_ms() > deadline)
            return error_wrap(error, "unchanged values have waited %d s for",
                              VISIBLE_WAIT_MS / 1000);
        error_free(error);
        TRY(interrupt_wait(source->queries->interrupt, -1, 0,
                           (int)backoff_ms(1, LONGEST_POLL_MS, attempt), NULL));
    }
}

struct error *pg_fetch(void *self, const struct interrupt *interrupt, uint64_t sequence,
                       const struct relation *relation, struct slice row, struct buffer *out) {
    struct pg_source *source = self;
    TRY(pg_source_queries(source, interrupt));
    TRY(await_visible(source, sequence));

    struct lookup lookup = {0};
    struct error *error = look_up(&lookup, source->queries, relation, row);
    if (!error)
        error = put_row(source->queries, lookup.result, relation, row, out);
    PQclear(lookup.result);
    pg_params_free(&lookup.params);
    buffer_free(&lookup.key);
    buffer_free(&lookup.sql);
    return error;
}
