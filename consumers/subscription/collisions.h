/* Under a deferrable key, two rows may share a key inside a transaction: `SET id = id + 1` moves
 * row 1 to key 2, and only then the old row 2 to key 3. A consumer that applies changes by key
 * takes the second for a removal of the row that it has just written. This notices such a change.
 */
#pragma once

#include "pipeline/event/event.h"
#include "runtime/base/map.h"

/* A zeroed one is ready. */
struct collisions {
    uint64_t transaction; /* the sequence of its first event */
    struct map written;   /* for the hash of each key that it has written, a hash of the row */
    bool is_incomplete;   /* it has written keys that are not in the map */
};

/* Takes each change in turn. `started_after` is where reading began. True if the change may remove
 * a key that another row now has. */
bool collisions_notice(struct collisions *collisions, const struct event *change,
                       uint64_t started_after);
void collisions_free(struct collisions *collisions);
