/* Takes the loop back from a script that computes without waiting. A count hook slows Lua down
 * badly, so none is set until a turn has outlasted its slice. A timer on the thread's CPU clock
 * finds that out, and so never ticks in an idle host. Lua allows lua_sethook
 * in a signal handler. */
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "runtime/log/log.h"
#include "runtime/script/internal.h"

enum { TICK_MS = 5, SLICE_MS = 10, RENEW_MS = 250, STUCK_LIMIT_MS = 5000 };

static _Atomic uint64_t clock_ms;
static _Atomic uint64_t turn_began_ms;
static _Atomic(lua_State *) watched;
static uint64_t lap_began_ms;

bool preempt_turn_is_over(void) {
    return clock_ms - turn_began_ms >= SLICE_MS;
}

uint64_t preempt_lap_ms(void) {
    uint64_t began = lap_began_ms;
    lap_began_ms = clock_ms;
    return lap_began_ms - began;
}

static void doom_for_computing(lua_State *L, struct task *task, uint64_t limit_ms,
                               const char *circumstance) {
    lua_Debug where;
    lua_getstack(L, 0, &where);
    lua_getinfo(L, "Sl", &where);
    task->doom =
        error_new(ERROR_TIMEOUT, "%s:%d: stopped after computing for %g s %s", where.short_src,
                  where.currentline, (double)limit_ms / 1000, circumstance);
    error_with_code(task->doom, "BUSY_LIMIT");
}

static void enforce_limits(lua_State *L, struct task *task, bool can_yield) {
    uint64_t limit_ms = task->script->busy_limit_ms;
    task->busy_ms += preempt_lap_ms();
    if (task->busy_ms >= limit_ms)
        doom_for_computing(L, task, limit_ms, "without a blocking call (busy_limit)");
    else if (!can_yield && clock_ms - turn_began_ms >= STUCK_LIMIT_MS)
        doom_for_computing(L, task, STUCK_LIMIT_MS,
                           "inside a callback of a C function, where other scripts cannot run");
}

/* Lua calls no message handler for this text. One would run inside the hook, where none fires. */
int preempt_raise(lua_State *L) {
    lua_pushliteral(L, "not enough memory");
    return lua_error(L);
}

static void on_hook(lua_State *L, lua_Debug *event);

/* The task is inside a C function that cannot yield. It yields as soon as that returns. */
static void on_return(lua_State *L, lua_Debug *event) {
    (void)event;
    if (task_can_wait(L))
        lua_sethook(L, on_hook, LUA_MASKCOUNT, 1);
}

static void on_hook(lua_State *L, lua_Debug *event) {
    (void)event;
    struct task *task = task_current(L);
    if (!task || !preempt_turn_is_over()) {
        lua_sethook(L, NULL, 0, 0);
        return;
    }
    bool can_yield = task_can_wait(L);
    if (!task->doom)
        enforce_limits(L, task, can_yield);
    if (can_yield) {
        lua_sethook(L, NULL, 0, 0);
        task->preempted = task->suspending = true;
        lua_yield(L, 0);
    } else if (task->doom) {
        preempt_raise(L); /* and again at every instruction, until the task can yield */
    } else {
        lua_sethook(L, on_return, LUA_MASKRET, 0);
    }
}

static void hook_if_over(lua_State *L) {
    if (L && preempt_turn_is_over())
        lua_sethook(L, on_hook, LUA_MASKCOUNT, 1);
}

void preempt_watch(lua_State *L) {
    atomic_store_explicit(&watched, L, memory_order_relaxed);
    hook_if_over(L);
}

static void on_tick(int number, siginfo_t *tick, void *context) {
    (void)number;
    (void)context;
    clock_ms += TICK_MS * (1 + (uint64_t)tick->si_overrun);
    /* Setting a hook walks every frame, which on a deep stack outlasts a tick. So one that is set
     * is renewed only now and then, in case the signal came just as Lua was clearing its trap. */
    static uint64_t hooked_ms;
    lua_State *L = watched;
    if (L && lua_gethookmask(L) & LUA_MASKCOUNT && clock_ms - hooked_ms < RENEW_MS)
        return;
    hooked_ms = clock_ms;
    hook_if_over(L);
}

static void start_ticking(void) {
    static timer_t timer;
    struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM};
    event._sigev_un._tid = gettid();
    struct timespec tick = {.tv_nsec = TICK_MS * 1000000L};
    if (sigaction(SIGVTALRM, &action, NULL) != 0 ||
        timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) != 0 ||
        timer_settime(timer, 0, &(struct itimerspec){tick, tick}, NULL) != 0) {
        log_error(NULL, "cannot create the timer that preempts scripts: %m");
        exit(1);
    }
}

void preempt_begin_turn(void) {
    static bool ticking;
    if (!ticking)
        start_ticking();
    ticking = true;
    turn_began_ms = clock_ms;
}
