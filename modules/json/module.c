/* require("json") */
#include "runtime/entry/module.h"

#include "data/value/json_lua.h"
#include "data/value/value_lua.h"
#include "runtime/script/binding.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"

static int push_encoded(lua_State *L, struct error *error, const struct slice *text) {
    if (error)
        return errors_fail(L, error);
    binding_push_bytes(L, *text);
    return 1;
}

static int encode(lua_State *L) {
    struct slice text;
    luaL_checkany(L, 1);
    return push_encoded(L, json_encode_value(L, 1, &text), &text);
}

static int encode_lines(lua_State *L) {
    struct slice text;
    if (!luaL_testudata(L, 1, ROW_LIST_TYPE))
        luaL_checktype(L, 1, LUA_TTABLE);
    return push_encoded(L, json_encode_lines(L, 1, &text), &text);
}

static int decode(lua_State *L) {
    struct error *error = json_push(L, binding_check_bytes(L, 1));
    return error ? errors_fail(L, error) : 1;
}

static int array(lua_State *L) {
    if (lua_isnoneornil(L, 1)) {
        lua_newtable(L);
    } else {
        luaL_checktype(L, 1, LUA_TTABLE);
        lua_settop(L, 1);
    }
    data_mark_array(L);
    return 1;
}

static int open_json(lua_State *L) {
    static const luaL_Reg functions[] = {{"encode", encode},
                                         {"encode_lines", encode_lines},
                                         {"decode", decode},
                                         {"array", array},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    data_push_null(L);
    lua_setfield(L, -2, "null");
    return 1;
}

const struct module json_module = {.name = "json", .open = open_json};
