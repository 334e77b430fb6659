/* The markers for what plain Lua values cannot express, such as a null or an empty array. `json`,
 * `sql` and changes share them. */
#pragma once

#include <lua.h>
#include <stdbool.h>

/* json.null and sql.NULL. */
static inline void data_push_null(lua_State *L) {
    lua_pushlightuserdata(L, NULL);
}

static inline bool data_is_null(lua_State *L, int index) {
    return lua_islightuserdata(L, index) && !lua_touserdata(L, index);
}

/* For the finished metatable on top of the stack, before C sets it on any table. `getmetatable`
 * will give scripts a copy, so that they can pass its marks on but cannot add a __gc. */
void data_shield_metatable(lua_State *L);
/* Pushes that copy of a value's metatable; nothing if the value has no such one. */
bool data_push_metatable_copy(lua_State *L, int index);
/* Makes a new state's markers. */
void data_open(lua_State *L);

/* Marks the table on top of the stack as an array, so that it encodes as [] when empty. */
void data_mark_array(lua_State *L);
bool data_is_marked_array(lua_State *L, int index);
/* The same for a database's array, whose first index there is 1 + `shift`. In Lua it starts at 1,
 * and the mark lets it be written back as it was. */
void data_mark_shifted_array(lua_State *L, lua_Integer shift);
lua_Integer data_array_shift(lua_State *L, int index);

/* A row's metatable says how it becomes JSON. DATA_ROW_COLUMNS is the list of column names, in
 * order, and DATA_ROW_FORMS a string with one `enum data_form` for each. In an array column,
 * DATA_BINARY is the form of the elements. A nil column is null unless its form is DATA_UNSENT. */
#define DATA_ROW_COLUMNS "__columns"
#define DATA_ROW_FORMS "__forms"

enum data_form {
    DATA_PLAIN = '.',
    DATA_UNSENT = '-',
    DATA_BINARY = 'b',     /* a string of bytes, written as base64 */
    DATA_JSON = 'j',       /* a string of JSON text, embedded */
    DATA_JSON_ARRAY = 'J', /* an array, of any depth, of such strings */
};
