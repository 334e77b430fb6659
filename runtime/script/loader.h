/* Source files and modules: how they are found and compiled. require.lua runs them. */
#pragma once

#include <lua.h>

#include "runtime/base/error.h"

/* Pushes the function that a Lua source file compiles to, or raises. A path that is not absolute
 * names an embedded file. */
void script_load(lua_State *L, const char *path);
/* Pushes a module's value whatever `modules` says, as `require` would. */
void script_push_module(lua_State *L, const char *name);

/* For `check` and `reload`: whether a source file compiles. */
MUST_CHECK struct error *script_check_source(const char *path);

/* Sets up `require`. */
void loader_open(lua_State *L);
