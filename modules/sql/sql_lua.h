/* require("sql"): databases, transactions and statements as Lua objects. */
#pragma once

#include <lua.h>

int sql_open(lua_State *L);
/* Pushes what sql.get(id) gives, with no permission check. The module must have been opened. */
void sql_push_database(lua_State *L, const char *id);
