/* require("fs"), and the kind whose entries it opens. An entry's instance is its worker, so the
 * calls on one directory happen in order. */
#pragma once

#include <lua.h>

#include "runtime/entry/entry.h"

extern const struct kind fs_directory_kind;

int fs_open(lua_State *L);
