/* Values and rows as Lua values. These run inside a script, and may raise when it has no memory. */
#pragma once

#include <lua.h>

#include "data/value/relation.h"
#include "data/value/value.h"

/* Pushes one value as a row would hold it, or nil. */
void value_push(lua_State *L, struct value value);

/* A list of rows that may still be encoded, such as those of a sink's batch, is a userdata that has
 * this metatable and begins with this struct. */
#define ROW_LIST_TYPE "batch"

struct row_list {
    size_t count;
    /* Gives item `i`, from 0, of the list at that absolute index. If the item is no encoded row, it
     * pushes the item and returns NULL. */
    const struct relation *(*row_at)(lua_State *L, int list, size_t i, struct slice *row);
};

/* Pushes the layout of a relation's rows: its column names as Lua strings, and their metatables.
 * Make it once for many rows. */
void row_push_layout(lua_State *L, const struct relation *relation);
/* Pushes a row. `layout` is the absolute stack index of the relation's layout. Returns whether a
 * column was VALUE_UNCHANGED. */
bool row_push(lua_State *L, int layout, const struct relation *relation, struct slice row);
