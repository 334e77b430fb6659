#include "runtime/base/clock.h"

#include <ctype.h>
#include <math.h>
#include <time.h>

enum { MILLION = 1000000 };

static int64_t read_clock(clockid_t id) {
    struct timespec now;
    clock_gettime(id, &now);
    return (int64_t)now.tv_sec * MILLION + now.tv_nsec / 1000;
}

int64_t clock_wall_us(void) {
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_monotonic_us(void) {
    return read_clock(CLOCK_MONOTONIC);
}

struct slice clock_format(char text[CLOCK_TEXT_SIZE], int64_t wall_us, enum clock_precision style) {
    /* Events come in time order, so the second is nearly always the last one again. */
    static _Thread_local struct {
        time_t second;
        size_t size;
        char text[CLOCK_TEXT_SIZE - 10];
    } last;

    int fraction = (int)((wall_us % MILLION + MILLION) % MILLION);
    time_t second = wall_us / MILLION - (wall_us % MILLION < 0);
    if (last.size == 0 || last.second != second) {
        struct tm parts;
        gmtime_r(&second, &parts);
        last.size = strftime(last.text, sizeof last.text, "%04Y-%m-%dT%H:%M:%S", &parts);
        last.second = second;
    }
    memcpy(text, last.text, last.size);
    char *at = text + last.size;
    if (fraction || style == CLOCK_MILLIS)
        *at++ = '.';
    for (int unit = MILLION / 10; style == CLOCK_MILLIS ? unit >= 1000 : fraction; unit /= 10) {
        *at++ = (char)('0' + fraction / unit);
        fraction %= unit;
    }
    *at++ = 'Z';
    *at = '\0';
    return (struct slice){text, (size_t)(at - text)};
}

bool clock_parse(const char *text, int64_t *wall_us) {
    struct tm parts = {0};
    int64_t fraction = 0;
    text = strptime(text, "%Y-%m-%d", &parts);
    if (text && *text && strchr("Tt ", *text))
        text = strptime(text + 1, "%H:%M:%S", &parts);
    if (text && *text == '.' && isdigit((unsigned char)text[1]))
        for (int64_t unit = MILLION / 10; isdigit((unsigned char)*++text); unit /= 10)
            fraction += (*text - '0') * unit;
    if (text && *text)
        text = strptime(text, "%z", &parts);
    if (!text || *text)
        return false;
    long offset = parts.tm_gmtoff;
    int day = parts.tm_mday;
    *wall_us = (timegm(&parts) - offset) * MILLION + fraction;
    return parts.tm_mday == day; /* timegm turns 30 February into a day of March */
}

static double take_unit_us(const char **text) {
    static const struct {
        const char *name;
        double us;
    } units[] = {{"ns", 1e-3}, {"us", 1},   {"ms", 1e3}, {"s", 1e6},
                 {"m", 6e7},   {"h", 36e8}, {"d", 864e8}};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        size_t size = strlen(units[i].name);
        if (strncmp(*text, units[i].name, size) == 0) {
            *text += size;
            return units[i].us;
        }
    }
    return NAN;
}

bool clock_parse_duration(const char *text, int64_t *us) {
    double total = 0;
    do {
        if (!isdigit((unsigned char)*text))
            return false;
        char *end;
        double count = strtod(text, &end);
        text = end + strspn(end, " ");
        total += count * take_unit_us(&text);
        text += strspn(text, " ");
    } while (*text && isfinite(total));
    if (!(total < 1e18))
        return false;
    *us = llround(total);
    return true;
}
