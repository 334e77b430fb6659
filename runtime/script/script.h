/* A script: one sandboxed Lua state with its own permissions and memory limit. C enters it only by
 * starting a task, so Lua never runs unprotected. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "runtime/permissions/permissions.h"

struct script;
struct task;

/* `name` is the entry's id, for logs. `settings` may have `modules`, `memory_limit` and
 * `busy_limit`, as runtime/process/fields.lua describes them, or be NULL. Takes `permissions`. */
MUST_CHECK struct error *script_create(const char *name, const cJSON *settings,
                                       struct permissions *permissions, struct script **script);
/* Cancels every task, without calling their `done`, and closes the state. It may be called from a
 * task's `done`. Accepts NULL. */
void script_destroy(struct script *script);

/* Called on the loop, outside Lua. Owns `error`: NULL if the task returned, else what it raised. */
typedef void task_done_fn(void *data, struct error *error);

/* Runs `body` as a task, from a later turn of the loop, with `data` as its one argument, a light
 * userdata. It calls into Lua with lua_callk, so that what it calls may wait. */
struct task *script_start(struct script *script, lua_CFunction body, task_done_fn *done,
                          void *data);

/* Runs `body` at once, as script_start would later, and returns what it raised. It cannot wait, and
 * holds the loop for up to the script's busy_limit. Not for use from inside Lua. */
MUST_CHECK struct error *script_run(struct script *script, lua_CFunction body, void *data);

/* For a caller on the loop, outside Lua, that has just started a task and gains from its answer in
 * this turn: runs it now, unless others of the script are ahead of it. */
void script_run_ready(struct script *script);

/* `failed` is called when a task from coroutine.spawn raises. Without it, the error is logged. */
void script_on_failure(struct script *script, task_done_fn *failed, void *data);

/* For code that runs inside a script. */
struct script *script_of(lua_State *L);
const char *script_name(const struct script *script);
/* Also the bound on whatever C builds for the script outside its state. */
size_t script_memory_limit(const struct script *script);
MUST_CHECK struct error *script_check_permission(lua_State *L, const char *action,
                                                 const char *resource);
/* Pushes the function that a Lua source file compiles to, or raises. A path that is not absolute
 * names an embedded file. */
void script_load(lua_State *L, const char *path);
/* Pushes a module's value whatever `modules` says, as `require` would. */
void script_push_module(lua_State *L, const char *name);

/* For `check` and `reload`: whether a source file compiles. */
MUST_CHECK struct error *script_check_source(const char *path);
