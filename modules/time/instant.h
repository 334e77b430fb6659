/* A point in time as a Lua value, with microsecond precision. */
#pragma once

#include <lua.h>
#include <stdint.h>

void instant_define(lua_State *L);
void instant_push(lua_State *L, int64_t wall_us);
