/* require("sql"): databases, transactions and statements as Lua objects. */
#pragma once

#include <lua.h>

#include "modules/sql/engine.h"

int sql_open(lua_State *L);
/* Pushes what sql.get(id) gives, with no permission check. The module must have been opened. */
void sql_push_database(lua_State *L, const char *id);
/* Ends a C function that takes the arguments of `query`. It returns what `push` makes of the
 * reduced rows. */
int sql_query_reduced(lua_State *L, struct sql_reducer reducer,
                      int (*push)(lua_State *L, const struct sql_result *result));
