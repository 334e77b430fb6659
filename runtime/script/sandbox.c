#include "runtime/script/sandbox.h"

#include <lualib.h>

#include "runtime/script/binding.h"
#include "runtime/script/channel.h"
#include "runtime/script/coroutine.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"
#include "runtime/script/loader.h"
#include "runtime/script/output.h"
#include "runtime/script/scheduler.h"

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

/* Scripts may not set __gc. Lua turns hooks off in a finalizer, so one that looped could never be
 * stopped. */
static int set_metatable(lua_State *L) {
    if (lua_istable(L, 2)) {
        lua_pushliteral(L, "__gc");
        luaL_argcheck(L, lua_rawget(L, 2) == LUA_TNIL, 2, "__gc is not available; use <close>");
        lua_pop(L, 1);
    }
    return call_original(L);
}

/* A script never gets a metatable that the host sets, since it could add a __gc. */
static int get_metatable(lua_State *L) {
    luaL_checkany(L, 1);
    if (lua_isuserdata(L, 1) || errors_is_error(L, 1))
        lua_pushnil(L);
    else if (!data_push_metatable_copy(L, 1))
        return call_original(L);
    return 1;
}

/* Lua's plain search compares the whole needle at each place, in the C library, where it cannot be
 * stopped. So a long needle is left to memmem, which takes linear time. */
static int find_text(lua_State *L) {
    enum { LONG_NEEDLE = 256 };
    if (lua_type(L, 2) != LUA_TSTRING || lua_rawlen(L, 2) < LONG_NEEDLE)
        return call_original(L);
    struct slice text = binding_check_bytes(L, 1), needle = binding_check_bytes(L, 2);
    lua_Integer from = luaL_optinteger(L, 3, 1);
    bool is_plain = lua_toboolean(L, 4) || strcspn(needle.data, "^$*+?.([%-") == needle.size;
    if (from < 0)
        from += (lua_Integer)text.size + 1;
    size_t skipped = from > 1 ? (size_t)from - 1 : 0;
    if (!is_plain || skipped > text.size)
        return call_original(L);
    const char *found = memmem(text.data + skipped, text.size - skipped, needle.data, needle.size);
    if (!found) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushinteger(L, found - text.data + 1);
    lua_pushinteger(L, found - text.data + (lua_Integer)needle.size);
    return 2;
}

static int collect_garbage(lua_State *L) {
    static const char *const allowed[] = {"collect", "count", "step", NULL};
    luaL_checkoption(L, 1, "collect", allowed);
    return call_original(L);
}

static void replace(lua_State *L, const char *library, const char *name,
                    lua_CFunction replacement) {
    lua_getglobal(L, library);
    lua_getfield(L, -1, name);
    lua_pushcclosure(L, replacement, 1);
    lua_setfield(L, -2, name);
    lua_pop(L, 1);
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
    replace(L, LUA_GNAME, "load", load_text);
    replace(L, LUA_GNAME, "setmetatable", set_metatable);
    replace(L, LUA_GNAME, "getmetatable", get_metatable);
    replace(L, LUA_GNAME, "collectgarbage", collect_garbage);
    replace(L, LUA_STRLIBNAME, "find", find_text);
    lua_register(L, "print", output_print);
    coroutine_open(L, task_spawn);
    data_open(L);
    errors_open(L);
    channel_open(L);
    loader_open(L);
    return 0;
}
