/* The globals of a new state: Lua's own, less whatever reaches outside the script. */
#include <lualib.h>

#include "runtime/script/errors.h"
#include "runtime/script/internal.h"
#include "runtime/script/output.h"

/* Calls the function that a replacement stands for, its upvalue, on the same arguments. */
static int call_original(lua_State *L) {
    return lua_tocfunction(L, lua_upvalueindex(1))(L);
}

static int load_text(lua_State *L) {
    if (lua_gettop(L) < 3)
        lua_settop(L, 3);
    lua_pushliteral(L, "t");
    lua_replace(L, 3);
    return call_original(L);
}

/* Lua turns hooks off in a finalizer, so one that looped could never be stopped. */
static int set_metatable(lua_State *L) {
    if (lua_istable(L, 2)) {
        lua_pushliteral(L, "__gc");
        luaL_argcheck(L, lua_rawget(L, 2) == LUA_TNIL, 2, "__gc is not available; use <close>");
        lua_pop(L, 1);
    }
    return call_original(L);
}

/* The metatables of the host's objects are the host's. Those of rows and arrays stay in reach, so
 * that a copy can keep its types. */
static int get_metatable(lua_State *L) {
    luaL_checkany(L, 1);
    if (!lua_isuserdata(L, 1) && !errors_is_error(L, 1))
        return call_original(L);
    lua_pushnil(L);
    return 1;
}

static int collect_garbage(lua_State *L) {
    static const char *const allowed[] = {"collect", "count", "step", NULL};
    luaL_checkoption(L, 1, "collect", allowed);
    return call_original(L);
}

static void replace_global(lua_State *L, const char *name, lua_CFunction replacement) {
    lua_getglobal(L, name);
    lua_pushcclosure(L, replacement, 1);
    lua_setglobal(L, name);
}

/* `removed` ends with NULL. */
static void open_library(lua_State *L, const char *name, lua_CFunction open,
                         const char *const *removed) {
    luaL_requiref(L, name, open, true);
    for (; removed && *removed; removed++) {
        lua_pushnil(L);
        lua_setfield(L, -2, *removed);
    }
    lua_pop(L, 1);
}

static int open_os(lua_State *L) {
    static const char *const kept[] = {"clock", "date", "difftime", "time"};
    luaopen_os(L);
    lua_newtable(L);
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        lua_getfield(L, -2, kept[i]);
        lua_setfield(L, -2, kept[i]);
    }
    return 1;
}

int sandbox_open(lua_State *L) {
    open_library(L, LUA_GNAME, luaopen_base, (const char *[]){"dofile", "loadfile", "warn", NULL});
    open_library(L, LUA_STRLIBNAME, luaopen_string, (const char *[]){"dump", NULL});
    open_library(L, LUA_TABLIBNAME, luaopen_table, NULL);
    open_library(L, LUA_MATHLIBNAME, luaopen_math, NULL);
    open_library(L, LUA_UTF8LIBNAME, luaopen_utf8, NULL);
    open_library(L, LUA_OSLIBNAME, open_os, NULL);
    replace_global(L, "load", load_text);
    replace_global(L, "setmetatable", set_metatable);
    replace_global(L, "getmetatable", get_metatable);
    replace_global(L, "collectgarbage", collect_garbage);
    lua_register(L, "print", output_print);
    coroutine_open(L);
    data_open(L);
    errors_open(L);
    channel_open(L);
    loader_open(L);
    return 0;
}
