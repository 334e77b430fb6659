/* The scheduler: each script's queue of ready tasks, and a task's life from start to end. */
#pragma once

#include "runtime/loop/loop.h"
#include "runtime/script/current.h"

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

/* Ends a task that is not the running one, wherever it is. Its wait is canceled at once. On a later
 * turn its <close> variables are closed and its `done` gets `reason`, which this takes. */
void task_cancel(struct task *task, struct error *reason);

/* Runs a turn of the script that owns this post. */
void tasks_run(struct post *turn);
/* Ends all of a script's tasks at once, without running Lua or calling their `done`. */
void tasks_abandon(struct script *script);
/* coroutine.spawn */
int task_spawn(lua_State *L);
