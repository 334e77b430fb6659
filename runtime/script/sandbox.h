/* The globals of a new state: Lua's own, less whatever reaches outside the script. */
#pragma once

#include <lua.h>

int sandbox_open(lua_State *L);
