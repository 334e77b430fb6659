/* require("time"). Sleeps, `after` and tickers are all alarms: a deadline, and a timer that exists
 * only once a task has waited for it. */
#include "runtime/entry/module.h"

#include "modules/time/instant.h"
#include "runtime/base/clock.h"
#include "runtime/loop/timer.h"
#include "runtime/script/binding.h"
#include "runtime/script/channel.h"
#include "runtime/script/errors.h"
#include "runtime/script/task.h"

#define ALARM_CLASS "alarm"
#define TICKER_CLASS "ticker"

struct alarm {
    struct channel_supplier supplier;
    struct task *sleeper; /* in place of a channel */
    struct timer *timer;
    int64_t due_us;
    int64_t period_us; /* 0 if it rings once */
    bool rang;
};

static void ring(void *data) {
    struct alarm *alarm = data;
    if (alarm->sleeper)
        task_wake(alarm->sleeper);
    else
        channel_notify(&alarm->supplier);
}

static void disarm(void *data) {
    struct alarm *alarm = data;
    timer_destroy(alarm->timer);
    alarm->timer = NULL;
}

/* False if the alarm is due. The loop's timers may be early by a millisecond, so ask again. */
static bool arm_unless_due(struct alarm *alarm) {
    int64_t left_us = alarm->due_us - clock_monotonic_us();
    if (left_us <= 0)
        return false;
    if (!alarm->timer)
        alarm->timer = timer_create_for(ring, alarm);
    timer_start(alarm->timer, (uint64_t)(left_us + 999) / 1000);
    return true;
}

static int collect_alarm(lua_State *L) {
    disarm(lua_touserdata(L, 1));
    return 0;
}

static int64_t check_duration(lua_State *L) {
    int64_t us;
    luaL_argcheck(L, binding_to_duration(L, 1, &us), 1,
                  "expected a duration such as \"250ms\", or a number of seconds");
    return us;
}

static struct alarm *push_alarm(lua_State *L, int64_t delay_us) {
    struct alarm *alarm = binding_push_object(L, ALARM_CLASS, sizeof *alarm, 1);
    /* The clock rounds down, which must not shorten a delay. */
    if (__builtin_add_overflow(clock_monotonic_us() + (delay_us > 0), delay_us, &alarm->due_us))
        alarm->due_us = INT64_MAX;
    return alarm;
}

static int keep_sleeping(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct alarm *alarm = (struct alarm *)context;
    alarm->sleeper = task_may_wait(L);
    if (arm_unless_due(alarm))
        return task_wait(L, disarm, alarm, keep_sleeping);
    disarm(alarm);
    return 0;
}

static int sleep_for(lua_State *L) {
    struct alarm *alarm = push_alarm(L, check_duration(L));
    alarm->sleeper = task_may_wait(L);
    if (arm_unless_due(alarm))
        return task_wait(L, disarm, alarm, keep_sleeping);
    return task_give_way(L, (lua_KContext)alarm, keep_sleeping);
}

static enum channel_pull pull_tick(struct channel_supplier *supplier, lua_State *L, int owner) {
    (void)owner;
    struct alarm *alarm = CONTAINER_OF(supplier, struct alarm, supplier);
    if (alarm->rang)
        return CHANNEL_CLOSED;
    if (arm_unless_due(alarm))
        return CHANNEL_EMPTY;
    instant_push(L, clock_wall_us());
    if (alarm->period_us) {
        int64_t missed = (clock_monotonic_us() - alarm->due_us) / alarm->period_us;
        alarm->due_us += (missed + 1) * alarm->period_us;
    } else {
        alarm->rang = true;
        disarm(alarm);
        channel_notify(supplier);
    }
    return CHANNEL_VALUE;
}

static void stop_ticks(struct channel_supplier *supplier) {
    disarm(CONTAINER_OF(supplier, struct alarm, supplier));
}

static struct alarm *push_ticks(lua_State *L, int64_t delay_us) {
    struct alarm *alarm = push_alarm(L, delay_us);
    alarm->supplier = (struct channel_supplier){.pull = pull_tick, .close = stop_ticks};
    channel_push_supplied(L, &alarm->supplier, -1);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, -3, 1);
    return alarm;
}

static int after(lua_State *L) {
    push_ticks(L, check_duration(L));
    return 1;
}

static int ticker(lua_State *L) {
    int64_t period_us = check_duration(L);
    luaL_argcheck(L, period_us > 0, 1, "the period must be more than zero");
    push_ticks(L, period_us)->period_us = period_us;
    luaL_setmetatable(L, TICKER_CLASS);
    return 1;
}

static int ticker_channel(lua_State *L) {
    luaL_checkudata(L, 1, TICKER_CLASS);
    lua_settop(L, 1);
    return 1;
}

/* A ticker is a channel with two more methods. */
static void define_ticker(lua_State *L) {
    binding_define(L, TICKER_CLASS, channel_methods, NULL);
    luaL_getmetatable(L, TICKER_CLASS);
    lua_getfield(L, -1, "__index");
    lua_pushcfunction(L, ticker_channel);
    lua_setfield(L, -2, "channel");
    lua_getfield(L, -1, "close");
    lua_pushvalue(L, -1);
    lua_setfield(L, -3, "stop");
    lua_setfield(L, -3, "__close");
    lua_pop(L, 2);
}

static int now(lua_State *L) {
    instant_push(L, clock_wall_us());
    return 1;
}

static int parse(lua_State *L) {
    int64_t wall_us;
    const char *text = binding_check_text(L, 1);
    if (!clock_parse(text, &wall_us))
        return errors_fail(
            L,
            error_new(ERROR_INVALID, "'%.40s' is not a time such as 2024-02-03T10:00:00Z", text));
    instant_push(L, wall_us);
    return 1;
}

static int open_time(lua_State *L) {
    static const luaL_Reg alarm_metamethods[] = {{"__gc", collect_alarm}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"sleep", sleep_for}, {"after", after}, {"ticker", ticker},
        {"now", now},         {"parse", parse}, {NULL, NULL},
    };
    binding_define(L, ALARM_CLASS, NULL, alarm_metamethods);
    define_ticker(L);
    instant_define(L);
    luaL_newlib(L, functions);
    return 1;
}

const struct module time_module = {.name = "time", .open = open_time};
