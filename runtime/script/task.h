/* Tasks, and the one way to wait. A blocking call in C has this shape:
 *
 *     struct task *task = task_may_wait(L);    raises where no yield is legal, so it comes first
 *     ... arm a timer, a job or a socket, whose callback calls task_wake(task) ...
 *     return task_wait(L, cancel, operation, finish);
 *
 * Only the scheduler resumes. Callbacks never touch Lua: `finish` runs inside the task, with the
 * stack as it was left, and pushes the results. The operation lives in a userdata on that stack. */
#pragma once

#include <lua.h>

#include "runtime/base/error.h"
#include "runtime/base/list.h"
#include "runtime/script/current.h"

struct task *task_may_wait(lua_State *L);

/* Suspends until task_wake, then calls `finish` with `operation` as its context. If the task is
 * canceled first, `cancel` (unless NULL) is called in its place, outside Lua: it disarms the
 * operation, or disowns it, so that task_wake is never called. That can also happen between the
 * wake and the resume. */
int task_wait(lua_State *L, void (*cancel)(void *operation), void *operation, lua_KFunction finish);
/* Makes a waiting task ready; it runs on a later turn. Harmless when it is ready already. */
void task_wake(struct task *task);
/* For the scheduler: queues a task of a script, even the running one. */
void task_make_ready(struct task *task);

/* For a blocking call that has its result at once, and so could starve the script's other tasks:
 *
 *     if (task_should_give_way(L))
 *         return task_give_way(L, context, try_again);
 *
 * Giving way counts as a wait, so such a loop never runs into the busy limit. */
bool task_should_give_way(lua_State *L);
int task_give_way(lua_State *L, lua_KContext context, lua_KFunction resume);

/* Something to release when a task ends, however it ends: an open stream, a transaction. */
struct task_cleanup {
    void (*run)(struct task_cleanup *cleanup); /* outside Lua */
    struct list link;
};

/* Withdraw it with list_remove(&cleanup->link). */
void task_on_end(struct task *task, struct task_cleanup *cleanup);
