#include "consumers/kafka/format/temporal.h"

#include <time.h>

#define SECOND_US INT64_C(1000000)
#define MINUTE_US (60 * SECOND_US)
#define HOUR_US (60 * MINUTE_US)
#define DAY_US (24 * HOUR_US)
#define MONTH_US (DAY_US * 36525 / 1200) /* Debezium's month: a twelfth of 365.25 days */

/* What Debezium writes for infinity and for -infinity. */
static const int64_t infinities[FORM_COUNT][2] = {
    [FORM_DATE] = {2146033979, -2147472691},
    [FORM_TIMESTAMP_MS] = {INT64_C(9223372036825200000), INT64_C(-9223372036832400000)},
    [FORM_TIMESTAMP_US] = {INT64_MAX, INT64_MIN},
};

struct moment {
    int64_t year; /* 0 is 1 BC */
    int64_t month;
    int64_t day;
    int64_t time_us;
};

static bool accept(struct bytes *in, char byte) {
    return in->at < in->end && *in->at == byte && in->at++;
}

static bool at_digit(const struct bytes *in) {
    return in->at < in->end && *in->at >= '0' && *in->at <= '9';
}

static int64_t take_number(struct bytes *in, int most_digits) {
    int64_t number = 0;
    if (!at_digit(in))
        bytes_fail(in);
    for (; most_digits > 0 && at_digit(in); most_digits--)
        number = number * 10 + (*in->at++ - '0');
    return number;
}

static int64_t take_fraction_us(struct bytes *in) {
    int64_t us = 0;
    if (accept(in, '.'))
        for (int64_t unit = SECOND_US / 10; at_digit(in); unit /= 10)
            us += (*in->at++ - '0') * unit;
    return us;
}

/* HH[:MM[:SS[.f]]] */
static int64_t take_time_us(struct bytes *in) {
    int64_t us = take_number(in, 2) * HOUR_US;
    if (accept(in, ':'))
        us += take_number(in, 2) * MINUTE_US;
    if (accept(in, ':'))
        us += take_number(in, 2) * SECOND_US;
    return us + take_fraction_us(in);
}

static int64_t take_zone_us(struct bytes *in) {
    if (accept(in, '+'))
        return take_time_us(in);
    if (accept(in, '-'))
        return -take_time_us(in);
    accept(in, 'Z');
    return 0;
}

/* Postgres's spelling or ISO 8601's, in UTC. */
static bool parse_moment(struct slice text, struct moment *moment) {
    struct bytes in = bytes_of(text);
    bool is_bc = text.size > 3 && memcmp(in.end - 3, " BC", 3) == 0;
    in.end -= is_bc ? 3 : 0;
    bool negative = !accept(&in, '+') && accept(&in, '-');
    int64_t year = take_number(&in, 9);
    *moment = (struct moment){.year = is_bc ? 1 - year : negative ? -year : year};
    moment->month = accept(&in, '-') ? take_number(&in, 2) : 0;
    moment->day = accept(&in, '-') ? take_number(&in, 2) : 0;
    if (accept(&in, 'T') || accept(&in, ' '))
        moment->time_us = take_time_us(&in);
    return take_zone_us(&in) == 0 && moment->day && !in.failed && !bytes_left(&in);
}

/* Years are counted from March, so that a leap day is the last of its year. */
static int64_t days_since_1970(struct moment moment) {
    enum { SHIFT_YEARS = 4800, DAYS_TO_1970 = 2472632 }; /* keeps Postgres's years positive */
    int64_t year = moment.year + SHIFT_YEARS - (moment.month < 3), month = (moment.month + 9) % 12;
    return year * 365 + year / 4 - year / 100 + year / 400 + (month * 153 + 2) / 5 + moment.day -
           1 - DAYS_TO_1970;
}

static struct moment moment_of(int64_t days, int64_t time_us) {
    time_t seconds = (days - (time_us < 0)) * 86400;
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    return (struct moment){parts.tm_year + INT64_C(1900), parts.tm_mon + 1, parts.tm_mday,
                           time_us < 0 ? time_us + DAY_US : time_us};
}

static void put_padded(struct buffer *out, int64_t number, int width) {
    char *at = buffer_reserve(out, (size_t)width);
    for (int i = width - 1; i >= 0; i--, number /= 10)
        at[i] = (char)('0' + number % 10);
    out->size += (size_t)width;
}

/* Without trailing zeros, but for the first `least_digits`. */
static void put_fraction(struct buffer *out, int64_t us, int least_digits) {
    int digits = 6;
    for (; digits > least_digits && us % 10 == 0; digits--)
        us /= 10;
    if (digits)
        buffer_put_byte(out, '.');
    put_padded(out, us, digits);
}

static void put_time(struct buffer *out, int64_t us, int least_digits) {
    put_padded(out, us / HOUR_US, 2);
    buffer_put_byte(out, ':');
    put_padded(out, us / MINUTE_US % 60, 2);
    buffer_put_byte(out, ':');
    put_padded(out, us / SECOND_US % 60, 2);
    put_fraction(out, us % SECOND_US, least_digits);
}

static void put_date(struct buffer *out, int64_t year, struct moment moment) {
    if (year >= 10000)
        buffer_put_integer(out, year / 10000);
    put_padded(out, year, 4);
    buffer_put_byte(out, '-');
    put_padded(out, moment.month, 2);
    buffer_put_byte(out, '-');
    put_padded(out, moment.day, 2);
}

static bool is_infinite(struct slice text) {
    return slice_equal(text, slice_of("infinity")) || slice_equal(text, slice_of("-infinity"));
}

static bool write_instant(struct json_writer *json, enum form form, struct slice text) {
    struct moment moment;
    bool fits = parse_moment(text, &moment);
    int64_t number = days_since_1970(moment), unit = form == FORM_TIMESTAMP_MS ? 1000 : 1;
    if (form != FORM_DATE)
        fits = fits && !__builtin_mul_overflow(number, DAY_US / unit, &number) &&
               !__builtin_add_overflow(number, moment.time_us / unit, &number);
    json_integer(json, fits ? number : infinities[form][text.size && *text.data == '-']);
    return fits && number != INT64_MAX;
}

static bool write_zoned_timestamp(struct json_writer *json, int digits, struct slice text) {
    struct moment moment;
    if (!parse_moment(text, &moment)) {
        json_string(json, text);
        return false;
    }
    struct buffer *out = json_value(json);
    buffer_put_text(out, moment.year < 0 ? "\"-" : moment.year > 9999 ? "\"+" : "\"");
    put_date(out, llabs(moment.year), moment);
    buffer_put_byte(out, 'T');
    put_time(out, moment.time_us, digits);
    buffer_put_text(out, "Z\"");
    return true;
}

static void write_zoned_time(struct json_writer *json, struct bytes in) {
    int64_t us = take_time_us(&in), zone = take_zone_us(&in);
    buffer_put_byte(json_value(json), '"');
    put_time(json->out, zone ? ((us - zone) % DAY_US + DAY_US) % DAY_US : us, 0);
    buffer_put_text(json->out, "Z\"");
}

static int64_t unit_us(uint8_t letter, bool in_time) {
    switch (letter) {
    case 'Y':
        return 12 * MONTH_US;
    case 'M':
        return in_time ? MINUTE_US : MONTH_US;
    case 'D':
        return DAY_US;
    case 'H':
        return HOUR_US;
    default:
        return SECOND_US;
    }
}

/* "P-1Y2DT-3H-4M-5.6S". What does not fit 64 bits becomes the largest number of its sign. */
static int64_t interval_us(struct bytes in) {
    if (!accept(&in, 'P'))
        return accept(&in, '-') ? INT64_MIN : INT64_MAX;
    __int128 total = 0;
    for (bool in_time = false; bytes_left(&in);) {
        in_time |= accept(&in, 'T');
        int sign = accept(&in, '-') ? -1 : 1;
        __int128 count = take_number(&in, 18);
        int64_t fraction = take_fraction_us(&in);
        total += sign * (count * unit_us(bytes_u8(&in), in_time) + fraction);
    }
    return total > INT64_MAX ? INT64_MAX : total < INT64_MIN ? INT64_MIN : (int64_t)total;
}

bool temporal_write(struct json_writer *json, struct field field, struct slice text) {
    struct bytes in = bytes_of(text);
    switch (field.form) {
    case FORM_TIME_MS:
    case FORM_TIME_US:
        json_integer(json, take_time_us(&in) / (field.form == FORM_TIME_MS ? 1000 : 1));
        return true;
    case FORM_ZONED_TIME:
        write_zoned_time(json, in);
        return false;
    case FORM_ZONED_TIMESTAMP:
        return write_zoned_timestamp(json, field.size, text);
    case FORM_INTERVAL:
        json_integer(json, interval_us(in));
        return false;
    default:
        return write_instant(json, field.form, text);
    }
}

static void put_moment(struct buffer *out, enum form form, struct moment moment) {
    bool is_bc = moment.year < 1;
    put_date(out, is_bc ? 1 - moment.year : moment.year, moment);
    if (form != FORM_DATE) {
        buffer_put_byte(out, is_bc ? ' ' : 'T');
        put_time(out, moment.time_us, 0);
    }
    if (form == FORM_ZONED_TIMESTAMP)
        buffer_put_text(out, is_bc ? "+00" : "Z");
    if (is_bc)
        buffer_put_text(out, " BC");
}

static void put_interval(struct buffer *out, int64_t us) {
    int64_t hours = us / HOUR_US, minutes = us / MINUTE_US % 60, rest = us % MINUTE_US;
    buffer_put_text(out, "PT");
    if (hours) {
        buffer_put_integer(out, hours);
        buffer_put_byte(out, 'H');
    }
    if (minutes) {
        buffer_put_integer(out, minutes);
        buffer_put_byte(out, 'M');
    }
    if (rest || !us) {
        buffer_put_text(out, rest < 0 ? "-" : "");
        buffer_put_integer(out, llabs(rest) / SECOND_US);
        put_fraction(out, llabs(rest) % SECOND_US, 0);
        buffer_put_byte(out, 'S');
    }
}

bool temporal_read_number(struct buffer *text, enum form form, int64_t number) {
    int64_t unit = form == FORM_TIME_MS || form == FORM_TIMESTAMP_MS ? 1000 : 1;
    int64_t per_day = form == FORM_DATE ? 1 : DAY_US / unit, days = number / per_day;
    if (form == FORM_INTERVAL) {
        put_interval(text, number);
    } else if (form == FORM_TIME_MS || form == FORM_TIME_US) {
        if (number < 0 || number > per_day)
            return false;
        put_time(text, number * unit, 0);
    } else if (number == infinities[form][0] || number == infinities[form][1]) {
        buffer_put_text(text, number > 0 ? "infinity" : "-infinity");
    } else {
        if (days < INT32_MIN || days > INT32_MAX)
            return false;
        put_moment(text, form, moment_of(days, number % per_day * unit));
    }
    return true;
}

bool temporal_read_string(struct buffer *text, enum form form, struct slice string) {
    struct moment moment;
    if (form == FORM_ZONED_TIME) {
        struct bytes in = bytes_of(string);
        put_time(text, take_time_us(&in), 0);
        buffer_put_text(text, "+00");
        return accept(&in, 'Z');
    }
    if (parse_moment(string, &moment))
        put_moment(text, form, moment);
    else if (is_infinite(string))
        buffer_put(text, string.data, string.size);
    else
        return false;
    return true;
}
