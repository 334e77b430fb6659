/* A source as its consumers see it: a journal that a driver fills. Consumers read through
 * reader.h, which works whenever the journal is open, even while the database is down. */
#pragma once

#include "pipeline/event/change.h"
#include "pipeline/source/driver.h"

struct source;
struct store;

/* NULL for NULL, and for an entry of another kind. */
struct source *source_of(const struct entry *entry);
struct entry *source_entry(const struct source *source);
const struct source_traits *source_traits(const struct source *source);
/* "postgres" or "sqlite". */
const char *source_engine(const struct source *source);

/* NULL while it captures, else ERROR_UNAVAILABLE with the reason. */
MUST_CHECK struct error *source_check_running(const struct source *source);
/* For a consumer that keeps a copy of rows: ERROR_INVALID, with the code INCOMPLETE_SOURCE and the
 * fix, while the source is known to leave out inserts, updates or deletes. */
MUST_CHECK struct error *source_check_complete(struct source *source);
/* NULL once the journal is open, which is before the source first runs or fails, unless the journal
 * itself is at fault. Everything below needs that. */
MUST_CHECK struct error *source_check_open(const struct source *source);

const struct origin *source_origin(const struct source *source);
/* The captured tables, as last seen. Valid until the loop's next turn. */
const struct relations *source_tables(const struct source *source);

/* The sequence of the newest event, and the one just before the oldest that is retained. */
uint64_t source_head(const struct source *source);
uint64_t source_tail(const struct source *source);
/* Every transaction whose position is below this one is visible to readers. */
uint64_t source_position(const struct source *source);
/* The same, for a position that need not be stored yet. Any thread may call it, and source_head. */
uint64_t source_reached(const struct source *source);
/* The commit time of the newest event, or 0. */
int64_t source_head_time(const struct source *source);

struct source_backlog {
    uint64_t held_bytes;   /* of log that the database keeps for the source */
    uint64_t unread_bytes; /* of those, not yet captured */
    uint64_t journal_bytes;
};

struct source_backlog source_backlog(struct source *source);

/* Reads a user's cursor. ERROR_INVALID if it is malformed, another source's or ahead of the
 * journal. If retention has removed events after it: ERROR_NOT_FOUND, with the code CURSOR_EXPIRED
 * and the detail `earliest_cursor`; `*cursor` is still set. If it is from a history that a restore
 * has lost, or from a journal that this host does not have: ERROR_CONFLICT, with the code GAP and
 * the details `cursor` and `earliest_cursor`. */
MUST_CHECK struct error *source_parse_cursor(const struct source *source, struct slice text,
                                             struct cursor *cursor);

/* Where a reader starts or has come to. It yields the events after `sequence`, but leaves out each
 * transaction whose position is below `cutoff`. The cutoff is needed because capture lags: what a
 * snapshot already reflects, or what was committed before "now", may reach the journal later. */
struct read_point {
    uint64_t sequence;
    uint64_t cutoff;
};

/* The calls below answer on a later turn, always before the source has stopped.
 * The callback owns `error`. */
typedef void source_point_fn(void *data, struct error *error, struct read_point point);

/* The read point before every change committed from now on, and after every one committed so far.
 */
void source_find_now(struct source *source, source_point_fn *found, void *data);
/* The read point before the first event committed at or after a time. ERROR_NOT_FOUND, with the
 * code CURSOR_EXPIRED, if retention has removed such an event; ERROR_INVALID for a time in the
 * future.
 */
void source_find_time(struct source *source, int64_t time_us, source_point_fn *found, void *data);

/* Reads the VALUE_UNCHANGED columns of `count` events from the current rows. `rows[i]` is a zeroed
 * buffer of the caller's; where event i had such columns, its `after` then points into it. */
void source_fetch(struct source *source, struct event *events, struct buffer *rows, size_t count,
                  void (*fetched)(void *data, struct error *error), void *data);
