/* A feed scan reads the journal through a filter for one call, a slice of the work on each turn of
 * the loop. It is unrelated to the table scans of pipeline/source/scan.h. */
#pragma once

#include "consumers/feed/api/call.h"
#include "pipeline/source/reader.h"
#include "runtime/loop/loop.h"

/* Embed it, and set the fields up to `end` before feed_scan_start. */
struct feed_scan {
    struct call *call;
    struct filter filter;
    struct cursor cursor; /* after all that was taken or filtered out */
    uint64_t cutoff;
    int64_t wait_ms; /* how long to wait for a first item */
    bool passes_gaps;
    /* False leaves the item unread and ends the scan. */
    bool (*take)(struct feed_scan *scan, const struct event *event, uint64_t part);
    /* Called once, and may free the scan. It owns `error`, which may be a gap or an expiry. */
    void (*end)(struct feed_scan *scan, bool more, struct error *error);

    size_t taken;
    struct reader *reader;
    struct timer *timer;
    struct post turn;
    int64_t started_ms;
    int64_t reading_since_ms; /* 0 while it waits, for its turn or for an event */
};

/* The cursor after an event of the call's source. */
struct cursor feed_scan_cursor(const struct call *call, uint64_t sequence);
/* Sets `cursor` from a query parameter, or to the oldest retained event if that is absent. */
MUST_CHECK struct error *feed_scan_parse_cursor(const struct call *call, const char *parameter,
                                                struct cursor *cursor);
/* Starts the scan, and stores it in the call's `data`. It ends when it has caught up, when `take`
 * refuses an item, when the feed stops, or when a waiting client disconnects. It also ends after
 * some seconds of reading, or sooner if other requests are waiting for their turn. `end` may be
 * called before this returns. */
void feed_scan_start(struct feed_scan *scan);
