/* Changes as Lua tables. This is the hottest path in the host, so the Lua values that consecutive
 * changes share, such as their table's name and columns, are made once and cached in a factory. */
#pragma once

#include <lua.h>

#include "pipeline/event/change.h"

/* Pushes a factory: a userdata that turns the events of one origin into tables. */
void change_push_factory(lua_State *L, const struct origin *origin);
/* Pushes a change. `factory` is the absolute stack index of a factory. */
void change_push(lua_State *L, int factory, const struct event *event);
/* The number that change_push_field knows a field by, or -1 for one that only a whole change has.
 */
int change_field_of(const char *name);
/* Pushes one field of what change_push would. */
void change_push_field(lua_State *L, int factory, const struct event *event, int field);
/* Pushes `{schema, table, relation, primary_key, columns}`. */
void change_push_table(lua_State *L, const struct relation *relation);
