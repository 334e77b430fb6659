/* Clocks, and times and durations as text. Wall times are microseconds since 1970, in UTC. */
#pragma once

#include "runtime/base/buffer.h"

int64_t clock_wall_us(void);
int64_t clock_monotonic_us(void);

static inline int64_t clock_monotonic_ms(void) {
    return clock_monotonic_us() / 1000;
}

enum clock_precision {
    CLOCK_TRIMMED, /* 2024-02-03T10:00:00.5Z */
    CLOCK_MILLIS,  /* 2024-02-03T10:00:00.500Z */
};

enum { CLOCK_TEXT_SIZE = 40 };

/* Writes ISO 8601 text and a NUL to `text`, and returns the text. */
struct slice clock_format(char text[CLOCK_TEXT_SIZE], int64_t wall_us, enum clock_precision style);

/* Reads an RFC 3339 time. A date alone is its midnight, and no zone means UTC. */
bool clock_parse(const char *text, int64_t *wall_us);

/* Reads `250ms`, `1.5s` or `1h30m`; the units are ns, us, ms, s, m, h and d. */
bool clock_parse_duration(const char *text, int64_t *us);
