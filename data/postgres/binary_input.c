#include "data/postgres/binary_input.h"

enum { LENGTH_BYTES = 4, MOST_NUMERIC_BYTES = 1000 };

static bool put_field(struct buffer *out, uint64_t bits, size_t size) {
    bytes_put_fixed(out, size, LENGTH_BYTES);
    bytes_put_fixed(out, bits, size);
    return true;
}

static bool put_integer(struct buffer *out, int64_t integer, Oid type) {
    switch (type) {
    case PG_SMALLINT_OID:
        return integer == (int16_t)integer && put_field(out, (uint64_t)integer, sizeof(int16_t));
    case PG_INTEGER_OID:
        return integer == (int32_t)integer && put_field(out, (uint64_t)integer, sizeof(int32_t));
    default:
        return type == PG_BIGINT_OID && put_field(out, (uint64_t)integer, sizeof(int64_t));
    }
}

/* The text of a jsonb follows a version number. */
static bool put_bytes(struct buffer *out, struct slice bytes, bool has_version) {
    bytes_put_fixed(out, bytes.size + has_version, LENGTH_BYTES);
    buffer_put(out, "\1", has_version);
    buffer_put(out, bytes.data, bytes.size);
    return true;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static int count_digits(const char *at, const char *end) {
    int count = 0;
    while (at + count < end && is_digit(at[count]))
        count++;
    return count;
}

/* The number in the `width` digits from `first` on, where those outside `count` are zeros. */
static int read_digits(const char *digits, int count, int first, int width) {
    int number = 0;
    for (int i = first; i < first + width; i++)
        number = number * 10 + (i >= 0 && i < count ? digits[i] - '0' : 0);
    return number;
}

/* Takes -12.5 or 12. Digits go in groups of four, counted from the point. */
static bool put_numeric(struct buffer *out, struct slice text) {
    enum { NEGATIVE = 0x4000 };
    if (!text.size || text.size > MOST_NUMERIC_BYTES)
        return false;
    bool is_negative = *text.data == '-';
    const char *whole = text.data + is_negative, *end = text.data + text.size;
    int width = count_digits(whole, end);
    const char *fraction = whole + width + (whole + width < end && whole[width] == '.');
    int scale = count_digits(fraction, end);
    if (!width || fraction + scale != end)
        return false;
    int before = (width + 3) / 4, after = (scale + 3) / 4;
    const int head[] = {before + after, before - 1, is_negative ? NEGATIVE : 0, scale};
    bytes_put_fixed(out, 2 * (COUNT_OF(head) + (size_t)head[0]), LENGTH_BYTES);
    for (size_t i = 0; i < COUNT_OF(head); i++)
        bytes_put_fixed(out, (uint64_t)head[i], 2);
    for (int i = before; i > 0; i--)
        bytes_put_fixed(out, (uint64_t)read_digits(whole, width, width - 4 * i, 4), 2);
    for (int i = 0; i < after; i++)
        bytes_put_fixed(out, (uint64_t)read_digits(fraction, scale, 4 * i, 4), 2);
    return true;
}

/* Whether the text starts as `pattern` does, in which 0 stands for any digit. */
static bool starts_like(struct slice text, const char *pattern) {
    for (size_t i = 0; pattern[i]; i++)
        if (i == text.size ||
            (pattern[i] == '0' ? !is_digit(text.data[i]) : text.data[i] != pattern[i]))
            return false;
    return true;
}

static int part_at(struct slice text, int first, int width) {
    return read_digits(text.data, first + width, first, width);
}

/* Days from 2000-01-01. Years are reckoned from March, which puts a leap day last. */
static bool read_date(struct slice text, int64_t *days) {
    enum { FROM_YEAR_0 = 730425 };
    static const int lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    if (!starts_like(text, "0000-00-00"))
        return false;
    int year = part_at(text, 0, 4), month = part_at(text, 5, 2), day = part_at(text, 8, 2);
    bool is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if (!year || !month || month > 12 || !day || day > lengths[month - 1] + (month == 2 && is_leap))
        return false;
    year -= month <= 2;
    *days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * ((month + 9) % 12) + 2) / 5 +
            day - 1 - FROM_YEAR_0;
    return true;
}

/* Takes 2024-02-03T10:00:00.5, and with a zone only that followed by Z. */
static bool put_timestamp(struct buffer *out, struct slice text, bool has_zone) {
    static const char pattern[] = "0000-00-00T00:00:00";
    int64_t days;
    if (!starts_like(text, pattern) || !read_date(text, &days))
        return false;
    int hour = part_at(text, 11, 2), minute = part_at(text, 14, 2), second = part_at(text, 17, 2);
    const char *rest = text.data + strlen(pattern), *end = text.data + text.size - has_zone;
    int scale = rest < end && *rest == '.' ? count_digits(rest + 1, end) : 0;
    if (hour > 23 || minute > 59 || second > 59 || scale > 6 || rest + scale + (scale > 0) != end ||
        (has_zone && *end != 'Z'))
        return false;
    int64_t seconds = ((days * 24 + hour) * 60 + minute) * 60 + second;
    int64_t us = seconds * 1000000 + read_digits(rest + 1, scale, 0, 6);
    return put_field(out, (uint64_t)us, sizeof us);
}

static bool put_uuid(struct buffer *out, struct slice text) {
    enum { TEXT_BYTES = 36, BYTES = 16 };
    if (text.size != TEXT_BYTES)
        return false;
    bytes_put_fixed(out, BYTES, LENGTH_BYTES);
    for (size_t i = 0; i < TEXT_BYTES;) {
        if ((i == 8 || i == 13 || i == 18 || i == 23) && text.data[i++] != '-')
            return false;
        int byte = 0;
        for (size_t stop = i + 2; i < stop; i++) {
            char c = text.data[i];
            if (!is_digit(c) && (c < 'a' || c > 'f'))
                return false;
            byte = byte * 16 + (is_digit(c) ? c - '0' : c - 'a' + 10);
        }
        buffer_put_byte(out, (char)byte);
    }
    return true;
}

static bool put_text(struct buffer *out, const struct pg_type *type, struct slice text) {
    int64_t days;
    switch (type->base) {
    case PG_BYTEA_OID:
        return put_bytes(out, text, false);
    case PG_NUMERIC_OID:
        return put_numeric(out, text);
    case PG_UUID_OID:
        return put_uuid(out, text);
    case PG_DATE_OID:
        return text.size == strlen("0000-00-00") && read_date(text, &days) &&
               put_field(out, (uint64_t)days, sizeof(int32_t));
    case PG_TIMESTAMP_OID:
    case PG_TIMESTAMPTZ_OID:
        return put_timestamp(out, text, type->base == PG_TIMESTAMPTZ_OID);
    case PG_TEXT_OID:
    case PG_CHARACTER_OID:
    case PG_VARCHAR_OID:
    case PG_JSON_OID:
    case PG_JSONB_OID:
        break;
    default:
        if (!type->is_enum)
            return false;
    }
    return !memchr(text.data, '\0', text.size) && put_bytes(out, text, type->base == PG_JSONB_OID);
}

/* Whether the type is known to have a binary input. Postgres refuses a binary COPY into a column
 * whose type has none, even if the value is NULL. */
static bool is_known(const struct pg_type *type) {
    static const Oid others[] = {PG_NUMERIC_OID, PG_UUID_OID,      PG_DATE_OID,
                                 PG_TEXT_OID,    PG_CHARACTER_OID, PG_VARCHAR_OID};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        if (type->base == others[i])
            return true;
    return type->is_enum || type->form != PG_TEXT;
}

bool pg_binary_put_field(struct buffer *out, const struct pg_type *type, struct value value) {
    if (value.tag == VALUE_NULL) {
        bytes_put_fixed(out, UINT32_MAX, LENGTH_BYTES);
        return is_known(type);
    }
    if (type->form == PG_ARRAY)
        return false;
    uint64_t bits;
    switch (value.tag) {
    case VALUE_FALSE:
    case VALUE_TRUE:
        return type->form == PG_BOOLEAN && put_field(out, value.tag == VALUE_TRUE, 1);
    case VALUE_INTEGER:
        return put_integer(out, value.integer, type->base);
    case VALUE_FLOAT:
        memcpy(&bits, &value.real, sizeof bits);
        return type->base == PG_DOUBLE_OID && put_field(out, bits, sizeof bits);
    case VALUE_BYTES:
        return type->form == PG_BYTES && put_bytes(out, value.bytes, false);
    default:
        return value.tag == VALUE_TEXT && put_text(out, type, value.bytes);
    }
}
