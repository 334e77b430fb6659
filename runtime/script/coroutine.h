/* The `coroutine` library, made to pass the scheduler's yields through a script's own coroutines.
 * A coroutine in a task's chain belongs to that task: nothing else may resume or close it. */
#pragma once

#include <lua.h>

/* Sets up the library, with `spawn` as coroutine.spawn. */
void coroutine_open(lua_State *L, lua_CFunction spawn);
/* Runs the pending __close of a thread that will never go on, on behalf of `L` (NULL outside Lua),
 * and returns the status that lua_resetthread gives. */
int coroutine_unwind(lua_State *L, lua_State *thread);
