/* require("cdc"): source records in cdc_lua.c, and streams in stream_lua.c. */
#pragma once

#include <lua.h>

#include "runtime/base/error.h"

/* Checks that the argument at `index` is an id on which the running task holds `action`. */
MUST_CHECK struct error *cdc_check_access(lua_State *L, int index, const char *action);

void cdc_define_stream(lua_State *L);
int cdc_stream(lua_State *L);
