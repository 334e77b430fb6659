/* Takes the loop back from a script that computes without waiting. A count hook slows Lua down
 * badly, so none is set until a turn has outlasted its slice. A timer on the thread's CPU clock
 * finds that out, and so never ticks in an idle host. Lua allows lua_sethook in a signal handler.
 */
#include "runtime/script/preempt.h"

#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "runtime/log/log.h"
#include "runtime/script/current.h"
#include "runtime/script/errors.h"
#include "runtime/script/internal.h"

enum { TICK_MS = 5, SLICE_MS = 10, SHORT_SLICE_MS = 2, RENEW_MS = 250, STUCK_LIMIT_MS = 5000 };

static _Atomic uint64_t clock_ms;
static _Atomic uint64_t turn_began_ms;
static _Atomic(lua_State *) watched;
static uint64_t lap_began_ms;
/* A CPU clock's timers fire only on the kernel's ticks, so a short slice is timed by the wall. */
static timer_t short_slice;
static _Atomic bool is_short_slice_over;

bool preempt_turn_is_over(void) {
    return clock_ms - turn_began_ms >= SLICE_MS || is_short_slice_over;
}

uint64_t preempt_lap_ms(void) {
    uint64_t began = lap_began_ms;
    lap_began_ms = clock_ms;
    return lap_began_ms - began;
}

static void abort_for_computing(lua_State *L, struct task *task, uint64_t limit_ms,
                                const char *detail) {
    task->abort_reason = error_new(ERROR_TIMEOUT, "stopped after computing for %g s %s",
                                   (double)limit_ms / 1000, detail);
    error_with_code(task->abort_reason, "BUSY_LIMIT");
    while (L && !errors_add_location(L, 0, task->abort_reason))
        L = *resumer_of(L);
}

/* Aborts a task that has computed for too long. If the task is somewhere that it cannot yield from,
 * `stuck` describes that for the error, and a second limit applies. Otherwise it is NULL. */
static void enforce_limits(lua_State *L, struct task *task, const char *stuck) {
    if (task->abort_reason)
        return;
    uint64_t limit_ms = task->script->busy_limit_ms;
    task->busy_ms += preempt_lap_ms();
    if (task->busy_ms >= limit_ms)
        abort_for_computing(L, task, limit_ms, "without a blocking call (busy_limit)");
    else if (stuck && clock_ms - turn_began_ms >= STUCK_LIMIT_MS)
        abort_for_computing(L, task, STUCK_LIMIT_MS, stuck);
}

static void suspend(lua_State *L, struct task *task) {
    lua_sethook(L, NULL, 0, 0);
    task->preempted = task->suspending = true;
    lua_yield(L, 0);
}

/* Lua treats this text as a memory error, for which it calls no message handler. A script's handler
 * would run inside the hook, where no hook fires, so a loop in it could never be stopped. */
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
    const char *stuck = "inside a callback of a C function, where other scripts cannot run";
    enforce_limits(L, task, can_yield ? NULL : stuck);
    if (can_yield)
        suspend(L, task);
    else if (task->abort_reason)
        preempt_raise(L); /* and again at every instruction, until the task can yield */
    else
        lua_sethook(L, on_return, LUA_MASKRET, 0);
}

static void hook_if_over(lua_State *L) {
    if (L && preempt_turn_is_over())
        lua_sethook(L, on_hook, LUA_MASKCOUNT, 1);
}

void preempt_watch(lua_State *L) {
    atomic_store_explicit(&watched, L, memory_order_relaxed);
    hook_if_over(L);
}

static bool is_in_library(const ucontext_t *interrupted) {
    extern const char lua_libraries_start[], lua_libraries_end[]; /* from preempt.ld */
#if defined(__x86_64__)
    uintptr_t at = (uintptr_t)interrupted->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
    uintptr_t at = interrupted->uc_mcontext.pc;
#else
#error "name the register that holds this processor's program counter"
#endif
    return at >= (uintptr_t)lua_libraries_start && at < (uintptr_t)lua_libraries_end;
}

/* No hook fires inside a function such as string.find or table.move, which can run for years. The
 * signal has interrupted that function's own code, and so neither Lua's core nor the C library: the
 * state is whole, no lock is held, and the function owns nothing but what is on Lua's stack. The
 * handler may therefore do whatever the function could, such as allocate, yield or raise. */
static void leave_library_if_overdue(lua_State *L, const ucontext_t *interrupted) {
    struct task *task = task_current(L);
    enforce_limits(L, task,
                   "in one call of a string or table function, such as a pattern that backtracks, "
                   "where other scripts cannot run");
    if (!task->abort_reason)
        return;
    pthread_sigmask(SIG_SETMASK, &interrupted->uc_sigmask, NULL); /* as returning would */
    if (task_can_wait(L))
        suspend(L, task);
    hook_if_over(L);
    preempt_raise(L);
}

static void on_tick(int number, siginfo_t *tick, void *context) {
    (void)number;
    if (tick->si_value.sival_ptr == &short_slice)
        is_short_slice_over = true;
    else
        clock_ms += TICK_MS * (1 + (uint64_t)tick->si_overrun);
    lua_State *L = watched;
    if (L && preempt_turn_is_over() && is_in_library(context))
        leave_library_if_overdue(L, context);
    /* Setting a hook walks every frame, which on a deep stack takes longer than a tick. So a hook
     * that is already set is not set again on each tick. It is still renewed now and then, because
     * Lua may miss one that is set just as it clears its `trap` flag. */
    static uint64_t hooked_ms;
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
    struct sigevent short_event = event;
    short_event.sigev_value.sival_ptr = &short_slice;
    struct timespec tick = {.tv_nsec = TICK_MS * 1000000L};
    if (sigaction(SIGVTALRM, &action, NULL) != 0 ||
        timer_create(CLOCK_MONOTONIC, &short_event, &short_slice) != 0 ||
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
    is_short_slice_over = false;
}

void preempt_set_short(bool is_short) {
    struct itimerspec once = {.it_value.tv_nsec = is_short ? SHORT_SLICE_MS * 1000000L : 0};
    timer_settime(short_slice, 0, &once, NULL);
}
