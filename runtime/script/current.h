/* What code that runs inside a script may ask about that script and its task. */
#pragma once

#include <lauxlib.h>

#include "runtime/base/error.h"

struct script;
struct task;

struct script *script_of(lua_State *L);
const char *script_name(const struct script *script);
/* Also the bound on whatever C builds for the script outside its state. */
size_t script_memory_limit(const struct script *script);
MUST_CHECK struct error *script_check_permission(lua_State *L, const char *action,
                                                 const char *resource);

/* The task that is running, or NULL where there is none, as while a state closes. */
struct task *task_current(lua_State *L);
/* Whether the running code can yield to the scheduler. */
bool task_can_wait(lua_State *L);
