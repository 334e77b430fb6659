/* The streaming JSON writer. It appends to a buffer that the caller owns, and places the commas:
 * call json_key before each value of an object. Its output is always valid JSON on one line. */
#pragma once

#include "runtime/base/buffer.h"

struct json_writer {
    struct buffer *out;
    bool needs_comma;
};

/* Starts a value that the caller appends to the returned buffer itself. */
static inline struct buffer *json_value(struct json_writer *json) {
    if (json->needs_comma)
        buffer_put_byte(json->out, ',');
    json->needs_comma = true;
    return json->out;
}

/* Appends text that is already one valid JSON value, on one line. */
static inline void json_raw(struct json_writer *json, struct slice text) {
    buffer_put(json_value(json), text.data, text.size);
}

static inline void json_open(struct json_writer *json, char bracket) {
    buffer_put_byte(json_value(json), bracket);
    json->needs_comma = false;
}

static inline void json_close(struct json_writer *json, char bracket) {
    buffer_put_byte(json->out, bracket);
    json->needs_comma = true;
}

/* A key that is already written as `"name":`. */
static inline void json_raw_key(struct json_writer *json, struct slice text) {
    json_raw(json, text);
    json->needs_comma = false;
}

/* A key that is a string literal and needs no escapes. */
#define JSON_KEY(json, literal) json_raw_key(json, slice_of("\"" literal "\":"))

void json_key(struct json_writer *json, struct slice name);
void json_null(struct json_writer *json);
void json_boolean(struct json_writer *json, bool value);
void json_integer(struct json_writer *json, int64_t value);
/* NaN and the infinities become the strings "NaN", "Infinity" and "-Infinity". */
void json_double(struct json_writer *json, double value);
/* Each byte that is not part of valid UTF-8 becomes U+FFFD. */
void json_string(struct json_writer *json, struct slice text);
/* A C string, or null for NULL. */
void json_text(struct json_writer *json, const char *text);
void json_base64(struct json_writer *json, struct slice bytes);
/* Embeds a well-formed JSON document that may span lines or hold bytes that are not UTF-8. */
void json_embed(struct json_writer *json, struct slice document);

/* A key and its value. */
void json_text_field(struct json_writer *json, const char *name, const char *text);
void json_integer_field(struct json_writer *json, const char *name, int64_t value);
void json_boolean_field(struct json_writer *json, const char *name, bool value);
/* A wall time in ISO 8601, to the millisecond, or null for 0. */
void json_time_field(struct json_writer *json, const char *name, int64_t time_us);
