#include "consumers/kafka/format/compose.h"

#include <math.h>

#include "consumers/kafka/format/encode.h"
#include "pipeline/event/change.h"

static void put_buffer(struct buffer *out, const struct buffer *text) {
    buffer_put(out, text->data, text->size);
}

bool compose_changes_key(const struct layout *layout, const struct event *event) {
    for (size_t i = 0; event->op == OP_UPDATE && event->before.data && i < layout->key_count; i++) {
        struct slice old = row_column(event->before, layout->key[i]);
        struct slice new = row_column(event->after, layout->key[i]);
        if (value_is_sent(value_tag_of(old)) && value_is_sent(value_tag_of(new)) &&
            !slice_equal(old, new))
            return true;
    }
    return false;
}

void compose_key(struct buffer *out, const struct layout *layout, struct slice row,
                 struct slice fallback) {
    struct json_writer json = {.out = out};
    json_open(&json, '{');
    for (size_t i = 0; i < layout->key_count; i++) {
        size_t column = layout->key[i];
        struct slice encoded = row_column(row, column);
        if (!value_is_sent(value_tag_of(encoded)))
            encoded = row_column(fallback, column);
        struct bytes in = bytes_of(encoded);
        json_raw_key(&json, layout->relation->columns[column].json_key);
        encode_value(&json, layout->fields[column], value_read(&in));
    }
    json_close(&json, '}');
}

/* A reader takes a dynamic column's value for what its JSON says, or for bytes if it is a BLOB. */
static bool reads_back(const struct column *column, struct value value) {
    if (!column_is_dynamic(column) || value.tag == VALUE_NULL)
        return true;
    return (value.tag == VALUE_BYTES) == column_is_blob(column) &&
           (value.tag != VALUE_FLOAT || isfinite(value.real));
}

/* A reader expects an old row to carry the replica identity, and nothing else. */
static bool write_column(struct json_writer *json, const struct column *column, struct field field,
                         struct value value, bool is_after) {
    json_raw_key(json, column->json_key);
    if (value.tag == VALUE_UNSENT && !is_after) {
        field_write_absent(json, field);
        return !column->identity;
    }
    return encode_value(json, field, value) && reads_back(column, value) &&
           (is_after || column->identity);
}

static void write_row(struct composed *composed, const struct layout *layout,
                      const struct draft *draft, bool is_after) {
    struct json_writer json = {.out = &composed->value};
    struct slice row = is_after ? draft->after : draft->before;
    if (!row.data) {
        json_null(&json);
        return;
    }
    json_open(&json, '{');
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < layout->relation->column_count; i++) {
        const char *start = in.at;
        struct value value = value_read(&in);
        if (write_column(&json, &layout->relation->columns[i], layout->fields[i], value, is_after))
            continue;
        struct slice exact = {start, (size_t)(in.at - start)};
        if (is_after && value.tag == VALUE_UNCHANGED && draft->fetched.data)
            exact = row_column(draft->fetched, i);
        bytes_put_varint(&composed->exact, 2 * i + is_after);
        buffer_put(&composed->exact, exact.data, exact.size);
    }
    json_close(&json, '}');
}

static void put_unless_zero(struct buffer *out, uint64_t number) {
    if (number)
        buffer_put_integer(out, (int64_t)number);
    else
        buffer_put_text(out, "null");
}

static void put_finer_times(struct buffer *out, int64_t us) {
    buffer_put_text(out, ",\"ts_us\":");
    buffer_put_integer(out, us);
    buffer_put_text(out, ",\"ts_ns\":");
    buffer_put_integer(out, us * 1000);
}

/* A JSON list in a string: the commit's position, and the change's. */
static void put_sequence(struct buffer *out, const struct event *event, uint64_t own) {
    if (event->in_snapshot) {
        buffer_put_text(out, "\"[null,\\\"");
    } else {
        buffer_put_text(out, "\"[\\\"");
        buffer_put_integer(out, (int64_t)event->transaction.position);
        buffer_put_text(out, "\\\",\\\"");
    }
    buffer_put_integer(out, (int64_t)own);
    buffer_put_text(out, "\\\"]\"");
}

static void write_source(struct buffer *out, const struct layout *layout,
                         const struct draft *draft) {
    const struct event *event = draft->event;
    bool has_lsn = layout->publisher->has_lsn;
    put_buffer(out, &layout->source_text[0]);
    buffer_put_integer(out, event->transaction.time_us / 1000);
    buffer_put_text(out, ",\"snapshot\":\"");
    buffer_put_text(out, draft->snapshot);
    buffer_put_byte(out, '"');
    put_buffer(out, &layout->source_text[1]);
    put_sequence(out, event, has_lsn ? change_lsn(event) : event->ordinal);
    put_finer_times(out, event->transaction.time_us);
    put_buffer(out, &layout->source_text[2]);
    put_unless_zero(out, event->transaction.xid);
    buffer_put_text(out, ",\"lsn\":");
    put_unless_zero(out, has_lsn ? change_lsn(event) : 0);
    buffer_put_text(out, ",\"xmin\":null,\"origin\":null,\"origin_lsn\":null}");
}

static void write_value(struct composed *composed, const struct layout *layout,
                        const struct draft *draft) {
    struct buffer *out = &composed->value;
    put_buffer(out, &layout->value_start);
    buffer_put_text(out, "{\"before\":");
    write_row(composed, layout, draft, false);
    buffer_put_text(out, ",\"after\":");
    write_row(composed, layout, draft, true);
    write_source(out, layout, draft);
    buffer_put_text(out, ",\"transaction\":null,\"op\":\"");
    buffer_put_byte(out, OP_LETTERS[draft->op]);
    buffer_put_text(out, "\",\"ts_ms\":");
    buffer_put_integer(out, draft->now_us / 1000);
    put_finer_times(out, draft->now_us);
    buffer_put_text(out, layout->publisher->schemas ? "}}" : "}");
}

void compose_message(struct composed *composed, struct layout *layout, const struct draft *draft) {
    buffer_clear(&composed->key);
    buffer_clear(&composed->value);
    buffer_clear(&composed->exact);
    buffer_clear(&composed->exact_header);
    layout_fit(layout, draft->before, draft->after);
    if (layout->key_count && draft->op != OP_TRUNCATE) {
        put_buffer(&composed->key, &layout->key_start);
        compose_key(&composed->key, layout, draft->after.data ? draft->after : draft->before,
                    draft->event->before);
        buffer_put_text(&composed->key, layout->publisher->schemas ? "}" : "");
    }
    write_value(composed, layout, draft);
    if (composed->exact.size)
        buffer_put_base64(&composed->exact_header, buffer_slice(&composed->exact));
}

struct slice compose_truncate_key(const struct publisher *publisher) {
    if (!publisher->schemas)
        return slice_of("{\"__truncate\":true}");
    return slice_of("{\"schema\":{\"type\":\"struct\",\"fields\":[{\"type\":\"boolean\","
                    "\"optional\":false,\"field\":\"__truncate\"}],\"optional\":false,"
                    "\"name\":\"moontail.TruncateKey\"},\"payload\":{\"__truncate\":true}}");
}

void composed_free(struct composed *composed) {
    buffer_free(&composed->key);
    buffer_free(&composed->value);
    buffer_free(&composed->exact);
    buffer_free(&composed->exact_header);
}
