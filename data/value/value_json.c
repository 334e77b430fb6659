#include "data/value/value_json.h"

void elements_write_json(struct json_writer *json, struct slice elements) {
    json_open(json, '[');
    for (struct bytes in = bytes_of(elements); bytes_left(&in);)
        value_write_json(json, value_read(&in));
    json_close(json, ']');
}

void row_write_json(struct json_writer *json, const struct relation *relation, struct slice row) {
    struct bytes in = bytes_of(row);
    json_open(json, '{');
    for (size_t i = 0; i < relation->column_count; i++) {
        struct value value = value_read(&in);
        if (value_is_sent(value.tag)) {
            json_raw_key(json, relation->columns[i].json_key);
            value_write_json(json, value);
        }
    }
    json_close(json, '}');
}
