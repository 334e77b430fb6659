/* Applies an entry's `tables` to events and definitions: picks columns, filters rows and renames.
 * It does no I/O, and belongs to the loop. */
#pragma once

#include "consumers/shape/rules.h"
#include "pipeline/event/chunk.h"
#include "runtime/base/map.h"

/* Embed it zeroed, and set `rules`. It owns their `known`. */
struct shaper {
    struct rules rules;
    struct map_cache shapes; /* of struct table_shape, by the relation's serial */
    struct script *sandbox;
    struct chunk *chunk; /* holds the shaped events that were made last */
    size_t used;         /* of its records */
    struct buffer old_row, tested, rows;
};

void shaper_free(struct shaper *shaper);

/* Both are valid until the next call of any function here. */
const struct table_shape *shaper_shape(struct shaper *shaper, const struct relation *relation);
struct relation *shaper_definition(struct shaper *shaper, struct relation *relation);

/* What to do about the columns that Postgres left out of an update because they did not change. */
enum unchanged_policy {
    /* Fetch them if `where` reads one, or if the row may be new to the consumer's copy. */
    UNCHANGED_IF_NEEDED,
    UNCHANGED_ALWAYS,
    /* They were fetched already, and the row no longer exists. */
    UNCHANGED_NEVER,
};

enum shaped { SHAPED_KEPT, SHAPED_DROPPED, SHAPED_INCOMPLETE };

/* Shapes an event in place. It is valid until the next call, or while its `chunk` is retained.
 * After SHAPED_INCOMPLETE it is still the source's event, in which only the columns that are needed
 * are listed as unchanged: fetch those, and shape it again. */
MUST_CHECK struct error *shaper_apply(struct shaper *shaper, struct event *event,
                                      enum unchanged_policy policy, enum shaped *shaped);
/* Shapes an event of `table` again, after its rule has been edited. `filters` says that `where` is
 * new. False if that leaves the event out, or reads a column that the event no longer has. */
bool shaper_reapply(struct shaper *shaper, const struct relation *table, bool filters,
                    struct event *event);
/* Replaces a chunk of one table's snapshot rows. Each row keeps its cursor. */
MUST_CHECK struct error *shaper_apply_rows(struct shaper *shaper, struct chunk **chunk);
