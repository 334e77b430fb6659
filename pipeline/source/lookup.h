/* Reads single rows of a captured table as they are now, by their primary keys. */
#pragma once

#include "pipeline/source/source.h"

struct lookup;

/* `rows` holds one whole row after another, masked, and lasts only for the call. Owns `error`. */
typedef void lookup_done_fn(void *data, struct error *error, struct slice rows);

/* `keys` has, for each row, the values of the primary key's columns in the table's order. The rows
 * reflect every event that the journal has now. It answers on a later turn, before the source has
 * stopped, and holds a reference to `relation` until then. */
struct lookup *source_look_up(struct source *source, struct relation *relation, struct slice keys,
                              lookup_done_fn *done, void *data);
/* Cancels a lookup that has not answered yet. `done` is then never called. */
void lookup_cancel(struct lookup *lookup);
