#include "pipeline/event/describe.h"

#include "data/value/value_json.h"

static void write_key(struct buffer *out, const struct relation *relation, struct slice row) {
    struct json_writer json = {.out = out};
    json_open(&json, '{');
    const struct column *column;
    for (unsigned key_ordinal = 1; (column = relation_key(relation, key_ordinal)); key_ordinal++) {
        struct bytes in = bytes_of(row_column(row, (size_t)(column - relation->columns)));
        json_raw_key(&json, column->json_key);
        value_write_json(&json, value_read(&in));
    }
    json_close(&json, '}');
}

void event_describe(struct buffer *out, const struct event *event) {
    if (!event->relation) {
        buffer_put_text(out, "a malformed message");
        return;
    }
    const char *what = event->op == OP_SCHEMA ? "schema change" : op_name(event->op);
    buffer_printf(out, "the %s of %s", event->op == OP_SNAPSHOT ? "row" : what,
                  event->relation->name);
    struct slice row = event->after.data ? event->after : event->before;
    if (event->op != OP_SCHEMA && row.data && relation_key(event->relation, 1)) {
        buffer_put_byte(out, ' ');
        write_key(out, event->relation, row);
    }
}
