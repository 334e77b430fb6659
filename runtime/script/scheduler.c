#include "runtime/script/scheduler.h"

#include "runtime/log/log.h"
#include "runtime/script/coroutine.h"
#include "runtime/script/errors.h"
#include "runtime/script/internal.h"
#include "runtime/script/output.h"
#include "runtime/script/preempt.h"
#include "runtime/script/task.h"

enum { MOST_TURNS_PASSED = 8 };

static void make_next(struct task *task) {
    task_make_ready(task);
    struct list *first = task->script->ready.next;
    if (first != &task->ready) {
        list_remove(&task->ready);
        list_append(first, &task->ready); /* the list is a ring, so this is before `first` */
    }
}

/* Starting */

/* The message handler of a task's body. */
static int record_raised(lua_State *L) {
    errors_capture(L, &task_current(L)->raised);
    return 1;
}

static int body_ended(lua_State *L, int status, lua_KContext context) {
    (void)context;
    if (status == LUA_ERRRUN && running_task->raised)
        return 0;
    error_free(running_task->raised);
    running_task->raised = status > LUA_YIELD ? errors_from_status(L, status) : NULL;
    return 0;
}

/* Takes the message handler, the function and its arguments. */
static int call_body(lua_State *L) {
    return body_ended(L, lua_pcallk(L, lua_gettop(L) - 2, 0, 1, 0, body_ended), 0);
}

/* A thread that is set to call the function, with its arguments, that make up the stack of `L`. */
static lua_State *create_thread(lua_State *L, int *anchor) {
    int count = lua_gettop(L);
    lua_State *thread = lua_newthread(L);
    if (!lua_checkstack(thread, count + 2))
        luaL_error(L, "not enough memory");
    *anchor = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushcfunction(thread, call_body);
    lua_pushcfunction(thread, record_raised);
    lua_xmove(L, thread, count);
    *resumer_of(thread) = script_of(L)->main;
    return thread;
}

static int prepare_body(lua_State *L) {
    struct task *task = lua_touserdata(L, 1);
    lua_pop(L, 1);
    lua_pushcfunction(L, task->body);
    lua_pushlightuserdata(L, task->data);
    task->innermost = task->thread = create_thread(L, &task->anchor);
    return 0;
}

static void prepare(struct task *task) {
    lua_State *L = task->script->main;
    lua_pushcfunction(L, prepare_body);
    lua_pushlightuserdata(L, task);
    int status = lua_pcall(L, 1, 0, 0);
    if (status != LUA_OK)
        task->abort_reason = errors_from_status(L, status);
    lua_settop(L, 0);
}

struct task *script_start(struct script *script, lua_CFunction body, task_done_fn *done,
                          void *data) {
    struct task *task = memory_alloc(sizeof *task);
    *task = (struct task){.script = script, .body = body, .done = done, .data = data};
    list_append(&script->tasks, &task->member);
    task_make_ready(task);
    return task;
}

static void spawned_task_done(void *data, struct error *error) {
    struct script *script = data;
    if (error && script->failed) {
        script->failed(script->failed_data, error);
    } else if (error) {
        log_error(script->name, "a spawned task failed: %s", error->message);
        error_free(error);
    }
}

int task_spawn(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    int anchor;
    lua_State *thread = create_thread(L, &anchor);
    struct task *task = script_start(script_of(L), NULL, spawned_task_done, script_of(L));
    task->innermost = task->thread = thread;
    task->anchor = anchor;
    return 0;
}

/* Ending */

static void disarm(struct task *task) {
    void (*cancel)(void *operation) = task->cancel;
    task->cancel = NULL;
    if (cancel)
        cancel(task->operation);
}

static void request_abort(struct task *task, struct error *reason) {
    if (task->abort_reason)
        error_free(reason);
    else
        task->abort_reason = reason;
}

void task_cancel(struct task *task, struct error *reason) {
    request_abort(task, reason);
    disarm(task);
    make_next(task);
}

static void release(struct task *task) {
    for (struct list *link; (link = list_pop(&task->cleanups));) {
        struct task_cleanup *cleanup = CONTAINER_OF(link, struct task_cleanup, link);
        cleanup->run(cleanup);
    }
    if (task->thread) {
        *resumer_of(task->thread) = NULL;
        luaL_unref(task->script->main, LUA_REGISTRYINDEX, task->anchor);
    }
    list_remove(&task->member);
    list_remove(&task->ready);
    error_free(task->raised);
    error_free(task->abort_reason);
    free(task);
}

/* Runs the pending __close handlers of the task's threads, innermost first. They get a turn and a
 * busy limit of their own, and `abort_reason` is cleared meanwhile so that they can run. */
static void unwind(struct task *task) {
    struct error *reason = task->abort_reason;
    task->abort_reason = NULL;
    task->busy_ms = 0;
    running_task = task;
    preempt_begin_turn();
    preempt_lap_ms();
    for (lua_State *thread = task->innermost; thread && thread != task->script->main;) {
        lua_State *resumer = *resumer_of(thread);
        coroutine_unwind(NULL, thread);
        lua_settop(thread, 0);
        thread = resumer;
    }
    running_task = NULL;
    error_free(output_settle());
    error_free(task->abort_reason);
    task->abort_reason = reason;
}

static void finish(struct task *task) {
    disarm(task);
    if (task->abort_reason)
        unwind(task);
    struct error **outcome = task->abort_reason ? &task->abort_reason : &task->raised;
    struct error *error = *outcome;
    *outcome = NULL;
    task_done_fn *done = task->done;
    void *data = task->data;
    release(task);
    if (done)
        done(data, error);
    else
        error_free(error);
}

void tasks_abandon(struct script *script) {
    LIST_EACH (link, &script->tasks)
        disarm(CONTAINER_OF(link, struct task, member));
    for (struct list *link; (link = list_pop(&script->tasks));)
        release(CONTAINER_OF(link, struct task, member));
}

/* Running */

static int resume(struct task *task) {
    lua_State *thread = task->thread;
    int count = lua_status(thread) == LUA_OK ? lua_gettop(thread) - 1 : 0;
    task->cancel = NULL;
    task->suspending = task->woken = false;
    running_task = task;
    preempt_lap_ms();
    preempt_watch(thread);
    int status = lua_resume(thread, NULL, count, &count);
    preempt_watch(NULL);
    running_task = NULL;
    if (status > LUA_YIELD)
        request_abort(task, errors_from_status(thread, status));
    return status;
}

static void requeue(struct task *task) {
    if (task->preempted) {
        make_next(task);
        return;
    }
    task->busy_ms = 0;
    if (task->woken)
        task_make_ready(task);
}

static void step(struct task *task) {
    if (!task->thread && !task->abort_reason)
        prepare(task);
    if (task->abort_reason) {
        finish(task);
        return;
    }
    int status = resume(task);
    struct error *unprinted = output_settle();
    if (error_has_code(unprinted, OUTPUT_CLOSED)) {
        /* The reader of stdout has gone, and the host is shutting down. The task is never resumed,
         * or a sink could move its checkpoint past events that nobody read. */
        error_free(unprinted);
        disarm(task);
        return;
    }
    if (unprinted)
        request_abort(task, unprinted);
    if (status == LUA_YIELD && !task->abort_reason)
        requeue(task);
    else
        finish(task);
}

struct error *script_run(struct script *script, lua_CFunction body, void *data) {
    lua_State *L = script->main;
    struct task task = {.script = script};
    lua_pushcfunction(L, body);
    lua_pushlightuserdata(L, data);
    running_task = &task;
    preempt_begin_turn();
    preempt_lap_ms();
    preempt_watch(L);
    int status = lua_pcall(L, 1, 0, 0);
    preempt_watch(NULL);
    running_task = NULL;
    if (status != LUA_OK)
        request_abort(&task, errors_from_status(L, status));
    lua_settop(L, 0);
    return task.abort_reason;
}

/* A change reaches a sink through a chain of posts and I/O callbacks, and each of those would have
 * to wait for a whole slice of any script that is computing. So such a script lets pending posts go
 * first, and gets shorter slices. */
void tasks_run(struct post *turn) {
    struct script *script = CONTAINER_OF(turn, struct script, turn);
    bool is_short = script->is_computing;
    if (is_short && script->turns_passed++ < MOST_TURNS_PASSED && loop_has_posts()) {
        loop_post(turn);
        return;
    }
    script->turns_passed = 0;
    script->in_turn = true;
    preempt_begin_turn();
    if (is_short)
        preempt_set_short(true);
    while (!list_empty(&script->ready) && !preempt_turn_is_over())
        step(CONTAINER_OF(list_pop(&script->ready), struct task, ready));
    if (is_short)
        preempt_set_short(false);
    script->is_computing = preempt_turn_is_over() && !list_empty(&script->ready);
    script->in_turn = false;
    if (!script->main)
        free(script);
    else if (!list_empty(&script->ready))
        loop_post(turn);
}

void script_on_failure(struct script *script, task_done_fn *failed, void *data) {
    script->failed = failed;
    script->failed_data = data;
}

void script_run_ready(struct script *script) {
    if (script->in_turn || script->ready.next->next != &script->ready)
        return;
    loop_unpost(&script->turn);
    tasks_run(&script->turn);
}
