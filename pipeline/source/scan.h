/* A scan gives one table's rows to one subscription, while that goes on reading the journal. It
 * reads key ranges in short transactions, and brings each up to date with the journal before it
 * hands it over. A table without a key is read at one instant into a file, and given from there.
 * Everything here is called on the loop. */
#pragma once

#include "pipeline/event/chunk.h"
#include "pipeline/source/scan_result.h"
#include "pipeline/source/source.h"

struct scan;

struct scan_options {
    const char *schema;
    const char *table;
    const char *where;     /* NULL, or a condition in the source's SQL */
    uint64_t sequence;     /* the last event that the subscription has read; it gets all after it */
    struct slice bookmark; /* empty to start, or one that scan_next gave */
    void (*wake)(void *data); /* on a later turn: call scan_next again */
    void *data;
};

/* Whether the table is read by key ranges. */
bool scan_has_key(const struct relation *relation);

/* It copies what it needs of the options. A failure comes from scan_next. */
struct scan *scan_open(struct source *source, const struct scan_options *options);
/* Legal at any time, also after the source has gone, and inside `wake`. Accepts NULL. */
void scan_close(struct scan *scan);

/* The subscription must not read the journal past this sequence, which ends a transaction. For a
 * table with a key it is UINT64_MAX. For one without, it drops to the journal's head when the read
 * starts, so the subscription cannot have passed it, and then rises to the instant of the read. A
 * resumed scan knows it at once. `wake` is called when it rises. */
uint64_t scan_limit(const struct scan *scan);

/* Gives the next rows. `sequence` is the last event that the subscription has read or filtered out;
 * it must end a transaction, and never decrease. A chunk has at most `most_rows` rows. Bookmarks
 * are spaced by the largest `most_rows` so far, so a smaller chunk may repeat the previous
 * bookmark. */
enum scan_result scan_next(struct scan *scan, uint64_t sequence, size_t most_rows,
                           struct scan_rows *rows);

/* The definition that the journal has for the table, or NULL until scan_next has waited for it. */
struct relation *scan_definition(const struct scan *scan);
const struct error *scan_error(const struct scan *scan);
/* What the scan is waiting for, for status, or NULL. Valid until the loop's next turn. */
const char *scan_waiting(const struct scan *scan);

/* Removes what a bookmark keeps on disk, once its table is finished or given up. */
void scan_discard(struct source *source, struct slice bookmark);

/* Estimates the rows of each table, and with `where` fails unless the database accepts that
 * condition for all of them. It answers on a later turn, before the source has stopped. The
 * callback owns `error`; `rows` has a number for each table, and lasts only for the call. */
void source_estimate(struct source *source, const struct relations *tables, const char *where,
                     void (*done)(void *data, struct error *error, const uint64_t *rows),
                     void *data);
