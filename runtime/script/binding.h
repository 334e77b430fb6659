/* What the Lua bindings of modules have in common. The checks raise on a wrong argument. */
#pragma once

#include <lauxlib.h>

#include "runtime/base/buffer.h"

/* Registers the metatable `name` for luaL_checkudata. Either list may be NULL. */
void binding_define(lua_State *L, const char *name, const luaL_Reg *methods,
                    const luaL_Reg *metamethods);
/* Pushes a zeroed userdata with the metatable `name`. */
void *binding_push_object(lua_State *L, const char *name, size_t size, int user_values);

struct slice binding_check_bytes(lua_State *L, int index);
/* A string that C can use whole: one with no NUL in it. */
const char *binding_check_text(lua_State *L, int index);
/* Reads "250ms", or a number of seconds, as microseconds; false if it is neither. */
bool binding_to_duration(lua_State *L, int index, int64_t *us);

static inline void binding_push_bytes(lua_State *L, struct slice bytes) {
    lua_pushlstring(L, bytes.data, bytes.size);
}

/* These set a field of the table on top of the stack. A NULL text is nil. */

static inline void binding_set_text(lua_State *L, const char *name, const char *text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, name);
}

static inline void binding_set_integer(lua_State *L, const char *name, lua_Integer value) {
    lua_pushinteger(L, value);
    lua_setfield(L, -2, name);
}
