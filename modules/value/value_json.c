#include "modules/value/value_json.h"

void value_write_json(struct json_writer *json, struct value value) {
    switch (value.tag) {
    case VALUE_FALSE:
    case VALUE_TRUE:
        json_boolean(json, value.tag == VALUE_TRUE);
        break;
    case VALUE_INTEGER:
        json_integer(json, value.integer);
        break;
    case VALUE_FLOAT:
        json_double(json, value.real);
        break;
    case VALUE_TEXT:
    case VALUE_MASKED:
    case VALUE_MASKED_CHANGED:
        json_string(json, value.bytes);
        break;
    case VALUE_BYTES:
        json_base64(json, value.bytes);
        break;
    case VALUE_JSON:
        json_embed(json, value.bytes);
        break;
    case VALUE_ARRAY:
        json_open(json, '[');
        for (struct bytes in = bytes_of(value.bytes); bytes_left(&in);)
            value_write_json(json, value_read(&in));
        json_close(json, ']');
        break;
    default:
        json_null(json);
    }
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
