#include "modules/cdc/cdc_lua.h"
#include "modules/cdc/options_lua.h"
#include "pipeline/event/change_lua.h"
#include "runtime/entry/host.h"
#include "runtime/script/binding.h"
#include "runtime/script/channel.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

#define STREAM_CLASS "cdc.stream"

enum { VALUE_CHANNEL = 1, VALUE_FACTORY, VALUE_COUNT = VALUE_FACTORY };

struct handle {
    struct stream stream;
    struct channel_supplier supplier;
    struct task_cleanup cleanup;
    struct list waiters;
    bool closed;
    /* An event that was taken from the stream and is not a table yet. If the script runs out of
     * memory while it is built, the event stays here for the next receive. */
    const struct event *pending;
};

/* A task inside stream:channel(). */
struct waiter {
    struct list link;
    struct task *task;
};

static void wake_all(struct handle *handle) {
    for (struct list *link; (link = list_pop(&handle->waiters));)
        task_wake(CONTAINER_OF(link, struct waiter, link)->task);
    if (handle->supplier.channel)
        channel_notify(&handle->supplier);
}

static void on_wake(struct stream *stream) {
    wake_all(CONTAINER_OF(stream, struct handle, stream));
}

static void release(struct handle *handle) {
    if (handle->closed)
        return;
    handle->closed = true;
    list_remove(&handle->cleanup.link);
    stream_free(&handle->stream);
    wake_all(handle);
}

static void on_task_end(struct task_cleanup *cleanup) {
    release(CONTAINER_OF(cleanup, struct handle, cleanup));
}

static void on_channel_closed(struct channel_supplier *supplier) {
    release(CONTAINER_OF(supplier, struct handle, supplier));
}

static void push_failure(lua_State *L, const struct error *error) {
    errors_push(L, error_copy(error));
    lua_pushliteral(L, "op");
    lua_pushliteral(L, "error");
    lua_rawset(L, -3);
    lua_pushliteral(L, "error");
    lua_pushstring(L, error->message);
    lua_rawset(L, -3);
}

static enum channel_pull pull(struct channel_supplier *supplier, lua_State *L, int owner) {
    struct handle *handle = CONTAINER_OF(supplier, struct handle, supplier);
    if (handle->closed)
        return CHANNEL_CLOSED;
    if (!handle->pending)
        handle->pending = stream_next(&handle->stream);
    if (handle->pending) {
        lua_getiuservalue(L, owner, VALUE_FACTORY);
        change_push(L, lua_gettop(L), handle->pending);
        lua_replace(L, -2);
        handle->pending = NULL;
        return CHANNEL_VALUE;
    }
    if (!handle->stream.error)
        return CHANNEL_EMPTY;
    push_failure(L, handle->stream.error);
    release(handle);
    return CHANNEL_VALUE;
}

static struct error *find_source(const char *id, struct source **source) {
    *source = source_of(host_entry(id));
    return *source ? NULL : error_new(ERROR_NOT_FOUND, "there is no source %s", id);
}

static struct error *start_attaching(lua_State *L, struct stream *stream) {
    struct source *source;
    TRY(script_check_permission(L, "cdc.subscribe", stream->source_id));
    TRY(find_source(stream->source_id, &source));
    TRY(source_check_running(source));
    stream->snapshot |= config_flag(source_entry(source)->config, "snapshot");
    return stream_attach(stream, source);
}

static void stop_waiting(void *waiter) {
    list_remove(&((struct waiter *)waiter)->link);
}

static int channel_after_wait(lua_State *L, int status, lua_KContext context);

/* A failure to attach leaves the stream as it was, so that the script can try again. */
static int stream_channel(lua_State *L) {
    struct handle *handle = luaL_checkudata(L, 1, STREAM_CLASS);
    struct stream *stream = &handle->stream;
    lua_settop(L, 1);
    if (handle->closed)
        return errors_fail(L, error_new(ERROR_INVALID, "the stream is closed"));
    if (lua_getiuservalue(L, 1, VALUE_CHANNEL) != LUA_TNIL)
        return 1;
    if (!task_can_wait(L))
        return errors_fail(L, error_new(ERROR_INTERNAL, "a stream attaches only in a task that can "
                                                        "wait"));
    struct error *error = stream->stage == STREAM_IDLE ? start_attaching(L, stream) : NULL;
    if (error || stream->error) {
        error = error ? error : error_copy(stream->error);
        stream_detach(stream);
        return errors_fail(L, error);
    }
    if (stream->stage == STREAM_ATTACHING) {
        struct waiter *waiter = lua_newuserdatauv(L, sizeof *waiter, 0);
        waiter->task = task_may_wait(L);
        list_append(&handle->waiters, &waiter->link);
        return task_wait(L, stop_waiting, waiter, channel_after_wait);
    }
    change_push_factory(L, &stream->origin);
    lua_setiuservalue(L, 1, VALUE_FACTORY);
    channel_push_supplied(L, &handle->supplier, 1);
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, 1, VALUE_CHANNEL);
    return 1;
}

static int channel_after_wait(lua_State *L, int status, lua_KContext context) {
    (void)status;
    (void)context;
    return stream_channel(L);
}

static int stream_close(lua_State *L) {
    release(luaL_checkudata(L, 1, STREAM_CLASS));
    lua_pushboolean(L, true);
    return 1;
}

static struct error *prepare(lua_State *L, struct stream *stream) {
    struct source *source;
    TRY(cdc_check_access(L, 1, "cdc.subscribe"));
    stream->source_id = text_copy(lua_tostring(L, 1));
    TRY(stream_read_options(L, 2, stream));
    TRY(find_source(stream->source_id, &source));
    return stream_check_cursor(stream, source);
}

int cdc_stream(lua_State *L) {
    lua_settop(L, 2);
    struct handle *handle = binding_push_object(L, STREAM_CLASS, sizeof *handle, VALUE_COUNT);
    struct error *error = prepare(L, &handle->stream);
    if (error)
        return errors_fail(L, error);
    handle->stream.wake = on_wake;
    handle->supplier = (struct channel_supplier){.pull = pull, .close = on_channel_closed};
    handle->cleanup.run = on_task_end;
    task_on_end(task_current(L), &handle->cleanup);
    return 1;
}

void cdc_define_stream(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"channel", stream_channel},
        {"receive", stream_channel},
        {"close", stream_close},
        {"release", stream_close},
        {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {
        {"__close", stream_close},
        {"__gc", stream_close},
        {NULL, NULL},
    };
    binding_define(L, STREAM_CLASS, methods, metamethods);
}
