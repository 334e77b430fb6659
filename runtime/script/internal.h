/* What the files of this folder share.
 *
 * A task is a Lua thread and the chain of the script's own coroutines that it has resumed. Each
 * thread of a chain points to the one that resumed it, and the task's own thread to the state's
 * main thread, which only ever runs set-up code. To suspend, the innermost thread yields with
 * `suspending` set, and each resumer passes that on; resuming goes back down the same way. */
#pragma once

#include "runtime/loop/loop.h"
#include "runtime/script/heap.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

struct script {
    struct heap heap; /* the allocator's argument, and so the way from a state to its script */
    lua_State *main;  /* NULL once destroyed */
    char *name;
    struct permissions *permissions;
    cJSON *modules;
    uint64_t busy_limit_ms;
    task_done_fn *failed;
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
    task_done_fn *done;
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

/* The thread that resumed `L`, or NULL if it is in no chain. */
static inline lua_State **resumer_of(lua_State *L) {
    return lua_getextraspace(L);
}

/* task.c */
void tasks_run(struct post *turn);
void tasks_abandon(struct script *script);
int task_spawn(lua_State *L);

/* preempt.c: a turn is a run of one script's ready tasks, and lasts for one slice of CPU time. */
void preempt_begin_turn(void);
/* Gives the turn that has just begun a shorter slice, or takes that limit off at its end. */
void preempt_set_short(bool is_short);
bool preempt_turn_is_over(void);
/* Names the thread that runs from now on; NULL for none. */
void preempt_watch(lua_State *L);
/* The CPU time used since the last call. */
uint64_t preempt_lap_ms(void);
/* Unwinds a aborted task that cannot yield. */
int preempt_raise(lua_State *L);

/* coroutine.c. Runs the pending __close of a thread that will never go on, on behalf of `L` (NULL
 * outside Lua), and returns the status that lua_resetthread gives. */
int coroutine_unwind(lua_State *L, lua_State *thread);

/* errors.c. The message handler of a task's body; it sets `raised`. */
int errors_record(lua_State *L);
/* Puts a line before the message: the innermost of a user's file, from that level of the stack
 * outward. False if the thread runs no such file. */
bool errors_add_location(lua_State *L, int level, struct error *error);
/* The error that a protected call left on top of the stack. */
struct error *errors_from_status(lua_State *L, int status);

/* data.c. Pushes what `getmetatable` gives in place of a metatable of the host's; nothing if the
 * value has no such one. */
bool data_push_metatable_copy(lua_State *L, int index);

/* Each sets up its globals. */
int sandbox_open(lua_State *L);
void channel_open(lua_State *L);
void coroutine_open(lua_State *L);
void data_open(lua_State *L);
void errors_open(lua_State *L);
void loader_open(lua_State *L);
