/* An entry's `tables` inside the engine. Events are shaped as they are read, so the queue and all
 * that follows it hold only what the consumer may see. The plan and the scans go on knowing tables
 * by the source's names. Everything here passes things through for an entry without `tables`. */
#pragma once

#include "pipeline/event/chunk.h"

struct subscription;

/* As reading starts: fails if a rule does not fit the source's tables. */
MUST_CHECK struct error *shaping_start(struct subscription *subscription);
/* Call it once the plan matches the source's tables. If the copy was filled under other rules, or
 * through another transform, it arranges the repair. It runs once each time that reading starts,
 * and returns true on that call. */
bool shaping_follow_edits(struct subscription *subscription);
/* Whether that has succeeded. Until then, dead letters may have an old shape. */
bool shaping_is_current(const struct subscription *subscription);
/* Puts what has been learned in the plan, to be stored no later than the checkpoint. */
void shaping_save(struct subscription *subscription);
void shaping_stop(struct subscription *subscription);

/* Only where `reading.shaping` is set.
 * Sets `*item` to what the consumer gets of the journal's next event, or to NULL for nothing. False
 * if reading must wait, for a fetch or because of an error; then ask again for the same event. */
bool shaping_take(struct subscription *subscription, const struct event *event,
                  const struct event **item);
bool shaping_is_fetching(const struct subscription *subscription);
const struct error *shaping_error(const struct subscription *subscription);
/* In place of repair_follow_schema, since a migration can do more to a filtered copy. */
void shaping_follow_schema(struct subscription *subscription, const struct event *schema);

/* Valid until the next call of any function here. */
struct relation *shaping_definition(struct subscription *subscription, struct relation *relation);
/* For the truncate before a backfill. False if it must be left out. */
bool shaping_truncate(struct subscription *subscription, struct event *truncate);
/* Replaces a chunk that a scan gave. */
MUST_CHECK struct error *shaping_rows(struct subscription *subscription, struct chunk **chunk);
/* The source's name of the table that the consumer knows by `name`. */
const char *shaping_source_name(struct subscription *subscription, const char *name);
