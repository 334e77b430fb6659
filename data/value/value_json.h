/* Values and rows as JSON, straight from their encoding. */
#pragma once

#include "data/value/relation.h"
#include "data/value/value.h"

/* The encoded elements of an array. */
void elements_write_json(struct json_writer *json, struct slice elements);

__attribute__((always_inline)) static inline void value_write_json(struct json_writer *json,
                                                                   struct value value) {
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
        elements_write_json(json, value.bytes);
        break;
    default:
        json_null(json);
    }
}

/* An object, without the columns that were not sent. */
void row_write_json(struct json_writer *json, const struct relation *relation, struct slice row);
