/* JSON text as Lua values, straight from the reader's tokens. */
#include <lauxlib.h>

#include "data/value/json_lua.h"
#include "runtime/json/reader.h"
#include "runtime/script/data.h"

static void push_string(lua_State *L, const struct json_reader *reader) {
    if (!reader->escaped) {
        lua_pushlstring(L, reader->text.data, reader->text.size);
        return;
    }
    luaL_Buffer bytes;
    char *room = luaL_buffinitsize(L, &bytes, reader->text.size);
    luaL_pushresultsize(&bytes, json_unescape(reader->text, room));
}

static void push_number(lua_State *L, struct slice numeral) {
    int64_t integer;
    if (json_read_integer(numeral, &integer)) {
        lua_pushinteger(L, integer);
        return;
    }
    char *terminated = text_copy_n(numeral.data, numeral.size);
    lua_pushnumber(L, strtod(terminated, NULL));
    free(terminated);
}

static bool push_value(lua_State *L, struct json_reader *reader, enum json_token token);

static bool push_container(lua_State *L, struct json_reader *reader, bool is_array) {
    luaL_checkstack(L, 4, NULL);
    lua_newtable(L);
    if (is_array)
        data_mark_array(L);
    lua_Integer count = 0;
    for (enum json_token token; (token = json_read(reader)) != JSON_CLOSE;) {
        if (token == JSON_NAME) {
            push_string(L, reader);
            token = json_read(reader);
        }
        if (!push_value(L, reader, token))
            return false;
        if (is_array)
            lua_rawseti(L, -2, ++count);
        else
            lua_rawset(L, -3);
    }
    return true;
}

static bool push_value(lua_State *L, struct json_reader *reader, enum json_token token) {
    if (token == JSON_ARRAY || token == JSON_OBJECT)
        return push_container(L, reader, token == JSON_ARRAY);
    if (token == JSON_STRING)
        push_string(L, reader);
    else if (token == JSON_NUMBER)
        push_number(L, reader->text);
    else if (token == JSON_NULL)
        data_push_null(L);
    else
        lua_pushboolean(L, token == JSON_TRUE);
    return token != JSON_FAILED;
}

struct error *json_push(lua_State *L, struct slice text) {
    struct json_reader reader;
    json_reader_init(&reader, slice_without_bom(text));
    int top = lua_gettop(L);
    if (push_value(L, &reader, json_read(&reader)) && json_read(&reader) == JSON_END)
        return NULL;
    lua_settop(L, top);
    return json_reader_error(&reader);
}
