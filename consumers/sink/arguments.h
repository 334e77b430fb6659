/* A batch as the argument of a sink's function. */
#pragma once

#include <lua.h>

#include "consumers/sink/batch.h"

/* What is kept from one call to the next. Zero it with each new Lua state. */
struct arguments {
    /* The origin of the state's change factory (change_lua.h). Its `source_id` is only compared,
     * and never read. */
    struct origin origin;
};

/* Pushes the batch's events, its schema change or its tables. With `marks_ends`, each change gets
 * `ends_transaction`. `scratch` is the caller's. With a `loan`, changes come as batch_push gives
 * them. */
void arguments_push(lua_State *L, struct arguments *arguments, const struct batch *batch,
                    bool marks_ends, struct buffer *scratch, struct loan **loan);
/* Raises if the text is malformed. */
void arguments_push_json(lua_State *L, struct slice text);
