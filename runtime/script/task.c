#include "runtime/script/task.h"

#include "runtime/script/errors.h"
#include "runtime/script/internal.h"
#include "runtime/script/preempt.h"

void task_make_ready(struct task *task) {
    struct script *script = task->script;
    bool was_idle = list_empty(&script->ready) && !script->in_turn;
    if (list_empty(&task->ready))
        list_append(&script->ready, &task->ready);
    if (was_idle)
        loop_post(&script->turn);
}

struct task *task_may_wait(lua_State *L) {
    if (!task_can_wait(L))
        errors_raise(L, error_new(ERROR_INTERNAL,
                                  "cannot wait here: blocking calls do not work inside a callback "
                                  "of a C function, such as table.sort or string.gsub, or while a "
                                  "task is being ended"));
    running_task->woken = false;
    return running_task;
}

int task_wait(lua_State *L, void (*cancel)(void *operation), void *operation,
              lua_KFunction finish) {
    running_task->cancel = cancel;
    running_task->operation = operation;
    running_task->preempted = false;
    running_task->suspending = true;
    return lua_yieldk(L, 0, (lua_KContext)operation, finish);
}

void task_wake(struct task *task) {
    if (task == running_task)
        task->woken = true;
    else
        task_make_ready(task);
}

bool task_should_give_way(lua_State *L) {
    return (preempt_turn_is_over() || (running_task && running_task->preempted)) &&
           task_can_wait(L);
}

int task_give_way(lua_State *L, lua_KContext context, lua_KFunction resume) {
    running_task->woken = true;
    return task_wait(L, NULL, (void *)context, resume);
}

void task_on_end(struct task *task, struct task_cleanup *cleanup) {
    list_append(&task->cleanups, &cleanup->link);
}
