/* A task can be canceled wherever it is, and its script goes on. */
#undef NDEBUG
#include <assert.h>
#include <string.h>

#include "runtime/loop/loop.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

struct run {
    const char *source;
    struct task_cleanup cleanup;
    bool started, cleaned, ended;
    struct error *error;
};

static struct script *script;

static void clean(struct task_cleanup *cleanup) {
    CONTAINER_OF(cleanup, struct run, cleanup)->cleaned = true;
}

static int returned(lua_State *L, int status, lua_KContext context) {
    (void)L, (void)status, (void)context;
    return 0;
}

static int body(lua_State *L) {
    struct run *run = lua_touserdata(L, 1);
    run->started = true;
    run->cleanup.run = clean;
    task_on_end(task_current(L), &run->cleanup);
    assert(luaL_loadstring(L, run->source) == LUA_OK);
    lua_callk(L, 0, 0, 0, returned);
    return 0;
}

static void on_done(void *data, struct error *error) {
    struct run *run = data;
    run->ended = true;
    run->error = error;
}

static void run_until(const bool *flag) {
    loop_hold();
    while (!*flag)
        uv_run(loop_get(), UV_RUN_ONCE);
    loop_release();
}

static void succeeds(const char *source) {
    struct run run = {.source = source};
    script_start(script, body, on_done, &run);
    run_until(&run.ended);
    assert(!run.error && run.cleaned);
}

static void is_canceled(const char *source, bool once_started) {
    struct run run = {.source = source};
    struct task *task = script_start(script, body, on_done, &run);
    if (once_started)
        run_until(&run.started);
    task_cancel(task, error_new(ERROR_TIMEOUT, "first"));
    task_cancel(task, error_new(ERROR_TIMEOUT, "second"));
    run_until(&run.ended);
    assert(strcmp(run.error->message, "first") == 0);
    assert(run.started == once_started && run.cleaned == once_started);
    error_free(run.error);
}

int main(void) {
    loop_init();
    assert(!script_create("test", NULL, NULL, &script));
    succeeds("ch, closed = channel.new(), 0 "
             "guard = setmetatable({}, {__close = function() closed = closed + 1 end})");

    is_canceled("error('never runs')", false);
    is_canceled("local _ <close> = guard while true do pcall(string.rep, 'x', 9) end", true);
    is_canceled("local _ <close> = guard require('time').sleep('1h')", true);
    is_canceled("co = coroutine.create(function() local _ <close> = guard ch:receive() end) "
                "coroutine.resume(co)",
                true);

    succeeds("assert(closed == 3 and coroutine.status(co) == 'dead') "
             "assert(channel.select({ch:case_send(1), default = true}).default)");
    script_destroy(script);
    assert(loop_run());
    return 0;
}
