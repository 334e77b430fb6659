#include "pipeline/source/scan_method.h"

#include <sys/param.h>

#include "runtime/base/clock.h"

enum { FIRST_RETRY_MS = 5, LONGEST_RETRY_MS = 500 };

int64_t scan_unique_time(void) {
    static int64_t last_us;
    int64_t now_us = clock_wall_us();
    return last_us = MAX(last_us + 1, now_us);
}

void scan_wake(void *scan) {
    loop_post(&((struct scan *)scan)->woken);
}

void scan_set_waiting(struct scan *scan, const char *awaited) {
    char *copy = text_copy(awaited);
    free(scan->waiting);
    scan->waiting = copy;
}

void scan_pause(struct scan *scan) {
    if (scan->load)
        scan->load->scan = NULL;
    scan->load = NULL;
    if (scan->state)
        scan->method->pause(scan);
    relation_release(scan->relation);
    scan->relation = NULL;
}

enum scan_result scan_retry(struct scan *scan, const char *awaited) {
    scan_set_waiting(scan, awaited);
    scan_pause(scan);
    timer_start(scan->retry, backoff_ms(FIRST_RETRY_MS, LONGEST_RETRY_MS, ++scan->retries));
    return SCAN_WAIT;
}

enum scan_result scan_fail(struct scan *scan, struct error *error) {
    if (error_has_code(error, SCAN_BUSY)) {
        scan_retry(scan, error->message);
        error_free(error);
        return SCAN_WAIT;
    }
    scan_pause(scan);
    scan->must_restart =
        error_has_code(error, SCAN_REORDERED) || error_has_code(error, "CURSOR_EXPIRED");
    scan->error = error_wrap(error, "cannot read %s.%s", scan->schema, scan->table);
    return scan->must_restart ? SCAN_RESTART : SCAN_FAILED;
}

/* The capture thread moves the head and the position. The position has to be read first, so that
 * the head includes every transaction below it. */
bool scan_find_high(struct scan *scan, uint64_t position, uint64_t *high) {
    if (*high == UINT64_MAX && source_reached(scan->source) >= position)
        *high = source_head(scan->source);
    scan->awaits_journal |= *high == UINT64_MAX;
    return *high != UINT64_MAX;
}

void scan_init_read(const struct scan *scan, struct scan_read *read) {
    read->relation = relation_retain(scan->relation);
    read->where = text_copy(scan->where);
}

void scan_free_read(struct scan_read *read) {
    relation_release(read->relation);
    free(read->where);
    buffer_free(&read->from);
}

static bool is_scanned(void *data, const struct relation *relation) {
    const struct scan *scan = data;
    return strcmp(relation->table, scan->table) == 0 && strcmp(relation->schema, scan->schema) == 0;
}

struct error *scan_follow(struct scan *scan, struct read_point from,
                          struct scan_follower *follower) {
    struct reader_options options = {
        .start = from,
        .ops = OPS_CHANGES | OP_BIT(OP_SCHEMA),
        .wants = is_scanned,
        .wake = scan_wake,
        .data = scan,
        .read_ahead_bytes = 1,
    };
    return reader_open(scan->source, &options, &follower->reader);
}

bool scan_followed(const struct scan_follower *follower, uint64_t sequence) {
    return follower->ahead ? follower->ahead->sequence > sequence
                           : reader_point(follower->reader).sequence >= sequence;
}

const struct event *scan_follow_next(struct scan_follower *follower, uint64_t sequence) {
    if (!follower->ahead && !scan_followed(follower, sequence))
        follower->ahead = reader_next(follower->reader);
    const struct event *event = follower->ahead;
    if (!event || event->sequence > sequence)
        return NULL;
    follower->ahead = NULL;
    return event;
}

void scan_unfollow(struct scan_follower *follower) {
    reader_close(follower->reader);
    *follower = (struct scan_follower){0};
}
