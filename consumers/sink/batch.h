/* require("cdc.batch"): lists of changes or rows that stay in the journal's encoding until a script
 * indexes them. batch.c has the lists, and batch_json.c their encoders. Each function also takes a
 * plain list of tables, which it treats as a list whose items have all been built. */
#pragma once

#include <lauxlib.h>

#include "consumers/subscription/consumer.h"
#include "data/value/value_lua.h"

/* A lazy list points into a batch that is freed when the script's call ends, but the script may
 * keep the list. So it reaches the batch through this loan, which the host ends with the call. The
 * loan is a userdata of the script's state. */
struct loan {
    const struct batch *batch; /* NULL once the loan has ended */
    struct loan **holder;
    bool marks_ends;
    bool has_built; /* some change has become a table */
};

/* Replaces the factory on top of the stack with a list of the batch's changes, and sets `*holder`
 * until loan_end or the end of the state. */
void batch_push(lua_State *L, const struct batch *batch, bool marks_ends, struct loan **holder);
/* From here on, reading a change that was not built raises an error. `*holder` may be NULL. */
void loan_end(struct loan **holder);

enum side { SIDE_WHOLE, SIDE_BEFORE, SIDE_AFTER };

/* A list that a function is reading. */
struct items {
    size_t count;
    enum side side;
    const uint32_t *indexes; /* of the items in the batch; NULL if they are all there, in order */
    struct loan *loan;       /* NULL for a plain list */
    /* Absolute stack indexes. */
    int built; /* the changes that are tables, by their places from 1 */
    int owner; /* the loan's userdata */
    int factory;
};

/* Opens the list at an absolute index, and pushes three values that must stay while it is read. */
struct items items_open(lua_State *L, int list);
/* The event of item `i`, from 0. If the change has been built, it pushes the item instead, which a
 * script may have modified, and returns NULL. */
const struct event *items_event(lua_State *L, const struct items *items, size_t i);
/* Whether this script's changes get the field `ends_transaction`. It sets `*ends` to the value for
 * this event. */
bool items_end(const struct items *items, const struct event *event, bool *ends);

static inline struct slice event_row(const struct event *event, enum side side) {
    return side == SIDE_BEFORE ? event->before : event->after;
}

/* Adds the encoders to the module on top of the stack. */
void batch_open_json(lua_State *L);
