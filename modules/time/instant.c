#include "modules/time/instant.h"

#include "runtime/base/clock.h"
#include "runtime/script/binding.h"

#define INSTANT_CLASS "time"

void instant_push(lua_State *L, int64_t wall_us) {
    *(int64_t *)binding_push_object(L, INSTANT_CLASS, sizeof wall_us, 0) = wall_us;
}

static int64_t check_instant(lua_State *L, int index) {
    return *(int64_t *)luaL_checkudata(L, index, INSTANT_CLASS);
}

/* Applies a Lua operator, so that division floors and overflow is defined. */
static int push_scaled(lua_State *L, int operator, lua_Integer factor) {
    lua_pushinteger(L, check_instant(L, 1));
    lua_pushinteger(L, factor);
    lua_arith(L, operator);
    return 1;
}

static int unix_seconds(lua_State *L) {
    return push_scaled(L, LUA_OPIDIV, 1000000);
}

static int unix_milli(lua_State *L) {
    return push_scaled(L, LUA_OPIDIV, 1000);
}

static int unix_nano(lua_State *L) {
    return push_scaled(L, LUA_OPMUL, 1000);
}

static int format(lua_State *L) {
    char text[CLOCK_TEXT_SIZE];
    binding_push_bytes(L, clock_format(text, check_instant(L, 1), CLOCK_TRIMMED));
    return 1;
}

static int subtract(lua_State *L) {
    lua_pushnumber(L, (double)(check_instant(L, 1) - check_instant(L, 2)) / 1e6);
    return 1;
}

static int is_before(lua_State *L) {
    lua_pushboolean(L, check_instant(L, 1) < check_instant(L, 2));
    return 1;
}

static int is_not_after(lua_State *L) {
    lua_pushboolean(L, check_instant(L, 1) <= check_instant(L, 2));
    return 1;
}

static int is_equal(lua_State *L) {
    const int64_t *a = luaL_testudata(L, 1, INSTANT_CLASS);
    const int64_t *b = luaL_testudata(L, 2, INSTANT_CLASS);
    lua_pushboolean(L, a && b && *a == *b);
    return 1;
}

void instant_define(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"unix", unix_seconds},
        {"unix_milli", unix_milli},
        {"unix_nano", unix_nano},
        {"format_rfc3339", format},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {
        {"__tostring", format}, {"__sub", subtract}, {"__lt", is_before},
        {"__le", is_not_after}, {"__eq", is_equal},  {NULL, NULL},
    };
    binding_define(L, INSTANT_CLASS, methods, metamethods);
}
