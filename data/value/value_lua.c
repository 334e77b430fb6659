#include "data/value/value_lua.h"

#include <lauxlib.h>

#include "runtime/script/data.h"

/* A layout is a userdata that holds the forms of the last row, and these user values. */
enum {
    LAYOUT_METATABLE = 1, /* the last row's */
    LAYOUT_METATABLES,    /* by forms, weakly */
    LAYOUT_COLUMNS,       /* the list of names */
    LAYOUT_NAMES,         /* the first of the names, one each */
};

struct layout {
    bool current; /* LAYOUT_METATABLE has `forms` */
    char forms[];
};

static enum data_form push_array(lua_State *L, struct slice elements, int64_t shift);

/* Pushes nothing for NULL and for what was not sent. */
__attribute__((always_inline)) static inline bool push_present(lua_State *L, struct value value,
                                                               enum data_form *form) {
    switch (value.tag) {
    case VALUE_INTEGER:
        lua_pushinteger(L, value.integer);
        return true;
    case VALUE_FLOAT:
        lua_pushnumber(L, value.real);
        return true;
    case VALUE_FALSE:
    case VALUE_TRUE:
        lua_pushboolean(L, value.tag == VALUE_TRUE);
        return true;
    case VALUE_BYTES:
    case VALUE_JSON:
        *form = value.tag == VALUE_JSON ? DATA_JSON : DATA_BINARY;
        __attribute__((fallthrough));
    case VALUE_TEXT:
    case VALUE_MASKED:
    case VALUE_MASKED_CHANGED:
        lua_pushlstring(L, value.bytes.data, value.bytes.size);
        return true;
    case VALUE_ARRAY: {
        enum data_form inner = push_array(L, value.bytes, value.integer);
        if (inner != DATA_PLAIN)
            *form = inner == DATA_JSON ? DATA_JSON_ARRAY : inner;
        return true;
    }
    case VALUE_UNSENT:
    case VALUE_UNCHANGED:
        *form = DATA_UNSENT;
        return false;
    default:
        return false;
    }
}

static enum data_form push_array(lua_State *L, struct slice elements, int64_t shift) {
    enum data_form form = DATA_PLAIN;
    luaL_checkstack(L, 4, NULL);
    lua_newtable(L);
    data_mark_shifted_array(L, shift);
    lua_Integer count = 0;
    for (struct bytes in = bytes_of(elements); bytes_left(&in);) {
        if (!push_present(L, value_read(&in), &form))
            data_push_null(L);
        lua_rawseti(L, -2, ++count);
    }
    return form;
}

void value_push(lua_State *L, struct value value) {
    enum data_form form;
    if (!push_present(L, value, &form))
        lua_pushnil(L);
}

void row_push_layout(lua_State *L, const struct relation *relation) {
    int count = (int)relation->column_count;
    luaL_checkstack(L, 5, NULL);
    size_t size = sizeof(struct layout) + relation->column_count;
    memset(lua_newuserdatauv(L, size, LAYOUT_NAMES - 1 + count), 0, size);

    lua_createtable(L, 0, 1);
    lua_pushliteral(L, "v");
    lua_setfield(L, -2, "__mode");
    lua_pushvalue(L, -1);
    lua_setmetatable(L, -2);
    lua_setiuservalue(L, -2, LAYOUT_METATABLES);

    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushstring(L, relation->columns[i].name);
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, i + 1);
        lua_setiuservalue(L, -3, LAYOUT_NAMES + i);
    }
    lua_setiuservalue(L, -2, LAYOUT_COLUMNS);
}

static void select_metatable(lua_State *L, int layout, struct slice forms) {
    luaL_checkstack(L, 5, NULL);
    lua_getiuservalue(L, layout, LAYOUT_METATABLES);
    lua_pushlstring(L, forms.data, forms.size);
    lua_pushvalue(L, -1);
    if (lua_rawget(L, -3) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_createtable(L, 0, 2);
        lua_getiuservalue(L, layout, LAYOUT_COLUMNS);
        lua_setfield(L, -2, DATA_ROW_COLUMNS);
        lua_pushvalue(L, -2);
        lua_setfield(L, -2, DATA_ROW_FORMS);
        data_shield_metatable(L);
        lua_pushvalue(L, -2);
        lua_pushvalue(L, -2);
        lua_rawset(L, -5);
    }
    lua_setiuservalue(L, layout, LAYOUT_METATABLE);
    lua_pop(L, 2);
}

bool row_push(lua_State *L, int layout, const struct relation *relation, struct slice row) {
    struct layout *last = lua_touserdata(L, layout);
    struct bytes in = bytes_of(row);
    bool unchanged = false;
    int count = (int)relation->column_count;
    lua_createtable(L, 0, count);
    for (int i = 0; i < count; i++) {
        struct value value = value_read(&in);
        enum data_form form = DATA_PLAIN;
        lua_getiuservalue(L, layout, LAYOUT_NAMES + i);
        if (push_present(L, value, &form))
            lua_rawset(L, -3);
        else
            lua_pop(L, 1);
        unchanged |= value.tag == VALUE_UNCHANGED;
        if (last->forms[i] != (char)form) {
            last->forms[i] = (char)form;
            last->current = false;
        }
    }
    if (!last->current) {
        select_metatable(L, layout, (struct slice){last->forms, relation->column_count});
        last->current = true;
    }
    lua_getiuservalue(L, layout, LAYOUT_METATABLE);
    lua_setmetatable(L, -2);
    return unchanged;
}
