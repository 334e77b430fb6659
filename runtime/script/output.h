/* `print`. Lines gather in one buffer, which goes to stdout whenever a task stops running. A task
 * whose line stdout cannot take waits inside `print`, and the loop goes on. */
#pragma once

#include <lua.h>

#include "runtime/base/error.h"

#define OUTPUT_CLOSED "OUTPUT_CLOSED"

int output_print(lua_State *L);
/* Writes what has gathered, so that it comes before whatever is written next. */
void output_flush(void);
/* The same, and returns any failure since the last call. If the reader has gone away, its code is
 * OUTPUT_CLOSED, and the host has been told to shut down. */
MUST_CHECK struct error *output_settle(void);
