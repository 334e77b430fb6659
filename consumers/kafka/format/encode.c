#include "consumers/kafka/format/encode.h"

#include <endian.h>

#include "consumers/kafka/format/temporal.h"
#include "data/value/value_json.h"

/* False if bytes that are not UTF-8 may have been replaced. */
static bool write_string(struct json_writer *json, struct slice text) {
    size_t start = json->out->size;
    json_string(json, text);
    size_t size = json->out->size - start;
    return size <= text.size + 3 || !memmem(json->out->data + start, size, "\\ufffd", 6);
}

/* The bits as a number, least byte first, without its leading zero bytes. */
static void write_bits(struct json_writer *json, struct slice digits) {
    uint8_t *bytes = memory_alloc(digits.size / 8 + 1);
    size_t size = 0;
    for (size_t bit = 0; bit < digits.size; bit++) {
        if (digits.data[digits.size - 1 - bit] == '1') {
            bytes[bit / 8] |= (uint8_t)(1 << bit % 8);
            size = bit / 8 + 1;
        }
    }
    json_base64(json, (struct slice){(char *)bytes, size});
    free(bytes);
}

/* "(1.5,2)" as its coordinates, and as little-endian Well-Known Binary. */
static void write_point(struct json_writer *json, struct slice text) {
    char *copy = text_copy_n(text.data, text.size), *at = copy;
    char wkb[21] = {1, 1};
    json_open(json, '{');
    for (int axis = 0; axis < 2; axis++) {
        double coordinate = *at ? strtod(at + 1, &at) : 0;
        json_key(json, slice_of(axis ? "y" : "x"));
        json_double(json, coordinate);
        uint64_t bits;
        memcpy(&bits, &coordinate, sizeof bits);
        bits = htole64(bits);
        memcpy(wkb + 5 + axis * sizeof bits, &bits, sizeof bits);
    }
    JSON_KEY(json, "wkb");
    json_base64(json, (struct slice){wkb, sizeof wkb});
    json_text_field(json, "srid", NULL);
    json_close(json, '}');
    free(copy);
}

/* `"a"=>"1", "b"=>NULL` as a string that holds a JSON object. */
static void write_hstore(struct json_writer *json, struct slice text) {
    struct buffer object = {0}, word = {0};
    struct json_writer inner = {.out = &object};
    json_open(&inner, '{');
    bool is_key = true;
    for (struct bytes in = bytes_of(text); bytes_left(&in);) {
        uint8_t byte = bytes_u8(&in);
        if (byte != '"' && byte != 'N')
            continue;
        word.size = 0;
        for (uint8_t next; byte == '"' && (next = bytes_u8(&in)) != '"' && !in.failed;)
            buffer_put_byte(&word, next == '\\' ? bytes_u8(&in) : next);
        if (is_key)
            json_key(&inner, buffer_slice(&word));
        else if (byte == '"')
            json_string(&inner, buffer_slice(&word));
        else
            json_null(&inner);
        is_key = !is_key;
    }
    json_close(&inner, '}');
    json_string(json, buffer_slice(&object));
    buffer_free(&object);
    buffer_free(&word);
}

static bool write_text(struct json_writer *json, struct field field, struct slice text) {
    if (field.form >= FORM_DATE && field.form <= FORM_INTERVAL)
        return temporal_write(json, field, text);
    switch (field.form) {
    case FORM_NUMERIC:
        return write_string(json, numeric_respell(text, NUMERIC_OF_POSTGRES));
    case FORM_BIT:
        json_boolean(json, slice_equal(text, slice_of("1")));
        return false;
    case FORM_BITS:
        write_bits(json, text);
        return false;
    case FORM_POINT:
        write_point(json, text);
        return false;
    case FORM_HSTORE:
        write_hstore(json, text);
        return false;
    default:
        return write_string(json, text);
    }
}

/* For a SQLite column that holds one type before a change and another after it. */
static void write_as_string(struct json_writer *json, struct value value) {
    struct buffer text = {0};
    value_write_json(&(struct json_writer){.out = &text}, value);
    if (text.data[0] == '"')
        json_raw(json, buffer_slice(&text));
    else
        json_string(json, buffer_slice(&text));
    buffer_free(&text);
}

/* Kafka Connect's arrays have one dimension, so the others are flattened. */
static bool write_elements(struct json_writer *json, struct field element, struct slice elements) {
    bool exact = true;
    for (struct bytes in = bytes_of(elements); bytes_left(&in);) {
        struct value value = value_read(&in);
        if (value.tag == VALUE_ARRAY)
            write_elements(json, element, value.bytes);
        exact &= value.tag != VALUE_ARRAY && encode_value(json, element, value);
    }
    return exact;
}

bool encode_value(struct json_writer *json, struct field field, struct value value) {
    if (value.tag == VALUE_NULL) {
        json_null(json);
        return true;
    }
    if (!value_is_sent(value.tag) || field.is_array != (value.tag == VALUE_ARRAY)) {
        const char *unavailable = field_unavailable(field);
        if (unavailable)
            json_raw(json, slice_of(unavailable));
        else
            field_write_absent(json, field);
        return false;
    }
    switch (value.tag) {
    case VALUE_ARRAY: {
        field.is_array = false;
        json_open(json, '[');
        bool exact = write_elements(json, field, value.bytes);
        json_close(json, ']');
        return exact && !value.integer; /* a JSON array has no first index of its own */
    }
    case VALUE_TEXT:
    case VALUE_JSON:
    case VALUE_MASKED:
    case VALUE_MASKED_CHANGED:
        return write_text(json, field, value.bytes);
    default:
        if (field.form == FORM_STRING)
            write_as_string(json, value);
        else
            value_write_json(json, value);
        return field.form != FORM_STRING;
    }
}
