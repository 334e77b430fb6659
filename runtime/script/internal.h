/* The records of a script and of its tasks, which the files of this folder share.
 *
 * A task is a Lua thread and the chain of the script's own coroutines that it has resumed. Each
 * thread of a chain points to the one that resumed it, and the task's own thread to the state's
 * main thread, which only ever runs set-up code. To suspend, the innermost thread yields with
 * `suspending` set, and each resumer passes that on; resuming goes back down the same way. */
#pragma once

#include <lauxlib.h>

#include "runtime/loop/loop.h"
#include "runtime/permissions/permissions.h"
#include "runtime/script/heap.h"

struct script {
    struct heap heap; /* the allocator's argument, and so the way from a state to its script */
    lua_State *main;  /* NULL once destroyed */
    char *name;
    struct permissions *permissions;
    cJSON *modules;
    uint64_t busy_limit_ms;
    void (*failed)(void *data, struct error *error);
    void *failed_data;
    struct error *in_transit; /* the error that errors_push is copying */

    struct list tasks;
    struct list ready;
    struct post turn;
    bool in_turn;
    bool is_computing;     /* its last turn ran out of time */
    unsigned turns_passed; /* in a row, to let others go first */
};

struct task {
    struct script *script;
    lua_CFunction body;
    void (*done)(void *data, struct error *error);
    void *data;
    struct list member;
    struct list ready;
    struct list cleanups;

    lua_State *thread;    /* NULL until it is needed */
    int anchor;           /* the thread's reference in the registry */
    lua_State *innermost; /* the end of the chain */
    bool suspending;

    void (*cancel)(void *operation);
    void *operation;
    bool woken; /* since task_may_wait */

    bool preempted; /* since it last waited */
    uint64_t busy_ms;
    struct error *raised;       /* what its body raised */
    struct error *abort_reason; /* why it must end; the script cannot catch this */
};

/* The task that the scheduler has resumed, or NULL. */
extern struct task *running_task;

/* The thread that resumed `L`, or NULL if it is in no chain. */
static inline lua_State **resumer_of(lua_State *L) {
    return lua_getextraspace(L);
}
