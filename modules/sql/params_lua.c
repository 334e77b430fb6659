#include "modules/sql/params_lua.h"

#include <lauxlib.h>

#include "data/value/value_lua.h"
#include "runtime/script/data.h"

#define BINARY_TYPE "sql.binary"

enum { MOST_PARAMS = 1 << 18, MOST_PARAM_BYTES = 1 << 30 };

static struct error *encode(lua_State *L, struct buffer *out, int depth);

/* Whether the table on top of the stack came from sql.as.binary. A script gets only a copy of the
 * metatable, so this compares its `__name` instead of its address. */
static bool is_binary(lua_State *L) {
    if (luaL_getmetafield(L, -1, "__name") == LUA_TNIL)
        return false;
    lua_pushliteral(L, BINARY_TYPE);
    bool is_marked = lua_rawequal(L, -1, -2);
    lua_pop(L, 2);
    return is_marked;
}

/* Replaces the string on top of the stack with a marked one, and an array with a marked copy. */
static void mark_binary(lua_State *L, int depth) {
    luaL_checkstack(L, 4, NULL);
    if (lua_istable(L, -1) && depth < VALUE_MAX_DEPTH && !is_binary(L)) {
        lua_Integer shift = data_array_shift(L, -1);
        lua_newtable(L);
        if (shift)
            data_mark_shifted_array(L, shift);
        for (lua_Integer i = 1; lua_rawgeti(L, -2, i) != LUA_TNIL; i++) {
            mark_binary(L, depth + 1);
            lua_rawseti(L, -2, i);
        }
        lua_pop(L, 1);
        lua_remove(L, -2);
    }
    if (lua_type(L, -1) != LUA_TSTRING)
        return;
    lua_createtable(L, 0, 1);
    lua_insert(L, -2);
    lua_setfield(L, -2, "bytes");
    if (luaL_newmetatable(L, BINARY_TYPE))
        data_shield_metatable(L);
    lua_setmetatable(L, -2);
}

int params_as_binary(lua_State *L) {
    if (lua_isnoneornil(L, 1) || data_is_null(L, 1)) {
        data_push_null(L);
        return 1;
    }
    luaL_checktype(L, 1, LUA_TSTRING);
    lua_settop(L, 1);
    mark_binary(L, 0);
    return 1;
}

/* Pushes a set of the names of the row's columns that hold bytes, or nil if there are none. */
static void push_binary_columns(lua_State *L, int row) {
    int top = lua_gettop(L);
    const char *forms =
        luaL_getmetafield(L, row, DATA_ROW_FORMS) == LUA_TSTRING ? lua_tostring(L, -1) : "";
    if (strchr(forms, DATA_BINARY) && luaL_getmetafield(L, row, DATA_ROW_COLUMNS) == LUA_TTABLE) {
        lua_newtable(L);
        for (const char *form = forms; (form = strchr(form, DATA_BINARY)); form++) {
            lua_rawgeti(L, -2, form - forms + 1);
            lua_pushboolean(L, true);
            lua_rawset(L, -3);
        }
        lua_replace(L, top + 1);
        lua_settop(L, top + 1);
        return;
    }
    lua_settop(L, top);
    lua_pushnil(L);
}

/* Replaces the name on top of the stack with that field of a row, as a parameter. */
static void pick_field(lua_State *L, int row, int binary_columns) {
    bool holds_bytes = false;
    if (!lua_isnil(L, binary_columns)) {
        lua_pushvalue(L, -1);
        holds_bytes = lua_rawget(L, binary_columns) != LUA_TNIL;
        lua_pop(L, 1);
    }
    if (lua_rawget(L, row) == LUA_TNIL) {
        lua_pop(L, 1);
        data_push_null(L);
    } else if (holds_bytes) {
        mark_binary(L, 0);
    }
}

int params_pick(lua_State *L) {
    enum { ROW = 1, COLUMNS, LIST, BINARY_COLUMNS };
    luaL_checktype(L, ROW, LUA_TTABLE);
    luaL_checktype(L, COLUMNS, LUA_TTABLE);
    lua_settop(L, LIST);
    if (lua_isnil(L, LIST)) {
        lua_newtable(L);
        lua_replace(L, LIST);
    }
    luaL_checktype(L, LIST, LUA_TTABLE);
    push_binary_columns(L, ROW);
    lua_Integer size = (lua_Integer)lua_rawlen(L, LIST);
    for (lua_Integer i = 1; lua_rawgeti(L, COLUMNS, i) != LUA_TNIL; i++) {
        pick_field(L, ROW, BINARY_COLUMNS);
        lua_rawseti(L, LIST, ++size);
    }
    lua_settop(L, LIST);
    return 1;
}

static void put_string(lua_State *L, enum value_tag tag, struct buffer *out) {
    struct slice bytes;
    bytes.data = luaL_checklstring(L, -1, &bytes.size);
    value_put_bytes(out, tag, bytes);
}

static size_t count_keys(lua_State *L) {
    size_t count = 0;
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1))
        count++;
    return count;
}

static struct error *encode_array(lua_State *L, struct buffer *out, int depth) {
    if (depth == VALUE_MAX_DEPTH)
        return error_new(ERROR_INVALID, "arrays nest at most %d deep", VALUE_MAX_DEPTH);
    luaL_checkstack(L, 4, NULL);
    size_t count = count_keys(L);
    value_put_tag(out, VALUE_ARRAY);
    for (size_t i = 1; i <= count; i++) {
        if (lua_rawgeti(L, -1, (lua_Integer)i) == LUA_TNIL)
            return error_new(ERROR_INVALID, "a table must be a list, with sql.NULL for its holes; "
                                            "pass any other through json.encode");
        TRY(encode(L, out, depth + 1));
    }
    value_put_end(out, data_array_shift(L, -1));
    return NULL;
}

/* Encodes the value on top of the stack, and pops it unless that fails. */
static struct error *encode(lua_State *L, struct buffer *out, int depth) {
    int type = lua_type(L, -1);
    if (type == LUA_TSTRING) {
        put_string(L, VALUE_TEXT, out);
    } else if (type == LUA_TNUMBER) {
        if (lua_isinteger(L, -1))
            value_put_integer(out, lua_tointeger(L, -1));
        else
            value_put_float(out, lua_tonumber(L, -1));
    } else if (type == LUA_TBOOLEAN) {
        value_put_tag(out, lua_toboolean(L, -1) ? VALUE_TRUE : VALUE_FALSE);
    } else if (type == LUA_TNIL || data_is_null(L, -1)) {
        value_put_tag(out, VALUE_NULL);
    } else if (type == LUA_TTABLE && is_binary(L)) {
        lua_getfield(L, -1, "bytes");
        put_string(L, VALUE_BYTES, out);
        lua_pop(L, 1);
    } else if (type == LUA_TTABLE) {
        TRY(encode_array(L, out, depth));
    } else {
        return error_new(ERROR_INVALID, "a %s is not a database value", lua_typename(L, type));
    }
    lua_pop(L, 1);
    if (out->size > MOST_PARAM_BYTES)
        return error_new(ERROR_INVALID, "the parameters are larger than 1 GiB");
    return NULL;
}

/* The highest index in the list. The `n` of table.pack is passed over. */
static struct error *count_params(lua_State *L, int index, size_t *count) {
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        lua_Integer ordinal = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
        if (lua_type(L, -2) == LUA_TSTRING && strcmp(lua_tostring(L, -2), "n") == 0)
            continue;
        if (ordinal < 1 || ordinal > MOST_PARAMS)
            return error_new(ERROR_INVALID,
                             "parameters must be a list of at most %d values, "
                             "in the order of their placeholders",
                             MOST_PARAMS);
        if ((size_t)ordinal > *count)
            *count = (size_t)ordinal;
    }
    return NULL;
}

struct error *params_encode(lua_State *L, int index, struct sql_request *request) {
    if (lua_isnoneornil(L, index))
        return NULL;
    if (!lua_istable(L, index))
        return error_new(ERROR_INVALID, "parameters must be a list, such as {id}, not a %s",
                         luaL_typename(L, index));
    request->has_params = true;
    TRY(count_params(L, index, &request->param_count));
    for (size_t i = 1; i <= request->param_count; i++) {
        lua_rawgeti(L, index, (lua_Integer)i);
        struct error *error = encode(L, &request->params, 0);
        if (error)
            return error_wrap(error, "parameter %zu", i);
    }
    return NULL;
}

struct error *params_put_row(lua_State *L, int fields, struct buffer *outs, size_t stride) {
    int row = lua_gettop(L);
    if (!lua_istable(L, row))
        return error_new(ERROR_INVALID, "a row must be a table, not %s", luaL_typename(L, row));
    push_binary_columns(L, row);
    for (lua_Integer i = 1; lua_rawgeti(L, fields, i) != LUA_TNIL; i++, outs += stride) {
        pick_field(L, row, row + 1);
        TRY(encode(L, outs, 0));
    }
    lua_settop(L, row - 1);
    return NULL;
}
