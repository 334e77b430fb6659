#include "runtime/script/data.h"

#include <lauxlib.h>

#define ARRAY_FIELD "__array"

/* Only the addresses of these are used. `array_key` finds the metatable of arrays in the registry,
 * and `copy_key` finds in a metatable the copy that scripts are shown. */
static const char array_key, copy_key;

void data_shield_metatable(lua_State *L) {
    luaL_checkstack(L, 4, NULL);
    lua_newtable(L);
    for (lua_pushnil(L); lua_next(L, -3); lua_rawset(L, -4)) {
        lua_pushvalue(L, -2);
        lua_insert(L, -2);
    }
    lua_rawsetp(L, -2, &copy_key);
}

bool data_push_metatable_copy(lua_State *L, int index) {
    if (!lua_getmetatable(L, index))
        return false;
    bool found = lua_rawgetp(L, -1, &copy_key) != LUA_TNIL;
    lua_remove(L, -2);
    lua_pop(L, !found);
    return found;
}

static void push_array_metatable(lua_State *L, lua_Integer shift) {
    lua_newtable(L);
    lua_pushinteger(L, shift);
    lua_setfield(L, -2, ARRAY_FIELD);
    data_shield_metatable(L);
}

void data_open(lua_State *L) {
    push_array_metatable(L, 0);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &array_key);
}

void data_mark_array(lua_State *L) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &array_key);
    lua_setmetatable(L, -2);
}

void data_mark_shifted_array(lua_State *L, lua_Integer shift) {
    if (shift)
        push_array_metatable(L, shift);
    else
        lua_rawgetp(L, LUA_REGISTRYINDEX, &array_key);
    lua_setmetatable(L, -2);
}

lua_Integer data_array_shift(lua_State *L, int index) {
    if (luaL_getmetafield(L, index, ARRAY_FIELD) == LUA_TNIL)
        return 0;
    lua_Integer shift = lua_tointeger(L, -1);
    lua_pop(L, 1);
    return shift;
}

bool data_is_marked_array(lua_State *L, int index) {
    bool marked = luaL_getmetafield(L, index, ARRAY_FIELD) != LUA_TNIL;
    lua_pop(L, marked);
    return marked;
}
