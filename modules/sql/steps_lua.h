/* The steps of a pipeline, read from Lua. Rows that are still encoded are copied as they are. */
#pragma once

#include <lua.h>

#include "modules/sql/engine.h"

/* Reads the list at an absolute index. If a step is wrong, the request has those before it. It may
 * leave values on the stack. */
MUST_CHECK struct error *steps_read(lua_State *L, int list, struct sql_request *request);
