/* Cursors: points in a journal, as the opaque text that users keep. */
#pragma once

#include "pipeline/event/event.h"

struct cursor {
    uint32_t journal;  /* the identity of the journal that it belongs to */
    uint64_t sequence; /* every event up to this one is behind it, unless `part` is set */
    /* For a consumer that makes several items of one event: how many of that event's items are
     * behind the cursor, or 0 for all. For a snapshot row: its ordinal, plus 1. */
    uint64_t part;
    bool in_snapshot;
};

enum { CURSOR_TEXT_SIZE = 64 };

struct cursor cursor_of_event(uint32_t journal, const struct event *event);
/* Writes the text, which names the epoch of the sequence (epoch.h), and a NUL to `text`, and
 * returns the text. */
struct slice cursor_format(char text[CURSOR_TEXT_SIZE], struct cursor cursor);
bool cursor_parse(struct slice text, struct cursor *cursor);
/* The epoch that the text of a cursor names. */
uint64_t cursor_epoch(struct slice text);

/* How many events lie after sequence `from`, up to and including `to`. Sequences count events in
 * their low bits; the high bits count gaps. */
enum { SEQUENCE_GAP_SHIFT = 48 };

static inline uint64_t sequence_distance(uint64_t from, uint64_t to) {
    const uint64_t low = ((uint64_t)1 << SEQUENCE_GAP_SHIFT) - 1;
    return (to & low) > (from & low) ? (to & low) - (from & low) : 0;
}
