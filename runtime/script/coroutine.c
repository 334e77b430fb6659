#include "runtime/script/coroutine.h"

#include <lualib.h>

#include "runtime/script/current.h"
#include "runtime/script/internal.h"
#include "runtime/script/preempt.h"

/* lua_resetthread does not count C calls across threads, so nested closing needs its own bound. */
enum { MAX_CLOSING_DEPTH = 16 };

enum style { AS_RESUME, AS_WRAP };

static lua_State *check_coroutine(lua_State *L) {
    luaL_argexpected(L, lua_isthread(L, 1), 1, "coroutine");
    return lua_tothread(L, 1);
}

static bool is_task_top(lua_State *L) {
    return *resumer_of(L) == script_of(L)->main;
}

static bool is_suspended(lua_State *thread) {
    int status = lua_status(thread);
    return !*resumer_of(thread) &&
           (status == LUA_YIELD || (status == LUA_OK && lua_gettop(thread) > 0));
}

int coroutine_unwind(lua_State *L, lua_State *thread) {
    *resumer_of(thread) = L ? L : script_of(thread)->main;
    preempt_watch(thread);
    int status = lua_resetthread(thread);
    preempt_watch(L);
    *resumer_of(thread) = NULL;
    return status;
}

/* Moves an error, if there is one, to `L`. */
static int close_thread(lua_State *L, lua_State *thread) {
    static int depth;
    if (depth == MAX_CLOSING_DEPTH)
        luaL_error(L, "coroutines are closed inside each other too deeply");
    depth++;
    int status = coroutine_unwind(L, thread);
    depth--;
    if (status != LUA_OK)
        lua_xmove(thread, L, 1);
    return status;
}

/* The error is on top of the stack. */
static int report_failure(lua_State *L, enum style style) {
    if (style == AS_WRAP)
        return lua_error(L);
    lua_pushboolean(L, false);
    lua_insert(L, -2);
    return 2;
}

static int refuse(lua_State *L, enum style style, const char *why) {
    luaL_where(L, style == AS_WRAP ? 1 : 0);
    lua_pushstring(L, why);
    lua_concat(L, 2);
    return report_failure(L, style);
}

static int take_results(lua_State *L, lua_State *thread, int count, enum style style) {
    if (!lua_checkstack(L, count + 1)) {
        lua_pop(thread, count);
        return refuse(L, style, "too many results to resume");
    }
    if (style == AS_RESUME)
        lua_pushboolean(L, true);
    lua_xmove(thread, L, count);
    return count + (style == AS_RESUME);
}

static lua_State *thread_for(lua_State *L, enum style style) {
    return lua_tothread(L, style == AS_WRAP ? lua_upvalueindex(1) : 1);
}

static int run_again(lua_State *L, int status, lua_KContext style);

static int run(lua_State *L, int count, enum style style) {
    lua_State *thread = thread_for(L, style);
    struct task *task = task_current(L);
    *resumer_of(thread) = L;
    preempt_watch(thread);
    int status = lua_resume(thread, L, count, &count);
    preempt_watch(L);
    if (task->suspending)
        return lua_yieldk(L, 0, style, run_again);
    task->innermost = L;
    *resumer_of(thread) = NULL;
    if (status <= LUA_YIELD)
        return take_results(L, thread, count, style);
    if (task->abort_reason) {
        /* An error that is raised from a hook leaves the thread's hooks off, so it could not be
         * preempted again. Giving it a resumer keeps anything from resuming it. */
        *resumer_of(thread) = script_of(L)->main;
        return preempt_raise(L);
    }
    lua_xmove(thread, L, 1);
    if (style == AS_WRAP && lua_status(thread) > LUA_YIELD)
        close_thread(L, thread);
    return report_failure(L, style);
}

static int run_again(lua_State *L, int status, lua_KContext style) {
    (void)status;
    return run(L, 0, (enum style)style);
}

static int start(lua_State *L, int count, enum style style) {
    lua_State *thread = thread_for(L, style);
    if (!task_current(L))
        return refuse(L, style, "cannot resume a coroutine outside a task");
    if (!is_suspended(thread))
        return refuse(L, style,
                      *resumer_of(thread) ? "cannot resume non-suspended coroutine"
                                          : "cannot resume dead coroutine");
    if (!lua_checkstack(thread, count))
        return refuse(L, style, "too many arguments to resume");
    lua_xmove(L, thread, count);
    task_current(L)->innermost = thread;
    return run(L, count, style);
}

static int resume(lua_State *L) {
    check_coroutine(L);
    return start(L, lua_gettop(L) - 1, AS_RESUME);
}

static int call_wrapped(lua_State *L) {
    return start(L, lua_gettop(L), AS_WRAP);
}

static int wrap(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_State *thread = lua_newthread(L);
    lua_pushvalue(L, 1);
    lua_xmove(L, thread, 1);
    lua_pushcclosure(L, call_wrapped, 1);
    return 1;
}

static int yield(lua_State *L) {
    if (is_task_top(L))
        return luaL_error(L, "attempt to yield from outside a coroutine; to let other tasks run, "
                             "call time.sleep(0)");
    return lua_yield(L, lua_gettop(L));
}

static int status(lua_State *L) {
    lua_State *thread = check_coroutine(L);
    if (*resumer_of(thread))
        lua_pushstring(L, thread == L ? "running" : "normal");
    else
        lua_pushstring(L, is_suspended(thread) ? "suspended" : "dead");
    return 1;
}

static int close_coroutine(lua_State *L) {
    lua_State *thread = check_coroutine(L);
    if (*resumer_of(thread))
        return luaL_error(L, "cannot close a coroutine that is running or waiting");
    if (close_thread(L, thread) != LUA_OK)
        return report_failure(L, AS_RESUME);
    lua_pushboolean(L, true);
    return 1;
}

static int running(lua_State *L) {
    lua_pushthread(L);
    lua_pushboolean(L, is_task_top(L));
    return 2;
}

static int isyieldable(lua_State *L) {
    lua_State *thread = lua_isnone(L, 1) ? L : check_coroutine(L);
    lua_pushboolean(L, lua_isyieldable(thread) && !is_task_top(thread));
    return 1;
}

void coroutine_open(lua_State *L, lua_CFunction spawn) {
    const luaL_Reg functions[] = {
        {"resume", resume},   {"wrap", wrap},
        {"yield", yield},     {"status", status},
        {"running", running}, {"close", close_coroutine},
        {"spawn", spawn},     {"isyieldable", isyieldable},
        {NULL, NULL},
    };
    luaL_requiref(L, LUA_COLIBNAME, luaopen_coroutine, true);
    luaL_setfuncs(L, functions, 0);
    lua_pop(L, 1);
}
