/* A type whose value is its text is written as Postgres would write it in a pinned session. */
#include "data/postgres/binary.h"

#include <math.h>
#include <sys/param.h>

#include "data/postgres/decode.h"

enum { MOST_DIMENSIONS = 6, MOST_NESTING = 2 };

static const int64_t US_PER_DAY = 86400000000;

typedef bool read_fn(struct pg_connection *connection, const struct pg_type *type,
                     struct slice data, struct buffer *out);

static bool read_text(struct pg_connection *connection, const struct pg_type *type,
                      struct slice data, struct buffer *out) {
    pg_decode(connection, type, data, out);
    return true;
}

/* Its text follows a version number. */
static bool read_jsonb(struct pg_connection *connection, const struct pg_type *type,
                       struct slice data, struct buffer *out) {
    return data.size && *data.data == 1 &&
           read_text(connection, type, (struct slice){data.data + 1, data.size - 1}, out);
}

static bool read_number(struct pg_connection *connection, const struct pg_type *type,
                        struct slice data, struct buffer *out) {
    (void)connection;
    struct bytes in = bytes_of(data);
    if (type->form == PG_BOOLEAN) {
        value_put_tag(out, bytes_u8(&in) ? VALUE_TRUE : VALUE_FALSE);
    } else if (type->form == PG_FLOAT) {
        uint64_t bits = bytes_u64(&in);
        double real;
        memcpy(&real, &bits, sizeof real);
        value_put_float(out, isnan(real) ? NAN : real);
    } else if (data.size == sizeof(int32_t)) {
        uint32_t bits = bytes_u32(&in);
        value_put_integer(out, type->base == PG_OID_OID ? (int64_t)bits : (int32_t)bits);
    } else {
        value_put_integer(out, data.size == sizeof(int16_t) ? (int16_t)bytes_u16(&in)
                                                            : (int64_t)bytes_u64(&in));
    }
    return !in.failed && !bytes_left(&in);
}

static bool read_bytes(struct pg_connection *connection, const struct pg_type *type,
                       struct slice data, struct buffer *out) {
    (void)connection, (void)type;
    value_put_bytes(out, VALUE_BYTES, data);
    return true;
}

static bool read_uuid(struct pg_connection *connection, const struct pg_type *type,
                      struct slice data, struct buffer *out) {
    (void)connection, (void)type;
    static const size_t groups[] = {4, 2, 2, 2, 6};
    struct bytes in = bytes_of(data);
    value_put_tag(out, VALUE_TEXT);
    bytes_put_varint(out, 2 * data.size + COUNT_OF(groups) - 1);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        buffer_put(out, "-", i > 0);
        buffer_put_hex(out, bytes_take(&in, groups[i]));
    }
    return !in.failed && !bytes_left(&in);
}

static char *put_digits(char *at, uint32_t number, int width) {
    for (int i = width; i-- > 0; number /= 10)
        at[i] = (char)('0' + number % 10);
    return at + width;
}

static int width_of(uint32_t number) {
    int width = 1;
    while (number /= 10)
        width++;
    return width;
}

/* The group of four digits at `index`, which is 0 outside those that were sent. */
static uint32_t numeric_group(struct slice groups, int index) {
    if (index < 0 || (size_t)index * 2 >= groups.size)
        return 0;
    const unsigned char *group = (const unsigned char *)groups.data + (size_t)index * 2;
    return (uint32_t)(group[0] << 8 | group[1]);
}

/* `weight` is the place of the last group before the point. */
static bool read_numeric(struct pg_connection *connection, const struct pg_type *type,
                         struct slice data, struct buffer *out) {
    enum { NEGATIVE = 0x4000, NOT_A_NUMBER = 0xc000, INFINITE = 0xd000 };
    struct bytes in = bytes_of(data);
    size_t count = bytes_u16(&in);
    int weight = (int16_t)bytes_u16(&in), sign = bytes_u16(&in), scale = bytes_u16(&in);
    struct slice groups = bytes_take(&in, count * 2);
    if (in.failed || bytes_left(&in))
        return false;
    if (sign >= NOT_A_NUMBER) {
        const char *word = sign == INFINITE ? "Infinity" : "-Infinity";
        return read_text(connection, type, slice_of(sign == NOT_A_NUMBER ? "NaN" : word), out);
    }
    uint32_t first = weight < 0 ? 0 : numeric_group(groups, 0);
    int length =
        (sign == NEGATIVE) + width_of(first) + 4 * MAX(weight, 0) + (scale ? scale + 1 : 0);
    size_t size = (size_t)length;
    value_put_tag(out, VALUE_TEXT);
    bytes_put_varint(out, size);
    char *at = buffer_reserve(out, size + 4);
    out->size += size;
    if (sign == NEGATIVE)
        *at++ = '-';
    at = put_digits(at, first, width_of(first));
    for (int index = 1; index <= weight; index++)
        at = put_digits(at, numeric_group(groups, index), 4);
    *at++ = '.';
    for (int index = weight + 1; scale > 0; index++, scale -= 4)
        at = put_digits(at, numeric_group(groups, index), 4);
    return true;
}

/* `days` count from 2000-01-01. Years are reckoned from March, which puts a leap day last, in
 * cycles of 400. */
static char *put_date(char *at, int64_t days, bool *is_bc) {
    enum { CYCLE = 146097, FROM_YEAR_0 = 730425 };
    days += FROM_YEAR_0;
    int64_t cycles = (days >= 0 ? days : days - CYCLE + 1) / CYCLE;
    uint32_t day = (uint32_t)(days - cycles * CYCLE);
    uint32_t years = (day - day / 1460 + day / 36524 - day / (CYCLE - 1)) / 365;
    day -= 365 * years + years / 4 - years / 100;
    uint32_t months = (5 * day + 2) / 153;
    int64_t year = cycles * 400 + years + (months >= 10);
    *is_bc = year <= 0;
    uint32_t shown = (uint32_t)(*is_bc ? 1 - year : year);
    at = put_digits(at, shown, MAX(width_of(shown), 4));
    *at++ = '-';
    at = put_digits(at, (months + 2) % 12 + 1, 2);
    *at++ = '-';
    return put_digits(at, day - (153 * months + 2) / 5 + 1, 2);
}

static char *put_time(char *at, int64_t us) {
    uint32_t seconds = (uint32_t)(us / 1000000), fraction = (uint32_t)(us % 1000000);
    const uint32_t parts[] = {seconds / 3600, seconds / 60 % 60, seconds % 60};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *at++ = i ? ':' : ' ';
        at = put_digits(at, parts[i], 2);
    }
    if (!fraction)
        return at;
    *at++ = '.';
    for (at = put_digits(at, fraction, 6); at[-1] == '0';)
        at--;
    return at;
}

/* A date counts days and a timestamp microseconds. The extremes of each are infinite. */
static bool read_moment(struct pg_connection *connection, const struct pg_type *type,
                        struct slice data, struct buffer *out) {
    struct bytes in = bytes_of(data);
    bool has_time = type->form == PG_TIMESTAMP, is_bc;
    int64_t count = has_time ? (int64_t)bytes_u64(&in) : (int32_t)bytes_u32(&in);
    int64_t most = has_time ? INT64_MAX : INT32_MAX;
    if (in.failed || bytes_left(&in))
        return false;
    if (count == most || count == -most - 1)
        return read_text(connection, type, slice_of(count > 0 ? "infinity" : "-infinity"), out);
    int64_t us = has_time ? count % US_PER_DAY : 0;
    char text[48];
    char *at = put_date(text, has_time ? count / US_PER_DAY - (us < 0) : count, &is_bc);
    if (has_time)
        at = put_time(at, us < 0 ? us + US_PER_DAY : us);
    if (type->base == PG_TIMESTAMPTZ_OID)
        at = stpcpy(at, "+00");
    if (is_bc)
        at = stpcpy(at, " BC");
    return read_text(connection, type, (struct slice){text, (size_t)(at - text)}, out);
}

struct dimension {
    uint32_t length;
    int32_t first;
};

static bool read_dimensions(struct pg_connection *connection, const struct pg_type *element,
                            const struct dimension *dimensions, uint32_t count, struct bytes *in,
                            struct buffer *out) {
    value_put_tag(out, VALUE_ARRAY);
    for (uint32_t i = 0; count && i < dimensions->length; i++) {
        uint32_t size = count == 1 ? bytes_u32(in) : 0;
        if (size == UINT32_MAX)
            value_put_tag(out, VALUE_NULL);
        else if (count == 1
                     ? !pg_binary_decode(connection, element, bytes_take(in, size), out)
                     : !read_dimensions(connection, element, dimensions + 1, count - 1, in, out))
            return false;
        if (in->failed)
            return false;
    }
    value_put_end(out, count ? (int64_t)dimensions->first - 1 : 0);
    return true;
}

static bool read_array(struct pg_connection *connection, const struct pg_type *type,
                       struct slice data, struct buffer *out) {
    struct bytes in = bytes_of(data);
    uint32_t count = bytes_u32(&in);
    struct dimension dimensions[MOST_DIMENSIONS] = {0};
    bytes_u64(&in); /* whether it has NULLs, and its element's type */
    if (count > MOST_DIMENSIONS)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        if (!(dimensions[i].length = bytes_u32(&in)))
            return false;
        dimensions[i].first = (int32_t)bytes_u32(&in);
    }
    return !in.failed && read_dimensions(connection, type->element, dimensions, count, &in, out) &&
           !bytes_left(&in);
}

/* A `real` is absent because its value is the double nearest to its shortest text. */
static read_fn *reader_of(const struct pg_type *type) {
    if (type->form == PG_ARRAY)
        return read_array;
    switch (type->base) {
    case PG_BOOLEAN_OID:
    case PG_SMALLINT_OID:
    case PG_INTEGER_OID:
    case PG_BIGINT_OID:
    case PG_OID_OID:
    case PG_DOUBLE_OID:
        return read_number;
    case PG_TEXT_OID:
    case PG_NAME_OID:
    case PG_CHARACTER_OID:
    case PG_VARCHAR_OID:
    case PG_JSON_OID:
        return read_text;
    case PG_JSONB_OID:
        return read_jsonb;
    case PG_BYTEA_OID:
        return read_bytes;
    case PG_UUID_OID:
        return read_uuid;
    case PG_NUMERIC_OID:
        return read_numeric;
    case PG_DATE_OID:
    case PG_TIMESTAMP_OID:
    case PG_TIMESTAMPTZ_OID:
        return read_moment;
    default:
        return type->is_enum ? read_text : NULL;
    }
}

/* A type that has been dropped is only guessed from its name. That is enough to read its text, but
 * not its binary form. Arrays can nest through domains, so their nesting is limited to keep a value
 * within its greatest depth. */
bool pg_binary_knows(Oid oid, const struct pg_type *type) {
    if (type->oid != oid || type->recalled)
        return false;
    for (int nesting = 0; type->form == PG_ARRAY; type = type->element)
        if (++nesting > MOST_NESTING)
            return false;
    return reader_of(type);
}

bool pg_binary_decode(struct pg_connection *connection, const struct pg_type *type,
                      struct slice data, struct buffer *out) {
    return reader_of(type)(connection, type, data, out);
}

bool pg_binary_decode_spent(struct pg_connection *connection, const struct pg_type *type,
                            struct slice data, struct buffer *out) {
    read_fn *reader = reader_of(type);
    if (data.size < HUGE_BYTES)
        return reader(connection, type, data, out);
    if (reader == read_bytes) {
        value_put_tag(out, VALUE_BYTES);
        bytes_put_varint(out, data.size);
        buffer_put_spent(out, data);
    } else if (reader == read_text || (reader == read_jsonb && *data.data == 1)) {
        size_t version = reader == read_jsonb;
        pg_decode_spent(connection, type, (struct slice){data.data + version, data.size - version},
                        out);
    } else {
        return reader(connection, type, data, out);
    }
    return true;
}
