#include "data/postgres/params.h"

#include <inttypes.h>
#include <math.h>

#include "data/value/value_json.h"

enum { FORMAT_TEXT, FORMAT_BINARY };

static void put_float(struct buffer *out, const struct pg_type *type, double real) {
    if (isnan(real))
        buffer_put_text(out, "NaN");
    else if (isinf(real))
        buffer_put_text(out, real > 0 ? "Infinity" : "-Infinity");
    else if (type->form == PG_INTEGER && real == floor(real) && fabs(real) < 0x1p63)
        buffer_put_integer(out, (int64_t)real);
    else
        buffer_put_double(out, real);
}

static void put_scalar(struct buffer *out, const struct pg_type *type, struct value value) {
    if (value.tag == VALUE_INTEGER) {
        buffer_put_integer(out, value.integer);
    } else if (value.tag == VALUE_FLOAT) {
        put_float(out, type, value.real);
    } else if (value.tag == VALUE_TRUE || value.tag == VALUE_FALSE) {
        buffer_put_text(out, value.tag == VALUE_TRUE ? "true" : "false");
    } else if (type->form == PG_BYTES) {
        buffer_put_text(out, "\\x");
        buffer_put_hex(out, value.bytes);
    } else {
        buffer_put(out, value.bytes.data, value.bytes.size);
    }
}

/* Escapes what `out` holds from `start`, in place, for use between quotes. */
static void escape_element(struct buffer *out, size_t start) {
    const char *text = out->data + start;
    if (!memchr(text, '"', out->size - start) && !memchr(text, '\\', out->size - start))
        return;
    size_t extra = 0;
    for (size_t i = start; i < out->size; i++)
        extra += out->data[i] == '"' || out->data[i] == '\\';
    char *from = buffer_reserve(out, extra);
    char *to = from + extra;
    out->size += extra;
    while (from < to) {
        char byte = *--to = *--from;
        if (byte == '"' || byte == '\\')
            *--to = '\\';
    }
}

/* An inner list is another dimension, unless the elements are themselves arrays, under a domain. */
static struct error *put_array(const struct pg_connection *connection, struct buffer *out,
                               const struct pg_type *element, struct slice elements) {
    buffer_put_byte(out, '{');
    for (struct bytes in = bytes_of(elements); bytes_left(&in) > 0;) {
        struct value value = value_read(&in);
        size_t start = out->size;
        if (value.tag == VALUE_NULL) {
            buffer_put_text(out, "NULL");
        } else if (value.tag == VALUE_ARRAY && element->form != PG_ARRAY) {
            TRY(put_array(connection, out, element, value.bytes));
        } else {
            buffer_put_byte(out, '"');
            TRY(pg_put_value(connection, out, element, value));
            escape_element(out, start + 1);
            buffer_put_byte(out, '"');
        }
        if (bytes_left(&in) > 0)
            buffer_put_byte(out, element->delimiter);
    }
    buffer_put_byte(out, '}');
    return NULL;
}

/* The first array of the next dimension, or a value that is no array. */
static struct value next_dimension(const struct pg_type *element, struct value array) {
    struct bytes in = bytes_of(array.bytes);
    return element->form == PG_ARRAY ? (struct value){0} : value_read(&in);
}

static bool is_shifted(const struct pg_type *element, struct value array) {
    while (array.tag == VALUE_ARRAY && !array.integer)
        array = next_dimension(element, array);
    return array.tag == VALUE_ARRAY && array.bytes.size;
}

/* Writes the bounds of every dimension, as in [0:1][1:3]=. */
static void put_bounds(struct buffer *out, const struct pg_type *element, struct value array) {
    for (; array.tag == VALUE_ARRAY; array = next_dimension(element, array)) {
        int64_t shift = (int32_t)array.integer, length = 0;
        for (struct bytes in = bytes_of(array.bytes); bytes_left(&in); length++)
            value_read(&in);
        buffer_printf(out, "[%" PRId64 ":%" PRId64 "]", shift + 1, shift + length);
    }
    buffer_put_byte(out, '=');
}

struct error *pg_put_value(const struct pg_connection *connection, struct buffer *out,
                           const struct pg_type *type, struct value value) {
    size_t start = out->size;
    if (value.tag != VALUE_ARRAY) {
        put_scalar(out, type, value);
    } else if (type->form == PG_ARRAY) {
        if (is_shifted(type->element, value))
            put_bounds(out, type->element, value);
        return put_array(connection, out, type->element, value.bytes);
    } else if (type->form == PG_JSON) {
        value_write_json(&(struct json_writer){.out = out}, value);
    } else {
        return error_new(ERROR_INVALID, "a list needs a placeholder of an array type, as in "
                                        "`= ANY($1)` or `$1::int[]`");
    }
    for (size_t i = start; type->form == PG_MONEY && i < out->size; i++) {
        if (out->data[i] == '.')
            out->data[i] = connection->money_point;
    }
    return NULL;
}

struct error *pg_zero_byte_error(void) {
    return error_new(ERROR_INVALID, "Postgres stores a zero byte only in a bytea");
}

/* Appends a parameter as a C string in the server's encoding. */
static struct error *put_param(struct pg_connection *connection, struct buffer *out,
                               const struct pg_type *type, struct value value) {
    size_t start = out->size;
    TRY(pg_put_value(connection, out, type, value));
    size_t size = out->size - start;
    if (size > 0 && memchr(out->data + start, '\0', size))
        return pg_zero_byte_error();
    if (size > 0 && connection->encoding.converts) {
        char *text = text_copy_n(out->data + start, size);
        out->size = start;
        struct error *error = pg_from_utf8(&connection->encoding, slice_of(text), out);
        free(text);
        TRY(error);
    }
    buffer_put_byte(out, '\0');
    return NULL;
}

struct error *pg_params_fill(struct pg_params *params, struct pg_connection *connection,
                             struct slice values, const struct pg_type *const *types,
                             size_t count) {
    params->values = memory_resize(params->values, count + 1, sizeof *params->values);
    params->sizes = memory_resize(params->sizes, count + 1, sizeof *params->sizes);
    params->formats = memory_resize(params->formats, count + 1, sizeof *params->formats);
    buffer_clear(&params->bytes);
    struct bytes in = bytes_of(values);
    for (size_t i = 0; i < count; i++) {
        struct value value = bytes_left(&in) ? value_read(&in) : (struct value){0};
        bool is_bytes =
            types[i]->form == PG_BYTES && (value.tag == VALUE_TEXT || value.tag == VALUE_BYTES);
        size_t start = params->bytes.size;
        if (!is_bytes && value.tag != VALUE_NULL)
            TRY(error_wrap(put_param(connection, &params->bytes, types[i], value), "parameter %zu",
                           i + 1));
        params->formats[i] = is_bytes ? FORMAT_BINARY : FORMAT_TEXT;
        params->values[i] = is_bytes ? value.bytes.data : NULL;
        params->sizes[i] = (int)(is_bytes ? value.bytes.size : params->bytes.size - start);
    }
    /* The text no longer moves. */
    const char *text = params->bytes.data;
    for (size_t i = 0; i < count; i++) {
        if (params->formats[i] == FORMAT_TEXT && params->sizes[i] > 0) {
            params->values[i] = text;
            text += params->sizes[i];
        }
    }
    return NULL;
}

void pg_params_free(struct pg_params *params) {
    free(params->values);
    free(params->sizes);
    free(params->formats);
    buffer_free(&params->bytes);
}
