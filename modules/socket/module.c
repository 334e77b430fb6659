/* require("socket"): connections whose calls wait on the loop, behind the permission check.
 * options.lua checks what a script asks for. */
#include "runtime/entry/module.h"

#include <sys/param.h>

#include "modules/socket/dial.h"
#include "modules/socket/transport.h"
#include "runtime/loop/loop.h"
#include "runtime/loop/timer.h"
#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

#define CONNECTION_CLASS "socket"

enum { DEFAULT_TIMEOUT_MS = 30000, MAX_LINE = 64 << 10, MAX_READ = 64 << 20 };

struct connection;

/* One attempt at a call. It pushes the result once the call is complete. */
typedef struct error *step_fn(lua_State *L, struct connection *connection, int *blocked);

/* A call in progress. A connection has two, so that one task can read while another writes. */
struct call {
    struct connection *connection;
    step_fn *step; /* NULL when there is no call */
    struct task *task;
    struct timer *timer;
    int blocked;
    bool expired;
};

struct connection {
    struct http_origin address;
    uint64_t timeout_ms;
    struct dial *dial;
    struct error *dial_error;
    struct transport transport;
    uv_poll_t *poll; /* NULL unless the connection is open */
    struct call reading, writing;

    struct buffer input;
    size_t consumed; /* the bytes of `input` that the script has had */
    size_t wanted;   /* by `read`, or the limit of `read_line` */
    size_t scanned;  /* the unread bytes that are known to hold no newline */
    struct slice output;
};

/* Waiting */

static void on_ready(uv_poll_t *poll, int status, int events);

static void watch(struct connection *connection) {
    if (connection->poll)
        uv_poll_start(connection->poll, connection->reading.blocked | connection->writing.blocked,
                      on_ready);
}

static void wake(struct call *call, int events) {
    if (call->blocked & events) {
        call->blocked = 0;
        task_wake(call->task);
    }
}

static void wake_all(struct connection *connection, int events) {
    wake(&connection->reading, events);
    wake(&connection->writing, events);
    watch(connection);
}

/* After a failed poll, reading or writing finds the cause. */
static void on_ready(uv_poll_t *poll, int status, int events) {
    wake_all(poll->data, status < 0 ? UV_READABLE | UV_WRITABLE : events);
}

static void on_expired(void *data) {
    struct call *call = data;
    call->expired = true;
    wake(call, UV_READABLE | UV_WRITABLE);
    watch(call->connection);
}

static void free_poll(uv_handle_t *poll) {
    free(poll);
}

static void release(void *data) {
    struct connection *connection = data;
    dial_cancel(connection->dial);
    error_free(connection->dial_error);
    connection->dial = NULL;
    connection->dial_error = NULL;
    if (!connection->poll)
        return;
    uv_close((uv_handle_t *)connection->poll, free_poll);
    connection->poll = NULL;
    transport_close(&connection->transport);
    buffer_free(&connection->input);
    wake_all(connection, UV_READABLE | UV_WRITABLE);
}

static void end_call(struct call *call) {
    timer_destroy(call->timer);
    *call = (struct call){0};
}

/* Called when a task is canceled in the middle of a call. Part of a message may have been sent, or
 * its answer may still arrive, so the connection cannot be used again and is closed. */
static void abandon(void *data) {
    struct call *call = data;
    struct connection *connection = call->connection;
    end_call(call);
    release(connection);
}

static int fail(lua_State *L, struct connection *connection, struct error *error) {
    release(connection);
    return errors_fail(L, error_wrap(error, "connection to %s:%d", connection->address.host,
                                     connection->address.port));
}

/* Repeats the call's step until it has a result. The call is withdrawn during a step, since pushing
 * the result can raise, and the connection must not stay busy then. */
static int advance(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct call *slot = (struct call *)context;
    struct connection *connection = slot->connection;
    step_fn *step = slot->step;
    struct error *error = NULL;
    int top = lua_gettop(L), blocked = 0;
    if (!connection->poll)
        error = error_with_code(error_new(ERROR_UNAVAILABLE, "it is closed"), "CLOSED");
    slot->step = NULL;
    while (!error && !blocked && lua_gettop(L) == top)
        error = step(L, connection, &blocked);
    if (blocked && slot->expired)
        error = error_new(ERROR_TIMEOUT, "timed out after %llu ms",
                          (unsigned long long)connection->timeout_ms);
    if (error || !blocked) {
        end_call(slot);
        return error ? fail(L, connection, error) : 1;
    }
    if (!slot->timer) {
        slot->timer = timer_create_for(on_expired, slot);
        timer_start(slot->timer, connection->timeout_ms);
    }
    slot->step = step;
    slot->blocked = blocked;
    watch(connection);
    return task_wait(L, abandon, slot, advance);
}

/* Starts a call. With a peer that is always ready the task would never wait, so it yields first if
 * it has used up its turn. */
static int run(lua_State *L, struct connection *connection, struct call *call, step_fn *step) {
    struct task *task = task_may_wait(L);
    end_call(call);
    *call = (struct call){.connection = connection, .step = step, .task = task};
    if (!task_should_give_way(L))
        return advance(L, LUA_OK, (lua_KContext)call);
    task_wake(task);
    return task_wait(L, abandon, call, advance);
}

static step_fn step_handshake;

static struct connection *check_connection(lua_State *L, bool reads, bool writes) {
    struct connection *connection = luaL_checkudata(L, 1, CONNECTION_CLASS);
    if (reads && connection->reading.step)
        luaL_error(L, "another task is reading from this connection");
    if (writes && (connection->writing.step || connection->reading.step == step_handshake))
        luaL_error(L, "another task is writing to this connection");
    return connection;
}

/* Reading and writing */

static struct slice unread(const struct connection *connection) {
    size_t size = connection->input.size - connection->consumed;
    return (struct slice){size ? connection->input.data + connection->consumed : "", size};
}

static struct error *give(lua_State *L, struct connection *connection, size_t size, size_t ending) {
    lua_pushlstring(L, unread(connection).data, size);
    connection->consumed += size + ending;
    connection->scanned = 0;
    if (connection->consumed == connection->input.size) {
        buffer_clear(&connection->input);
        connection->consumed = 0;
    }
    return NULL;
}

static struct error *fill(struct connection *connection, int *blocked) {
    if (connection->consumed) {
        struct slice rest = unread(connection);
        memmove(connection->input.data, rest.data, rest.size);
        connection->input.size = rest.size;
        connection->consumed = 0;
    }
    return transport_read(&connection->transport, &connection->input, blocked);
}

static struct error *step_read(lua_State *L, struct connection *connection, int *blocked) {
    return unread(connection).size < connection->wanted
               ? fill(connection, blocked)
               : give(L, connection, connection->wanted, 0);
}

static struct error *step_read_some(lua_State *L, struct connection *connection, int *blocked) {
    size_t size = unread(connection).size;
    return size ? give(L, connection, size, 0) : fill(connection, blocked);
}

static struct error *step_read_line(lua_State *L, struct connection *connection, int *blocked) {
    struct slice text = unread(connection);
    const char *newline =
        memchr(text.data + connection->scanned, '\n', text.size - connection->scanned);
    size_t size = connection->scanned = newline ? (size_t)(newline - text.data) : text.size;
    size_t returns = size && text.data[size - 1] == '\r';
    if (size - returns > connection->wanted)
        return error_new(ERROR_INVALID, "a line is longer than %zu bytes", connection->wanted);
    return newline ? give(L, connection, size - returns, returns + 1) : fill(connection, blocked);
}

static struct error *step_write(lua_State *L, struct connection *connection, int *blocked) {
    if (connection->output.size)
        return transport_write(&connection->transport, &connection->output, blocked);
    lua_pushboolean(L, true);
    return NULL;
}

static int read_bounded(lua_State *L, lua_Integer size, step_fn *step) {
    struct connection *connection = check_connection(L, true, false);
    size_t most = MIN(script_memory_limit(script_of(L)), (size_t)MAX_READ);
    if (size < 0 || (size_t)size > most)
        return fail(L, connection,
                    error_new(ERROR_INVALID, "a read takes 0 to %zu bytes, not %lld", most, size));
    connection->wanted = (size_t)size;
    return run(L, connection, &connection->reading, step);
}

static int connection_read(lua_State *L) {
    return read_bounded(L, luaL_checkinteger(L, 2), step_read);
}

static int connection_read_line(lua_State *L) {
    return read_bounded(L, luaL_optinteger(L, 2, MAX_LINE), step_read_line);
}

static int connection_read_some(lua_State *L) {
    return read_bounded(L, 0, step_read_some);
}

static int connection_write(lua_State *L) {
    struct connection *connection = check_connection(L, false, true);
    connection->output = binding_check_bytes(L, 2);
    return run(L, connection, &connection->writing, step_write);
}

static int connection_close(lua_State *L) {
    release(check_connection(L, false, false));
    return 0;
}

static int collect(lua_State *L) {
    struct connection *connection = lua_touserdata(L, 1);
    end_call(&connection->reading);
    end_call(&connection->writing);
    release(connection);
    return 0;
}

/* TLS */

static struct error *step_handshake(lua_State *L, struct connection *connection, int *blocked) {
    TRY(transport_handshake(&connection->transport, blocked));
    if (!*blocked)
        lua_pushboolean(L, true);
    return NULL;
}

static const char *text_option(lua_State *L, const char *name) {
    return lua_getfield(L, 2, name) == LUA_TNIL ? NULL : binding_check_text(L, -1);
}

/* start_tls(connection, options), with options that options.lua has checked. */
static int start_tls(lua_State *L) {
    struct connection *connection = check_connection(L, true, true);
    task_may_wait(L);
    const char *host = connection->address.host;
    size_t brackets = host[0] == '[';
    host = lua_pushlstring(L, host + brackets, strlen(host) - 2 * brackets);
    struct tls_options options = {0};
    options.verify = lua_getfield(L, 2, "verify") == LUA_TNIL || lua_toboolean(L, -1);
    options.ca = text_option(L, "ca");
    options.certificate = text_option(L, "certificate");
    options.key = text_option(L, "key");
    options.server_name = text_option(L, "server_name");
    if (!options.server_name)
        options.server_name = host;
    struct error *error = NULL;
    if (connection->transport.tls)
        error = error_new(ERROR_INVALID, "it uses TLS already");
    else if (connection->poll && unread(connection).size)
        /* Bytes that came in the clear would later pass for the verified server's. */
        error = error_new(ERROR_UNAVAILABLE, "unread bytes came before the TLS handshake");
    else if (connection->poll)
        error = transport_begin_tls(&connection->transport, &options);
    if (error)
        return fail(L, connection, error);
    return run(L, connection, &connection->reading, step_handshake);
}

/* Connecting */

static void on_dialed(void *data, int fd, struct error *error) {
    struct connection *connection = data;
    connection->dial = NULL;
    connection->dial_error = error;
    task_wake(connection->reading.task);
    if (error)
        return;
    connection->transport.fd = fd;
    connection->poll = memory_alloc(sizeof *connection->poll);
    connection->poll->data = connection;
    if (uv_poll_init_socket(loop_get(), connection->poll, fd) != 0) {
        free(connection->poll);
        connection->poll = NULL;
        transport_close(&connection->transport);
        connection->dial_error = error_new(ERROR_UNAVAILABLE, "cannot watch the socket");
    }
}

static int push_dialed(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct connection *connection = (struct connection *)context;
    struct error *error = connection->dial_error;
    connection->dial_error = NULL;
    return error ? fail(L, connection, error) : 1;
}

/* dial(host, port, timeout) */
static int dial(lua_State *L) {
    const char *host = binding_check_text(L, 1);
    lua_Integer port = luaL_checkinteger(L, 2);
    int64_t us = DEFAULT_TIMEOUT_MS * INT64_C(1000);
    if (!lua_isnoneornil(L, 3) && (!binding_to_duration(L, 3, &us) || us <= 0))
        return errors_fail(L, error_new(ERROR_INVALID, "`timeout` must be a duration such as "
                                                       "\"5s\", or a number of seconds"));
    struct connection *connection = binding_push_object(L, CONNECTION_CLASS, sizeof *connection, 0);
    struct http_origin *address = &connection->address;
    connection->timeout_ms = (uint64_t)(us + 999) / 1000;
    connection->reading.task = task_may_wait(L);
    struct error *error = dial_parse(host, port, address);
    if (!error) {
        const char *resource = lua_pushfstring(L, "tcp://%s:%d", address->host, address->port);
        error = script_check_permission(L, "socket.connect", resource);
        lua_pop(L, 1);
    }
    if (!error)
        error =
            dial_start(address, connection->timeout_ms, on_dialed, connection, &connection->dial);
    return error ? errors_fail(L, error) : task_wait(L, release, connection, push_dialed);
}

static int open_socket(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"read", connection_read},           {"read_line", connection_read_line},
        {"read_some", connection_read_some}, {"write", connection_write},
        {"close", connection_close},         {NULL, NULL}};
    static const luaL_Reg metamethods[] = {
        {"__gc", collect}, {"__close", connection_close}, {NULL, NULL}};
    static const luaL_Reg primitives[] = {{"dial", dial}, {"start_tls", start_tls}, {NULL, NULL}};
    binding_define(L, CONNECTION_CLASS, methods, metamethods);
    script_load(L, "modules/socket/options.lua");
    luaL_newlib(L, primitives);
    luaL_getmetatable(L, CONNECTION_CLASS);
    lua_getfield(L, -1, "__index");
    lua_remove(L, -2);
    lua_call(L, 2, 1);
    return 1;
}

const struct module socket_module = {
    .name = "socket",
    .open = open_socket,
    .shutdown = transports_shutdown,
};
