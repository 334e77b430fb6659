/* Masking: hides the values of the columns that a source's `mask` setting names. The journal and
 * snapshots apply it to all that they are given; a driver needs it only for what it spools. */
#pragma once

#include "pipeline/event/event.h"
#include "runtime/entry/config.h"

/* Sets `masked` on the columns that the `mask` setting, which may be NULL, names for a relation
 * that is not shared yet. Refuses a missing column and a key column. */
MUST_CHECK struct error *mask_mark(const cJSON *mask, struct relation *relation);
/* The same for a table as it was at some earlier time, which refuses nothing. Returns a name that
 * the relation lacks, or NULL. */
const char *mask_mark_present(const cJSON *mask, struct relation *relation);
bool mask_names_table(const cJSON *mask, const struct relation *relation);

/* Points the event's rows at masked copies in `scratch`, if its relation has masked columns.
 * Masking twice changes nothing. */
void mask_event(struct event *event, struct buffer *scratch);
