#include "runtime/control/server.h"

#include <sys/stat.h>
#include <unistd.h>

#include "runtime/control/control.h"
#include "runtime/control/frame.h"
#include "runtime/entry/host.h"
#include "runtime/entry/module.h"
#include "runtime/json/parser.h"
#include "runtime/loop/loop.h"
#include "runtime/loop/timer.h"

enum {
    MAX_REQUEST_BYTES = 1 << 20,
    MAX_RECEIVED_BYTES = 16 << 20, /* of all connections together */
    REQUEST_MS = 10000,
    HIGH_WATER_BYTES = 256 << 10,
    CLOSE_TIMEOUT_MS = 1000,
};

/* It lives until its socket is closed and its handler, if one was called, has finished. */
struct connection {
    struct control_call call;
    struct list link;
    uv_pipe_t pipe;
    enum { OPEN, CLOSING, CLOSED } socket;
    enum { READING, WAITING, HANDLING, FINISHED } stage;
    bool is_own;       /* its client is this process */
    bool cut_short;    /* the host's stopping canceled it */
    bool wants_cancel; /* either side did */
    bool wants_drain;
    struct post settle;

    struct timer *deadline; /* for the request to arrive */
    struct buffer received;
    cJSON *request;
    struct buffer pending, sending;
    uv_write_t write;

    /* For control_run, which has no socket. */
    struct control_request local;
    struct buffer output;
    struct error *outcome;
};

static struct {
    uv_pipe_t listener;
    char *path; /* while listening */
    struct list connections;
    size_t received_bytes;
    bool ready, stopping;
    struct timer *close_timer;
} server;

static struct connection *connection_of(struct control_call *call) {
    return CONTAINER_OF(call, struct connection, call);
}

static void on_closed(uv_handle_t *handle) {
    struct connection *connection = handle->data;
    connection->socket = CLOSED;
    loop_post(&connection->settle);
}

static void hang_up(struct connection *connection) {
    connection->wants_cancel = true;
    if (connection->socket == OPEN) {
        connection->socket = CLOSING;
        uv_close((uv_handle_t *)&connection->pipe, on_closed);
    }
}

static void on_written(uv_write_t *write, int status) {
    struct connection *connection = CONTAINER_OF(write, struct connection, write);
    buffer_clear(&connection->sending);
    if (status < 0)
        hang_up(connection);
    loop_post(&connection->settle);
}

static void send_pending(struct connection *connection) {
    if (connection->socket != OPEN)
        buffer_clear(&connection->pending);
    if (connection->sending.size || !connection->pending.size)
        return;
    struct buffer emptied = connection->sending;
    connection->sending = connection->pending;
    connection->pending = emptied;
    uv_buf_t bytes = {connection->sending.data, connection->sending.size};
    if (uv_write(&connection->write, (uv_stream_t *)&connection->pipe, &bytes, 1, on_written) < 0)
        hang_up(connection);
}

bool control_write(struct control_call *call, struct slice bytes) {
    struct connection *connection = connection_of(call);
    if (connection->local.done) {
        buffer_put(&connection->output, bytes.data, bytes.size);
        return true;
    }
    frame_put(&connection->pending, FRAME_OUTPUT, bytes);
    send_pending(connection);
    bool has_room = connection->socket == OPEN && connection->pending.size < HIGH_WATER_BYTES;
    connection->wants_drain |= !has_room;
    return has_room;
}

void control_note(struct control_call *call, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *note = text_vformat(format, arguments);
    va_end(arguments);
    if (connection_of(call)->local.done)
        buffer_printf(&connection_of(call)->output, "%s\n", note);
    frame_put(&connection_of(call)->pending, FRAME_NOTE, slice_of(note));
    send_pending(connection_of(call));
    free(note);
}

static struct error *stopping_error(void) {
    return error_new(ERROR_UNAVAILABLE, "the host is stopping");
}

void control_finish(struct control_call *call, struct error *error) {
    struct connection *connection = connection_of(call);
    if (!error && connection->cut_short && !connection->is_own)
        error = stopping_error();
    frame_put_end(&connection->pending, error);
    connection->outcome = error;
    connection->stage = FINISHED;
    loop_post(&connection->settle);
}

static const struct control_handler *find_handler(const char *name) {
    for (const struct module *const *module = modules; name && *module; module++)
        for (const struct control_handler *each = (*module)->handlers; each && each->name; each++)
            if (strcmp(each->name, name) == 0)
                return each;
    return NULL;
}

static void dispatch(struct connection *connection) {
    struct control_call *call = &connection->call;
    const struct control_request *local = connection->local.done ? &connection->local : NULL;
    const struct control_handler *handler =
        find_handler(local ? local->name : json_get_text(connection->request, "name"));
    call->params = local ? local->params : json_get(connection->request, "params");
    call->actor = local ? local->actor : "command line";
    if (!handler) {
        control_finish(call, error_new(ERROR_NOT_FOUND, "the running host does not know this "
                                                        "request; it may be of another version"));
    } else if (connection->wants_cancel) {
        control_finish(call, error_new(ERROR_CANCELED, "interrupted before anything was done"));
    } else if (host_role() == HOST_STANDBY && strcmp(handler->name, "status") != 0 &&
               strcmp(handler->name, "reload") != 0) {
        control_finish(call, host_standby_error());
    } else if (server.ready || strcmp(handler->name, "status") == 0 ||
               (local && local->even_if_busy && !server.stopping)) {
        connection->stage = HANDLING;
        handler->handle(call);
    } else if (server.stopping) {
        control_finish(call, stopping_error());
    } else if (local) {
        control_finish(call, error_new(ERROR_UNAVAILABLE, "the host is starting or reloading"));
    }
}

static void cancel(struct connection *connection) {
    void (*canceled)(struct control_call *) = connection->call.canceled;
    connection->call.canceled = NULL;
    if (canceled)
        canceled(&connection->call);
}

static void forget_received(struct connection *connection) {
    server.received_bytes -= connection->received.size;
    buffer_free(&connection->received);
}

static void destroy(struct connection *connection) {
    if (connection->local.done)
        connection->local.done(connection->local.data, buffer_slice(&connection->output),
                               connection->outcome);
    else
        error_free(connection->outcome);
    buffer_free(&connection->output);
    timer_destroy(connection->deadline);
    list_remove(&connection->link);
    loop_unpost(&connection->settle);
    cJSON_Delete(connection->request);
    forget_received(connection);
    buffer_free(&connection->pending);
    buffer_free(&connection->sending);
    free(connection);
    if (list_empty(&server.connections)) {
        timer_destroy(server.close_timer);
        server.close_timer = NULL;
    }
}

/* Does whatever the connection's state now calls for. */
static void settle(struct post *post) {
    struct connection *connection = CONTAINER_OF(post, struct connection, settle);
    if (connection->stage == WAITING)
        dispatch(connection);
    if (connection->stage == HANDLING && connection->wants_cancel)
        cancel(connection);
    send_pending(connection);
    if (connection->stage == HANDLING && connection->wants_drain && connection->socket == OPEN &&
        !connection->pending.size) {
        connection->wants_drain = false;
        if (connection->call.drained)
            connection->call.drained(&connection->call);
    }
    if (connection->stage == FINISHED && !connection->sending.size && !connection->pending.size)
        hang_up(connection);
    if (connection->socket == CLOSED && connection->stage != HANDLING)
        destroy(connection);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *room) {
    struct connection *connection = handle->data;
    *room = (uv_buf_t){buffer_reserve(&connection->received, suggested), suggested};
}

static void read_request(struct connection *connection) {
    struct slice in = buffer_slice(&connection->received);
    struct slice payload;
    enum frame_type type;
    if (!frame_take(&in, &type, &payload))
        return;
    connection->stage = WAITING;
    timer_stop(connection->deadline);
    struct error *error = json_parse(payload, &connection->request);
    if (error)
        control_finish(&connection->call, error);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *room) {
    (void)room;
    struct connection *connection = stream->data;
    if (size < 0)
        connection->wants_cancel = true;
    size_t added = size > 0 ? (size_t)size : 0;
    connection->received.size += added;
    server.received_bytes += added;
    if (connection->stage == READING)
        read_request(connection);
    bool gives_up = size < 0 || server.received_bytes > MAX_RECEIVED_BYTES;
    if ((gives_up && connection->stage == READING) || connection->received.size > MAX_REQUEST_BYTES)
        hang_up(connection);
    if (connection->stage != READING || connection->socket != OPEN)
        forget_received(connection);
    loop_post(&connection->settle);
}

static void on_deadline(void *data) {
    hang_up(data);
}

static struct connection *add_connection(void) {
    struct connection *connection = memory_alloc(sizeof *connection);
    uv_pipe_init(loop_get(), &connection->pipe, false);
    connection->pipe.data = connection;
    connection->settle.run = settle;
    connection->deadline = timer_create_for(on_deadline, connection);
    list_append(&server.connections, &connection->link);
    return connection;
}

static void start_reading(struct connection *connection, int open_status) {
    if (open_status < 0 ||
        uv_read_start((uv_stream_t *)&connection->pipe, on_allocate, on_read) < 0)
        hang_up(connection);
}

static void on_connection(uv_stream_t *listener, int status) {
    if (status == 0) {
        struct connection *connection = add_connection();
        timer_start(connection->deadline, REQUEST_MS);
        start_reading(connection, uv_accept(listener, (uv_stream_t *)&connection->pipe));
    }
}

void control_serve(int fd) {
    struct connection *connection = add_connection();
    connection->is_own = true;
    start_reading(connection, uv_pipe_open(&connection->pipe, fd));
}

void control_run(const struct control_request *request) {
    struct connection *connection = memory_alloc(sizeof *connection);
    *connection = (struct connection){
        .socket = CLOSED, .stage = WAITING, .settle.run = settle, .local = *request};
    list_append(&server.connections, &connection->link);
    loop_post(&connection->settle);
}

struct error *control_listen(const char *state_dir) {
    char *path = text_format("%s/" CONTROL_SOCKET, state_dir);
    unlink(path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || frame_attach_socket(fd, SOCKET_BIND, state_dir) < 0 || chmod(path, 0600) < 0 ||
        listen(fd, SOMAXCONN) < 0) {
        struct error *error = error_from_errno("cannot listen on %s", path);
        if (fd >= 0)
            close(fd);
        free(path);
        return error;
    }
    server.path = path;
    uv_pipe_init(loop_get(), &server.listener, false);
    uv_pipe_open(&server.listener, fd);
    uv_listen((uv_stream_t *)&server.listener, SOMAXCONN, on_connection);
    return NULL;
}

void control_set_ready(bool ready) {
    server.ready = ready;
    LIST_EACH (link, &server.connections) {
        loop_post(&CONTAINER_OF(link, struct connection, link)->settle);
    }
}

void control_cancel_all(void) {
    server.stopping = true;
    LIST_EACH (link, &server.connections) {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->stage == HANDLING) {
            connection->cut_short = connection->call.canceled != NULL;
            connection->wants_cancel = true;
            cancel(connection);
        }
        loop_post(&connection->settle);
    }
}

static void on_close_timeout(void *data) {
    (void)data;
    timer_destroy(server.close_timer);
    server.close_timer = NULL;
    LIST_EACH (link, &server.connections) {
        hang_up(CONTAINER_OF(link, struct connection, link));
    }
}

void control_close(void) {
    if (server.path) {
        unlink(server.path);
        free(server.path);
        server.path = NULL;
        uv_close((uv_handle_t *)&server.listener, NULL);
    }
    LIST_EACH (link, &server.connections) {
        struct connection *connection = CONTAINER_OF(link, struct connection, link);
        if (connection->stage <= WAITING)
            control_finish(&connection->call, stopping_error());
    }
    if (!list_empty(&server.connections)) {
        server.close_timer = timer_create_for(on_close_timeout, NULL);
        timer_start(server.close_timer, CLOSE_TIMEOUT_MS);
    }
}
