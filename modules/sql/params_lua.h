/* Lua values as the parameters of a statement. */
#pragma once

#include <lua.h>

#include "modules/sql/engine.h"

/* Encodes the list at absolute stack index `index`, which may have holes, or be nil or absent. */
MUST_CHECK struct error *params_encode(lua_State *L, int index, struct sql_request *request);

/* sql.as.binary */
int params_as_binary(lua_State *L);
/* sql.pick */
int params_pick(lua_State *L);
/* Pops a row, unless it fails, and encodes the fields that the list at that absolute index names.
 * The nth goes to `outs[n * stride]`. */
MUST_CHECK struct error *params_put_row(lua_State *L, int fields, struct buffer *outs,
                                        size_t stride);
