/* require("sql"): databases, transactions and statements as Lua objects. */
#pragma once

#include <lua.h>

int sql_open(lua_State *L);
/* Pushes what sql.get(id) gives, with no permission check. The module must have been opened. */
void sql_push_database(lua_State *L, const char *id);
/* A Lua function of a transaction and a flag, for SQLite, which has no statement to make part of a
 * transaction read-only. */
int sql_set_read_only(lua_State *L);
