/* What a database engine implements for scans (scan.h). Its calls are plain blocking code on the
 * few threads that a source's scans share. Each thread has a session of its own, such as a
 * connection, which the driver opens when it first needs one. */
#pragma once

#include "pipeline/source/source.h"

/* The codes of the errors after which a scan goes on by itself. */
#define SCAN_BUSY "SCAN_BUSY"           /* try again soon; the message says what is awaited */
#define SCAN_SLOW "SCAN_SLOW"           /* time ran out before the first row; ask for less */
#define SCAN_REORDERED "SCAN_REORDERED" /* the rows are no longer in the cursor's order */

#define SCAN_AWAITS_LOCK "a lock on the table"
#define SCAN_AWAITS_DEFINITION "the table's definition to reach the journal"

static inline struct error *scan_busy(const char *awaited) {
    return error_with_code(error_new(ERROR_UNAVAILABLE, "%s", awaited), SCAN_BUSY);
}

static inline struct error *scan_slow(void) {
    return error_with_code(error_new(ERROR_TIMEOUT, "the database was slow"), SCAN_SLOW);
}

static inline struct error *scan_reordered(void) {
    return error_with_code(error_new(ERROR_CONFLICT, "the key's order changed"), SCAN_REORDERED);
}

/* No statement of a range may hold its lock for longer. */
enum { SCAN_TIMEOUT_MS = 750 };

enum scan_extent {
    SCAN_RANGE, /* the rows after a cursor, in an order of the driver's choice */
    SCAN_KEYS,  /* the rows that have some keys */
    SCAN_WHOLE, /* every row, at one instant */
};

enum scan_room {
    SCAN_ROOM,      /* go on */
    SCAN_ROOM_MARK, /* call `mark` for this row, and go on */
    SCAN_ROOM_FULL, /* the row was not taken; end the read before it */
};

/* One read, in one transaction. */
struct scan_read {
    enum scan_extent extent;
    bool is_lookup; /* SCAN_KEYS by the primary key, for lookup.h: no journal is applied to them */
    struct relation *relation; /* a table that differs from it is SCAN_AWAITS_DEFINITION */
    char *where;               /* may be NULL */
    uint64_t needed;           /* the rows must reflect every event up to this one */
    /* SCAN_RANGE: the cursor, or nothing at first. SCAN_KEYS: for each row, the values of the
     * columns that scan_matches_on names, in the table's order. */
    struct buffer from;
    uint64_t span;  /* the most keys to look at, where a condition passes over some */
    uint64_t limit; /* the most rows to give */
    unsigned
        timeout_doublings; /* how many times to double SCAN_TIMEOUT_MS, for a row that needs it */
    const struct interrupt *interrupt;
    void *plan; /* what the driver keeps from one read of a scan to the next; NULL at first */

    bool row_is_spent; /* set by a driver that does not read a row again once it has given it */
    /* Takes a row, and sets `room`. */
    struct error *(*row)(struct scan_read *read, struct slice row);
    enum scan_room room;
    /* Takes the cursor that resumes after the rows so far. A SCAN_RANGE ends with a call of it. */
    void (*mark)(struct scan_read *read, struct slice cursor);

    /* The driver fills in the remaining fields. The first two are the read's watermarks: the rows
     * reflect every event before `low`, and no transaction at or above `position`. For SCAN_WHOLE
     * they reflect exactly the transactions below `position`, which must be set before the first
     * row. */
    struct read_point low;
    uint64_t position;
    bool ended;        /* there are no more rows, or every key was looked for */
    bool keys_repeat;  /* two rows may share a key inside a transaction */
    uint64_t examined; /* how many keys it looked at */
    int64_t busy_us;   /* how long that took, without the waits for round trips */
};

/* Whether a column is among those by which changes are matched with rows. They are the primary key,
 * unless old rows carry another identity. */
bool scan_matches_on(const struct relation *relation, const struct column *column);

struct scan_driver {
    unsigned threads; /* how many reads may run at once */
    struct error *(*read)(void *self, void **session, struct scan_read *read);
    /* As source_estimate. */
    struct error *(*estimate)(void *self, void **session, const struct interrupt *interrupt,
                              const struct relations *tables, const char *where, uint64_t *rows);
    void (*close)(void *session);
    /* On any thread, also after the source has gone. NULL if the driver makes no plans. */
    void (*free_plan)(void *plan);
};
