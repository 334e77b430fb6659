#include "runtime/script/current.h"

#include "runtime/script/internal.h"

struct task *running_task;

struct script *script_of(lua_State *L) {
    void *heap;
    lua_getallocf(L, &heap);
    return CONTAINER_OF(heap, struct script, heap);
}

const char *script_name(const struct script *script) {
    return script->name;
}

size_t script_memory_limit(const struct script *script) {
    return script->heap.limit;
}

struct error *script_check_permission(lua_State *L, const char *action, const char *resource) {
    return permissions_check(script_of(L)->permissions, action, resource);
}

struct task *task_current(lua_State *L) {
    return running_task && running_task->script == script_of(L) ? running_task : NULL;
}

bool task_can_wait(lua_State *L) {
    struct task *task = task_current(L);
    if (!task || !task->thread)
        return false;
    for (; L != task->script->main; L = *resumer_of(L))
        if (!L || !lua_isyieldable(L))
            return false;
    return true;
}
