/* What a schema event says besides a table's old and new definition: whether the migration also
 * altered rows, for which the source sends no changes. */
#pragma once

#include "pipeline/event/event.h"

/* Stored in journals: never renumber. */
enum rows_effect {
    ROWS_SAME = 0,      /* the changes tell all: a rename, a drop, a new nullable column */
    ROWS_ADDED = 1,     /* a table that had rows joined, or a partition was attached */
    ROWS_REWRITTEN = 2, /* the keys are the same, but values may differ: a default, a conversion */
    ROWS_REMOVED = 3,   /* a partition was detached, dropped or truncated */
    ROWS_UNKNOWN = 4,   /* changes may have been missed, or the keys differ */
};

/* It borrows its texts. */
struct table_change {
    enum rows_effect rows;
    bool uncaptured; /* with `dropped`: the table still exists, but is no longer captured */
    /* Set if capture is known to have missed no insert, update or delete, though a copy may still
     * need repair. Without it, ROWS_UNKNOWN means that changes were lost. ROWS_REWRITTEN then means
     * that some may have been, so a copy that can sweep does so. */
    bool lossless;
    struct slice reason; /* for people */
    struct slice
        where; /* empty, or a condition in the source's SQL that picks the rows concerned */
    /* Empty, or the same rows as JSON that any engine can test: a list of conditions that all hold.
     * Each has "column", and either "values" or any of "from" (inclusive) and "to" (exclusive). */
    struct slice bounds;
};

/* "added" for ROWS_ADDED. */
const char *rows_effect_name(enum rows_effect rows);

/* Decodes the table change of an OP_SCHEMA event. If the event was stored without one, this assumes
 * the worst that the two definitions allow. */
struct table_change table_change_of(const struct event *schema);
/* Whether consumers can see a difference. An identity that has only become known is none. */
bool table_definition_differs(const struct relation *previous, const struct relation *relation);
/* Whether both have the same columns as their key, whatever their names and types. */
bool table_keeps_key(const struct relation *previous, const struct relation *relation);
/* Appends the form that an event's `change` has. */
void table_change_encode(const struct table_change *change, struct buffer *out);
