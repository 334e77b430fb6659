#include "data/postgres/decode.h"

/* Each function below appends a value and returns true, or returns false for
 * text of another form. */

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

static bool decode_boolean(struct slice text, struct buffer *out) {
    if (text.size != 1 || (*text.data != 't' && *text.data != 'f'))
        return false;
    value_put_tag(out, *text.data == 't' ? VALUE_TRUE : VALUE_FALSE);
    return true;
}

static bool decode_integer(struct slice text, struct buffer *out) {
    bool negative = text.size > 1 && *text.data == '-';
    if (text.size == 0 || text.size - negative > 19)
        return false;
    uint64_t magnitude = 0;
    for (size_t i = negative; i < text.size; i++) {
        if (!is_digit(text.data[i]))
            return false;
        magnitude = magnitude * 10 + (uint64_t)(text.data[i] - '0');
    }
    value_put_integer(out, (int64_t)(negative ? 0 - magnitude : magnitude));
    return true;
}

/* Up to 15 digits and a power of ten are both exact as doubles, so their
 * quotient is rounded right. */
static bool parse_short_decimal(struct slice text, double *real) {
    bool negative = *text.data == '-';
    if (text.size - negative > 15)
        return false;
    int64_t digits = 0, divisor = 0;
    for (size_t i = negative; i < text.size; i++) {
        if (is_digit(text.data[i])) {
            digits = digits * 10 + (text.data[i] - '0');
            divisor *= 10;
        } else if (text.data[i] == '.' && divisor == 0) {
            divisor = 1;
        } else {
            return false;
        }
    }
    *real = (negative ? -(double)digits : (double)digits) / (double)(divisor ? divisor : 1);
    return true;
}

static bool decode_float(struct slice text, struct buffer *out) {
    char copy[40], *end;
    double real;
    if (text.size == 0 || text.size >= sizeof copy)
        return false;
    if (!parse_short_decimal(text, &real)) {
        memcpy(copy, text.data, text.size);
        copy[text.size] = '\0';
        real = strtod(copy, &end);
        if (*end)
            return false;
    }
    value_put_float(out, real);
    return true;
}

/* In every locale, the digits are the amount in the currency's smallest unit. */
static bool decode_money(struct slice text, size_t scale, struct buffer *out) {
    char amount[64];
    char *end = amount + sizeof amount, *at = end;
    size_t digits = 0;
    bool negative = false;
    for (size_t i = text.size; i > 0 || digits <= scale;) {
        char byte = i > 0 ? text.data[--i] : '0';
        negative |= byte == '-' || byte == '(';
        if (!is_digit(byte))
            continue;
        if (digits > 32)
            return false;
        if (digits++ == scale && scale > 0)
            *--at = '.';
        *--at = byte;
    }
    while (end - at > 1 && at[0] == '0' && at[1] != '.')
        at++;
    if (negative)
        *--at = '-';
    value_put_bytes(out, VALUE_TEXT, (struct slice){at, (size_t)(end - at)});
    return true;
}

/* "2024-02-03 10:00:00.5+00" becomes "2024-02-03T10:00:00.5Z". */
static bool decode_timestamp(struct slice text, struct buffer *out) {
    const char *space = text.size >= 19 ? memchr(text.data + 10, ' ', 3) : NULL;
    if (!space || !is_digit(text.data[text.size - 1]))
        return false;
    bool is_utc = memcmp(text.data + text.size - 3, "+00", 3) == 0;
    if (is_utc)
        text.size -= 2;
    value_put_bytes(out, VALUE_TEXT, text);
    char *copy = out->data + out->size - text.size;
    copy[space - text.data] = 'T';
    if (is_utc)
        copy[text.size - 1] = 'Z';
    return true;
}

static int hex_digit(char byte) {
    return (byte & 0xf) + (byte >> 6 & 1) * 9;
}

/* For a script that has set bytea_output. */
static bool decode_escaped_bytes(struct slice text, struct buffer *out) {
    char *copy = text_copy_n(text.data, text.size);
    size_t size;
    unsigned char *bytes = PQunescapeBytea((unsigned char *)copy, &size);
    free(copy);
    if (!bytes)
        return false;
    value_put_bytes(out, VALUE_BYTES, (struct slice){(char *)bytes, size});
    PQfreemem(bytes);
    return true;
}

static bool decode_bytes(struct slice text, struct buffer *out) {
    if (text.size < 2 || memcmp(text.data, "\\x", 2) != 0)
        return decode_escaped_bytes(text, out);
    size_t size = text.size / 2 - 1;
    value_put_tag(out, VALUE_BYTES);
    bytes_put_varint(out, size);
    char *bytes = buffer_reserve(out, size);
    const char *hex = text.data + 2;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(hex_digit(hex[2 * i]) << 4 | hex_digit(hex[2 * i + 1]));
    out->size += size;
    return true;
}

struct decoder {
    struct buffer *out;
    size_t money_scale;
    int depth; /* of the arrays that are open */
};

static void decode_text(struct decoder *decoder, const struct pg_type *type, struct slice text);

static bool take_byte(struct bytes *in, char byte) {
    bool found = in->at < in->end && *in->at == byte;
    in->at += found;
    return found;
}

/* Its opening quote has been read. */
static bool decode_quoted(struct decoder *decoder, const struct pg_type *type, struct bytes *in) {
    struct buffer unescaped = {0};
    const char *run = in->at;
    for (; in->at < in->end && *in->at != '"'; in->at++) {
        if (*in->at == '\\' && bytes_left(in) > 1) {
            buffer_put(&unescaped, run, (size_t)(in->at - run));
            run = ++in->at;
        }
    }
    struct slice text = {run, (size_t)(in->at - run)};
    if (unescaped.size) {
        buffer_put(&unescaped, text.data, text.size);
        text = buffer_slice(&unescaped);
    }
    decode_text(decoder, type, text);
    buffer_free(&unescaped);
    return take_byte(in, '"');
}

static bool decode_element(struct decoder *decoder, const struct pg_type *type, struct bytes *in) {
    if (take_byte(in, '"'))
        return decode_quoted(decoder, type, in);
    const char *start = in->at;
    while (in->at < in->end && *in->at != type->delimiter && *in->at != '}')
        in->at++;
    struct slice text = {start, (size_t)(in->at - start)};
    if (slice_equal(text, slice_of("NULL")))
        value_put_tag(decoder->out, VALUE_NULL);
    else
        decode_text(decoder, type, text);
    return true;
}

/* Takes one dimension's bounds, such as [0:1], and gives its first index less 1. */
static int64_t take_shift(struct bytes *bounds) {
    if (!take_byte(bounds, '['))
        return 0;
    bool is_negative = take_byte(bounds, '-');
    uint32_t first = 0;
    for (int byte; (byte = bytes_u8(bounds)) != ':' && !bounds->failed;)
        first = first * 10 + (uint32_t)(byte - '0');
    while (bytes_u8(bounds) != ']' && !bounds->failed)
        continue;
    return (is_negative ? -(int64_t)first : first) - 1;
}

static bool decode_dimension(struct decoder *decoder, const struct pg_type *element,
                             struct bytes bounds, struct bytes *in) {
    int64_t shift = take_shift(&bounds);
    if (!take_byte(in, '{') || decoder->depth + 1 >= VALUE_MAX_DEPTH)
        return false;
    value_put_tag(decoder->out, VALUE_ARRAY);
    decoder->depth++;
    bool good = true;
    if (!take_byte(in, '}')) {
        do {
            bool nested = in->at < in->end && *in->at == '{';
            good = nested ? decode_dimension(decoder, element, bounds, in)
                          : decode_element(decoder, element, in);
        } while (good && take_byte(in, element->delimiter));
        good = good && take_byte(in, '}');
    }
    decoder->depth--;
    value_put_end(decoder->out, shift);
    return good;
}

static bool decode_array(struct decoder *decoder, const struct pg_type *element,
                         struct slice text) {
    struct bytes in = bytes_of(text);
    if (take_byte(&in, '[')) /* bounds, as in [0:1]={a,b} */
        while (bytes_u8(&in) != '=' && !in.failed)
            continue;
    size_t start = decoder->out->size;
    if (decode_dimension(decoder, element, bytes_of(text), &in) && bytes_left(&in) == 0)
        return true;
    decoder->out->size = start;
    return false;
}

static bool decode_form(struct decoder *decoder, const struct pg_type *type, struct slice text) {
    struct buffer *out = decoder->out;
    switch (type->form) {
    case PG_BOOLEAN:
        return decode_boolean(text, out);
    case PG_INTEGER:
        return decode_integer(text, out);
    case PG_FLOAT:
        return decode_float(text, out);
    case PG_MONEY:
        return decode_money(text, decoder->money_scale, out);
    case PG_TIMESTAMP:
        return decode_timestamp(text, out);
    case PG_JSON:
        value_put_bytes(out, VALUE_JSON, text);
        return true;
    case PG_BYTES:
        return decode_bytes(text, out);
    case PG_ARRAY:
        return decode_array(decoder, type->element, text);
    default:
        return false;
    }
}

static void decode_text(struct decoder *decoder, const struct pg_type *type, struct slice text) {
    if (type->form == PG_TEXT || !decode_form(decoder, type, text))
        value_put_bytes(decoder->out, VALUE_TEXT, text);
}

void pg_decode(struct pg_connection *connection, const struct pg_type *type, struct slice text,
               struct buffer *out) {
    struct decoder decoder = {out, (size_t)connection->money_scale, 0};
    if (connection->encoding.converts)
        text = pg_to_utf8(&connection->encoding, text);
    decode_text(&decoder, type, text);
}

void pg_decode_spent(struct pg_connection *connection, const struct pg_type *type,
                     struct slice text, struct buffer *out) {
    if (text.size < HUGE_BYTES) {
        pg_decode(connection, type, text, out);
    } else if (connection->encoding.converts || (type->form != PG_TEXT && type->form != PG_JSON)) {
        pg_decode(connection, type, text, out);
        slice_discard(text);
    } else {
        value_put_tag(out, type->form == PG_JSON ? VALUE_JSON : VALUE_TEXT);
        bytes_put_varint(out, text.size);
        buffer_put_spent(out, text);
    }
}

void pg_decode_row(struct pg_connection *connection, const struct pg_type *const *types,
                   const PGresult *result, int row, struct buffer *out) {
    for (int column = 0, count = PQnfields(result); column < count; column++) {
        struct slice text = {PQgetvalue(result, row, column),
                             (size_t)PQgetlength(result, row, column)};
        if (text.size == 0 && PQgetisnull(result, row, column))
            value_put_tag(out, VALUE_NULL);
        else
            pg_decode(connection, types[column], text, out);
    }
}
