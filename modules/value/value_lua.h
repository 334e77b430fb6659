/* Values and rows as Lua values. These run inside a script, and may raise when it has no memory. */
#pragma once

#include <lua.h>

#include "modules/value/relation.h"
#include "modules/value/value.h"

/* Pushes the layout of a relation's rows: its column names as Lua strings, and their metatables.
 * Make it once for many rows. */
void row_push_layout(lua_State *L, const struct relation *relation);
/* Pushes a row. `layout` is the absolute stack index of the relation's layout. Returns whether a
 * column was VALUE_UNCHANGED. */
bool row_push(lua_State *L, int layout, const struct relation *relation, struct slice row);
