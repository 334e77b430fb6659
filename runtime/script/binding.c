#include "runtime/script/binding.h"

#include <math.h>

#include "runtime/base/clock.h"

void binding_define(lua_State *L, const char *name, const luaL_Reg *methods,
                    const luaL_Reg *metamethods) {
    lua_newtable(L);
    lua_pushstring(L, name);
    lua_setfield(L, -2, "__name");
    if (metamethods)
        luaL_setfuncs(L, metamethods, 0);
    if (methods) {
        lua_newtable(L);
        luaL_setfuncs(L, methods, 0);
        lua_setfield(L, -2, "__index");
    }
    lua_setfield(L, LUA_REGISTRYINDEX, name);
}

void *binding_push_object(lua_State *L, const char *name, size_t size, int user_values) {
    void *object = memset(lua_newuserdatauv(L, size, user_values), 0, size);
    luaL_setmetatable(L, name);
    return object;
}

struct slice binding_check_bytes(lua_State *L, int index) {
    struct slice bytes;
    bytes.data = luaL_checklstring(L, index, &bytes.size);
    return bytes;
}

const char *binding_check_text(lua_State *L, int index) {
    struct slice text = binding_check_bytes(L, index);
    luaL_argcheck(L, strlen(text.data) == text.size, index, "holds a NUL byte");
    return text.data;
}

bool binding_to_duration(lua_State *L, int index, int64_t *us) {
    if (lua_type(L, index) == LUA_TSTRING)
        return clock_parse_duration(lua_tostring(L, index), us);
    double seconds = lua_tonumber(L, index);
    if (lua_type(L, index) != LUA_TNUMBER || isnan(seconds))
        return false;
    /* A time that has passed is no wait, and math.huge is a long one. */
    *us = llround(fmin(fmax(seconds, 0), 1e11) * 1e6);
    return true;
}
