#include "runtime/json/writer.h"

#include <math.h>

#include "runtime/base/clock.h"

/* The length of the valid multi-byte UTF-8 sequence at `at`, or 0. */
static size_t utf8_sequence(const unsigned char *at, const unsigned char *end) {
    size_t size = *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : 2;
    if (*at < 0xc2 || *at > 0xf4 || (size_t)(end - at) < size)
        return 0;
    unsigned lowest = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
    unsigned highest = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;
    if (at[1] < lowest || at[1] > highest)
        return 0;
    for (size_t i = 2; i < size; i++)
        if ((at[i] & 0xc0) != 0x80)
            return 0;
    return size;
}

/* Whether any of eight bytes is a control character, a quote, a backslash or not ASCII. */
static bool word_needs_escaping(const unsigned char *at) {
    const uint64_t ones = UINT64_MAX / 255;
    uint64_t word;
    memcpy(&word, at, sizeof word);
    uint64_t matches =
        (word - ones * ' ') | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) | word;
    return matches & ones * 0x80;
}

static void put_escape(struct buffer *out, unsigned char byte) {
    static const char escaped[] = "\"\\\b\f\n\r\t";
    const char *known = memchr(escaped, byte, sizeof escaped - 1);
    buffer_put_byte(out, '\\');
    if (known) {
        buffer_put_byte(out, "\"\\bfnrt"[known - escaped]);
    } else if (byte < 0x80) {
        buffer_put_text(out, "u00");
        buffer_put_hex(out, (struct slice){(const char *)&byte, 1});
    } else {
        buffer_put_text(out, "ufffd");
    }
}

/* In a document, quotes and backslashes are syntax, and control characters are white space. */
static void put_clean(struct buffer *out, struct slice text, bool is_document) {
    if (text.size == 0)
        return;
    const unsigned char *run = (const unsigned char *)text.data;
    const unsigned char *end = run + text.size;
    for (const unsigned char *at = run; at < end;) {
        size_t clean;
        if (end - at >= 8 && !word_needs_escaping(at))
            clean = 8;
        else if (*at >= 0x80)
            clean = utf8_sequence(at, end);
        else
            clean = *at >= ' ' && (is_document || (*at != '"' && *at != '\\'));
        at += clean;
        if (clean)
            continue;
        buffer_put(out, run, (size_t)(at - run));
        if (!is_document || *at >= 0x80)
            put_escape(out, *at);
        run = ++at;
    }
    buffer_put(out, run, (size_t)(end - run));
}

void json_string(struct json_writer *json, struct slice text) {
    buffer_put_byte(json_value(json), '"');
    put_clean(json->out, text, false);
    buffer_put_byte(json->out, '"');
}

void json_embed(struct json_writer *json, struct slice document) {
    put_clean(json_value(json), document, true);
}

void json_key(struct json_writer *json, struct slice name) {
    json_string(json, name);
    buffer_put_byte(json->out, ':');
    json->needs_comma = false;
}

void json_null(struct json_writer *json) {
    json_raw(json, slice_of("null"));
}

void json_boolean(struct json_writer *json, bool value) {
    json_raw(json, slice_of(value ? "true" : "false"));
}

void json_integer(struct json_writer *json, int64_t value) {
    buffer_put_integer(json_value(json), value);
}

void json_double(struct json_writer *json, double value) {
    if (isfinite(value))
        buffer_put_double(json_value(json), value);
    else
        json_text(json, isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity");
}

void json_text(struct json_writer *json, const char *text) {
    if (text)
        json_string(json, slice_of(text));
    else
        json_null(json);
}

void json_base64(struct json_writer *json, struct slice bytes) {
    buffer_put_byte(json_value(json), '"');
    buffer_put_base64(json->out, bytes);
    buffer_put_byte(json->out, '"');
}

void json_text_field(struct json_writer *json, const char *name, const char *text) {
    json_key(json, slice_of(name));
    json_text(json, text);
}

void json_integer_field(struct json_writer *json, const char *name, int64_t value) {
    json_key(json, slice_of(name));
    json_integer(json, value);
}

void json_boolean_field(struct json_writer *json, const char *name, bool value) {
    json_key(json, slice_of(name));
    json_boolean(json, value);
}

void json_time_field(struct json_writer *json, const char *name, int64_t time_us) {
    char text[CLOCK_TEXT_SIZE];
    json_text_field(json, name, time_us ? clock_format(text, time_us, CLOCK_MILLIS).data : NULL);
}
