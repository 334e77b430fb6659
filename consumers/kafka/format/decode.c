#include "consumers/kafka/format/decode.h"

#include <math.h>
#include <openssl/bn.h>

#include "consumers/kafka/format/members.h"
#include "consumers/kafka/format/temporal.h"
#include "runtime/json/parser.h"

/* Postgres's limits for `numeric`. */
enum { MOST_DECIMAL_BYTES = 64 * 1024, MOST_SCALE = 16383 };

/* `data` is NULL if `json` is no string. */
static struct slice string_of(struct decode_scratch *scratch, struct slice json) {
    struct slice text = members_unquote(json);
    if (!text.data || !memchr(text.data, '\\', text.size))
        return text;
    buffer_clear(&scratch->string);
    members_unescape(&scratch->string, text);
    return buffer_slice(&scratch->string);
}

static bool take_base64(struct decode_scratch *scratch, struct slice json) {
    struct slice text = string_of(scratch, json);
    buffer_clear(&scratch->bytes);
    return text.data && buffer_put_unbase64(&scratch->bytes, text);
}

/* A number, or the string for NaN or an infinity. */
static bool take_real(struct decode_scratch *scratch, struct slice json, double *real) {
    struct slice text = members_unquote(json);
    text = text.data ? text : json;
    buffer_clear(&scratch->string);
    buffer_put(&scratch->string, text.data, text.size);
    char *end;
    *real = strtod(buffer_text(&scratch->string), &end);
    return text.size && !*end;
}

/* The unscaled number is big-endian two's complement. */
static bool put_decimal(struct decode_scratch *scratch, struct slice json, int64_t scale) {
    if (!take_base64(scratch, json) || !scratch->bytes.size ||
        scratch->bytes.size > MOST_DECIMAL_BYTES || scale < -MOST_SCALE || scale > MOST_SCALE)
        return false;
    unsigned char *bytes = (unsigned char *)scratch->bytes.data;
    bool negative = bytes[0] & 0x80;
    for (size_t i = 0; negative && i < scratch->bytes.size; i++)
        bytes[i] = (unsigned char)~bytes[i];
    BIGNUM *number = BN_bin2bn(bytes, (int)scratch->bytes.size, NULL);
    char *digits = number && BN_add_word(number, negative) ? BN_bn2dec(number) : NULL;
    BN_free(number);
    if (!digits)
        abort();
    int64_t count = (int64_t)strlen(digits), whole = count - scale;
    buffer_put_text(&scratch->text, negative ? "-" : "");
    if (*digits == '0' && scale < 0)
        whole = 1;
    for (int64_t i = whole > 0 ? 0 : whole - 1; i < count || i < whole; i++) {
        if (i == whole)
            buffer_put_byte(&scratch->text, '.');
        buffer_put_byte(&scratch->text, i >= 0 && i < count ? digits[i] : '0');
    }
    OPENSSL_free(digits);
    return true;
}

static bool put_bits(struct decode_scratch *scratch, struct slice json, int32_t length) {
    if (!take_base64(scratch, json))
        return false;
    size_t least = length > 0 ? (size_t)length : 0, sent = 8 * scratch->bytes.size;
    for (size_t bit = sent > least ? sent : least; bit-- > 0;) {
        bool set = bit < sent && (uint8_t)scratch->bytes.data[bit / 8] >> bit % 8 & 1;
        if (set || scratch->text.size || bit < least)
            buffer_put_byte(&scratch->text, '0' + set);
    }
    return true;
}

static bool put_point(struct decode_scratch *scratch, struct slice json) {
    struct buffer *text = &scratch->text;
    for (int axis = 0; axis < 2; axis++) {
        double real;
        if (!take_real(scratch, members_get(json, axis ? "y" : "x"), &real))
            return false;
        buffer_put_byte(text, axis ? ',' : '(');
        if (!isfinite(real)) {
            buffer_put_text(text, isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity");
            continue;
        }
        buffer_put_double(text, real);
        if (memcmp(text->data + text->size - 2, ".0", 2) == 0)
            text->size -= 2;
    }
    buffer_put_byte(text, ')');
    return true;
}

/* For the forms whose text has to be built, in `scratch->text`. */
static bool put_text(struct decode_scratch *scratch, struct field field, struct slice json) {
    int64_t number;
    struct slice scale;
    switch (field.form) {
    case FORM_ZONED_TIME:
    case FORM_ZONED_TIMESTAMP:
        return temporal_read_string(&scratch->text, field.form, string_of(scratch, json));
    case FORM_BITS:
        return put_bits(scratch, json, field.size);
    case FORM_POINT:
        return put_point(scratch, json);
    case FORM_DECIMAL:
        return put_decimal(scratch, json, field.size);
    case FORM_VARIABLE_DECIMAL:
        scale = members_get(json, "scale");
        return decode_integer(scale, &number) &&
               put_decimal(scratch, members_get(json, "value"), number);
    case FORM_BIT:
        buffer_put_byte(&scratch->text, *json.data == 't' ? '1' : '0');
        return true;
    default:
        return decode_integer(json, &number) &&
               temporal_read_number(&scratch->text, field.form, number);
    }
}

bool decode_integer(struct slice json, int64_t *integer) {
    return json.size && (*json.data == '-' || (*json.data >= '0' && *json.data <= '9')) &&
           json_read_integer(json, integer);
}

static bool decode_string(struct decode_scratch *scratch, enum form form, struct slice json,
                          struct buffer *row) {
    struct slice text = string_of(scratch, json);
    if (!text.data)
        return false;
    if (form == FORM_NUMERIC)
        text = numeric_respell(text, NUMERIC_OF_DEBEZIUM);
    bool is_json = form == FORM_JSON && json_well_formed(text);
    value_put_bytes(row, is_json ? VALUE_JSON : VALUE_TEXT, text);
    return true;
}

static bool decode_array(struct decode_scratch *scratch, struct field element, struct slice json,
                         struct buffer *row) {
    struct json_reader reader;
    json_reader_init(&reader, json);
    if (json_read(&reader) != JSON_ARRAY)
        return false;
    element.is_array = false;
    value_put_tag(row, VALUE_ARRAY);
    for (enum json_token token; (token = json_read(&reader)) != JSON_CLOSE;)
        if (!decode_value(scratch, element, members_take_value(&reader, token), row))
            return false;
    value_put_tag(row, VALUE_END);
    return true;
}

/* FORM_ANY stays for an array or object, which is kept as JSON. */
static enum form form_of_json(struct slice json) {
    int64_t integer;
    switch (*json.data) {
    case '"':
        return FORM_STRING;
    case 't':
    case 'f':
        return FORM_BOOLEAN;
    case '[':
    case '{':
        return FORM_ANY;
    default:
        return decode_integer(json, &integer) ? FORM_INT64 : FORM_DOUBLE;
    }
}

static bool decode_scalar(struct decode_scratch *scratch, struct field field, struct slice json,
                          struct buffer *row) {
    int64_t integer;
    double real;
    switch (field.form == FORM_ANY ? form_of_json(json) : field.form) {
    case FORM_ANY:
        value_put_bytes(row, VALUE_JSON, json);
        return true;
    case FORM_BOOLEAN:
        value_put_tag(row, *json.data == 't' ? VALUE_TRUE : VALUE_FALSE);
        return form_of_json(json) == FORM_BOOLEAN;
    case FORM_INT16:
    case FORM_INT32:
    case FORM_INT64:
        if (!decode_integer(json, &integer))
            return false;
        value_put_integer(row, integer);
        return true;
    case FORM_FLOAT:
    case FORM_DOUBLE:
        if (!take_real(scratch, json, &real))
            return false;
        value_put_float(row, real);
        return true;
    case FORM_BYTES:
        if (!take_base64(scratch, json))
            return false;
        value_put_bytes(row, VALUE_BYTES, buffer_slice(&scratch->bytes));
        return true;
    default:
        return decode_string(scratch, field.form, json, row);
    }
}

bool decode_value(struct decode_scratch *scratch, struct field field, struct slice json,
                  struct buffer *row) {
    if (!json.data || *json.data == 'n') {
        value_put_tag(row, VALUE_NULL);
        return true;
    }
    if (field.is_array)
        return decode_array(scratch, field, json, row);
    if (field.form < FORM_DATE)
        return decode_scalar(scratch, field, json, row);
    buffer_clear(&scratch->text);
    if (!put_text(scratch, field, json))
        return false;
    value_put_bytes(row, VALUE_TEXT, buffer_slice(&scratch->text));
    return true;
}

void decode_scratch_free(struct decode_scratch *scratch) {
    buffer_free(&scratch->string);
    buffer_free(&scratch->bytes);
    buffer_free(&scratch->text);
}
