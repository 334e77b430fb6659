#include "runtime/http/server.h"

#include <microhttpd.h>

#include "runtime/base/file.h"
#include "runtime/entry/check.h"
#include "runtime/http/budget.h"
#include "runtime/http/server_socket.h"
#include "runtime/log/log.h"
#include "runtime/loop/loop.h"
#include "runtime/loop/timer.h"

enum {
    HEAD_LIMIT = 32 << 10, /* the request line and headers, with the library's own bookkeeping */
    /* Connections accepted past the limit, each of which displaces one that has no request. */
    SPARE_CONNECTIONS = 32,
    PEM_LIMIT = 1 << 20,
};

struct server {
    struct entry *entry;
    struct listen_address address;
    const cJSON *limits;
    unsigned max_connections, connections;
    struct buffer cert, key;
    struct MHD_Daemon *daemon;
    uv_poll_t poll;
    struct timer *timer;
    struct post run;
    struct list unserved; /* connections that have yet to send a whole request, oldest first */
    struct budget budget;
    size_t body_bytes; /* of all requests */
    bool is_stopping;
};

/* Notices a client that leaves: the library does not look at a suspended connection. */
struct watch {
    uv_poll_t poll;
    void (*left)(void *data);
    void *data;
};

struct connection {
    struct server *server;
    struct MHD_Connection *handle;
    struct timer *deadline;
    struct list link;
    struct share share;

    /* The current request. */
    struct http_request request;
    struct buffer body;
    struct error *refusal;
    bool head_seen, suspended;
    struct watch *watch;
    int status; /* 0 until it is answered */
    struct MHD_Response *response;
};

static const struct http_handler *handler;

void http_server_set_handler(const struct http_handler *chosen) {
    handler = chosen;
}

static struct connection *connection_of(const struct http_request *request) {
    return CONTAINER_OF(request, struct connection, request);
}

static struct connection *connection_find(struct MHD_Connection *handle) {
    return MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

const char *http_request_header(const struct http_request *request, const char *name) {
    return MHD_lookup_connection_value(connection_of(request)->handle, MHD_HEADER_KIND, name);
}

struct parameter_visit {
    void (*each)(void *data, const char *name, const char *value);
    void *data;
};

static enum MHD_Result visit_parameter(void *data, enum MHD_ValueKind kind, const char *name,
                                       const char *value) {
    (void)kind;
    struct parameter_visit *visit = data;
    if (*name)
        visit->each(visit->data, name, value ? value : "");
    return MHD_YES;
}

void http_request_each_parameter(const struct http_request *request,
                                 void (*each)(void *data, const char *name, const char *value),
                                 void *data) {
    MHD_get_connection_values(connection_of(request)->handle, MHD_GET_ARGUMENT_KIND,
                              visit_parameter, &(struct parameter_visit){each, data});
}

static int socket_of(const struct connection *connection) {
    return MHD_get_connection_info(connection->handle, MHD_CONNECTION_INFO_CONNECTION_FD)
        ->connect_fd;
}

static void on_client_left(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct watch *watch = CONTAINER_OF(poll, struct watch, poll);
    uv_poll_stop(poll);
    watch->left(watch->data);
}

static void on_watch_closed(uv_handle_t *poll) {
    free(CONTAINER_OF(poll, struct watch, poll));
}

void http_request_watch(struct http_request *request, void (*left)(void *data), void *data) {
    struct connection *connection = connection_of(request);
    if (connection->watch)
        return;
    struct watch *watch = memory_alloc(sizeof *watch);
    *watch = (struct watch){.left = left, .data = data};
    if (uv_poll_init_socket(loop_get(), &watch->poll, socket_of(connection)) != 0) {
        free(watch);
        return;
    }
    uv_poll_start(&watch->poll, UV_DISCONNECT, on_client_left);
    connection->watch = watch;
}

void http_request_unwatch(struct http_request *request) {
    struct connection *connection = connection_of(request);
    if (connection->watch)
        uv_close((uv_handle_t *)&connection->watch->poll, on_watch_closed);
    connection->watch = NULL;
}

bool http_request_take_turn(struct http_request *request, void (*resume)(void *data), void *data) {
    struct connection *connection = connection_of(request);
    return budget_take_turn(&connection->server->budget, &connection->share, resume, data);
}

void http_request_end_turn(struct http_request *request) {
    struct connection *connection = connection_of(request);
    budget_end_turn(&connection->server->budget, &connection->share);
}

bool http_request_holds_up_others(const struct http_request *request) {
    return !list_empty(&connection_of(request)->server->budget.waiters);
}

size_t http_request_room(const struct http_request *request) {
    return budget_room(&connection_of(request)->server->budget);
}

void http_respond(struct http_request *request, int status, const struct http_field *headers,
                  struct buffer *body) {
    struct connection *connection = connection_of(request);
    http_request_unwatch(request);
    http_request_end_turn(request);
    budget_hold(&connection->server->budget, &connection->share, body->size);
    connection->status = status;
    connection->response = MHD_create_response_from_buffer(
        body->size, memory_resize(body->data, body->size + 1, 1), MHD_RESPMEM_MUST_FREE);
    *body = (struct buffer){0};
    for (; connection->response && headers->name; headers++)
        MHD_add_response_header(connection->response, headers->name, headers->value);
    if (connection->suspended) {
        connection->suspended = false;
        MHD_resume_connection(connection->handle);
        loop_post(&connection->server->run);
    }
}

/* The library sees the end of the stream, and closes the connection itself. */
static void hang_up(void *data) {
    struct connection *connection = data;
    list_remove(&connection->link);
    shutdown(socket_of(connection), SHUT_RDWR);
}

/* A reset also frees what the kernel holds of the answer. */
static void drop_answer(struct share *share) {
    struct connection *connection = CONTAINER_OF(share, struct connection, share);
    struct linger reset = {.l_onoff = 1};
    setsockopt(socket_of(connection), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    hang_up(connection);
}

/* Unlike the library's own timeout, this deadline is not put off by a trickle of bytes. */
static void await_request(struct connection *connection, const char *limit) {
    struct server *server = connection->server;
    list_remove(&connection->link);
    list_append(&server->unserved, &connection->link);
    timer_start(connection->deadline, (uint64_t)config_integer(server->limits, limit));
}

static void forget_body(struct connection *connection) {
    connection->server->body_bytes -= connection->body.size;
    buffer_free(&connection->body);
}

static void forget_request(struct connection *connection) {
    budget_release(&connection->server->budget, &connection->share);
    forget_body(connection);
    error_free(connection->refusal);
    if (connection->response)
        MHD_destroy_response(connection->response);
    connection->refusal = NULL;
    connection->response = NULL;
    connection->status = 0;
    connection->head_seen = false;
}

static void on_connection(void *data, struct MHD_Connection *handle, void **context,
                          enum MHD_ConnectionNotificationCode code) {
    struct server *server = data;
    struct connection *connection = *context;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        server->connections--;
        forget_request(connection);
        list_remove(&connection->link);
        timer_destroy(connection->deadline);
        free(connection);
        return;
    }
    *context = connection = memory_alloc(sizeof *connection);
    connection->server = server;
    connection->handle = handle;
    connection->deadline = timer_create_for(hang_up, connection);
    await_request(connection, "request_timeout");
    if (++server->connections <= server->max_connections)
        return;
    struct connection *oldest = CONTAINER_OF(server->unserved.next, struct connection, link);
    if (oldest != connection || !budget_drop_slow(&server->budget))
        hang_up(oldest);
}

static void *on_request_line(void *data, const char *target, struct MHD_Connection *handle) {
    (void)data;
    struct connection *connection = connection_find(handle);
    await_request(connection, "request_timeout");
    if (target && strstr(target, "%00") && !connection->refusal)
        connection->refusal = error_new(ERROR_INVALID, "the URL holds a NUL character");
    return connection;
}

static void on_request_end(void *data, struct MHD_Connection *handle, void **context,
                           enum MHD_RequestTerminationCode code) {
    (void)data, (void)context, (void)code;
    struct connection *connection = connection_find(handle);
    forget_request(connection);
    await_request(connection, "idle_timeout");
}

static void limit_body(struct connection *connection, uint64_t size) {
    int64_t limit = config_integer(connection->server->limits, "body");
    if (size > (uint64_t)limit && !connection->refusal)
        connection->refusal = error_with_code(
            error_new(ERROR_INVALID, "the body is larger than %lld bytes", (long long)limit),
            "PAYLOAD_TOO_LARGE");
}

/* When all bodies together pass the limit, those that have been arriving longest are given up. */
static void add_to_body(struct connection *connection, const char *piece, size_t size) {
    struct server *server = connection->server;
    buffer_put(&connection->body, piece, size);
    server->body_bytes += size;
    LIST_EACH (link, &server->unserved) {
        struct connection *oldest = CONTAINER_OF(link, struct connection, link);
        if (server->body_bytes <= server->budget.limit)
            break;
        if (oldest->body.size && !oldest->refusal)
            oldest->refusal = error_with_code(
                error_new(ERROR_UNAVAILABLE, "too many request bodies are arriving at once"),
                "UNAVAILABLE");
        forget_body(oldest);
    }
}

static void dispatch(struct connection *connection, const char *method, const char *path) {
    struct server *server = connection->server;
    list_remove(&connection->link);
    timer_stop(connection->deadline);
    /* The library cannot stop while a request is kept for later. */
    if (server->is_stopping && !connection->refusal)
        connection->refusal = error_with_code(
            error_new(ERROR_UNAVAILABLE, "the server is stopping or restarting"), "UNAVAILABLE");
    connection->request = (struct http_request){
        .server = server->entry,
        .loopback = listen_address_is_loopback(&server->address),
        .method = method,
        .path = path,
        .body = buffer_slice(&connection->body),
        .refusal = connection->refusal,
    };
    handler->handle(&connection->request);
}

/* Called for the headers, for each piece of the body, at its end, and after a resume. */
static enum MHD_Result on_request(void *data, struct MHD_Connection *handle, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **context) {
    (void)data, (void)version;
    struct connection *connection = *context;
    if (!connection->head_seen) {
        connection->head_seen = true;
        const char *length = http_request_header(&connection->request, "Content-Length");
        limit_body(connection, length ? strtoull(length, NULL, 10) : 0);
        if (!connection->refusal)
            return MHD_YES;
    } else if (*upload_size) {
        limit_body(connection, connection->body.size + *upload_size);
        if (!connection->refusal)
            add_to_body(connection, upload, *upload_size);
        *upload_size = 0;
        return MHD_YES;
    }
    if (!connection->status)
        dispatch(connection, method, path);
    if (connection->status)
        return MHD_queue_response(handle, (unsigned)connection->status, connection->response);
    connection->suspended = true;
    MHD_suspend_connection(handle);
    return MHD_YES;
}

static void run_daemon(void *data) {
    struct server *server = data;
    MHD_UNSIGNED_LONG_LONG wait_ms;
    MHD_run(server->daemon);
    if (MHD_get_timeout(server->daemon, &wait_ms) == MHD_NO)
        timer_stop(server->timer);
    else if (wait_ms)
        timer_start(server->timer, wait_ms);
    else
        loop_post(&server->run);
}

static void on_ready(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    run_daemon(CONTAINER_OF(poll, struct server, poll));
}

static void on_run(struct post *post) {
    run_daemon(CONTAINER_OF(post, struct server, run));
}

static struct error *read_tls(struct server *server) {
    const cJSON *tls = config_get(server->entry->config, "tls");
    if (!tls)
        return NULL;
    buffer_clear(&server->cert);
    buffer_clear(&server->key);
    TRY(file_read(config_text(tls, "cert"), PEM_LIMIT, &server->cert));
    return file_read(config_text(tls, "key"), PEM_LIMIT, &server->key);
}

static struct error *start_daemon(struct server *server) {
    const char *listen = config_text(server->entry->config, "listen");
    bool secure = config_get(server->entry->config, "tls");
    int fd;
    TRY(read_tls(server));
    TRY(error_wrap(listen_address_open(&server->address, &fd), "cannot listen on %s", listen));
    server->max_connections =
        listen_connections_that_fit((unsigned)config_integer(server->limits, "connections"));
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, server->max_connections + SPARE_CONNECTIONS, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, HEAD_LIMIT, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT,
         (config_integer(server->limits, "idle_timeout") + 999) / 1000, NULL},
        {secure ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
         (void *)buffer_text(&server->cert)},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)buffer_text(&server->key)},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL},
    };
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (secure ? MHD_USE_TLS : 0), 0, NULL, NULL,
        on_request, server, MHD_OPTION_ARRAY, options, MHD_OPTION_NOTIFY_CONNECTION, on_connection,
        server, MHD_OPTION_URI_LOG_CALLBACK, on_request_line, server, MHD_OPTION_NOTIFY_COMPLETED,
        on_request_end, server, MHD_OPTION_END);
    /* The library closes the socket also when it fails. */
    if (!server->daemon)
        return error_new(ERROR_INVALID, "cannot serve on %s%s", listen,
                         secure ? ": tls.cert and tls.key must be a matching pair of PEM files, "
                                  "with no passphrase"
                                : "");
    log_info(server->entry->id, "listening on %s://%s", secure ? "https" : "http", listen);
    return NULL;
}

static struct error *server_create(struct entry *entry) {
    struct listen_address address;
    TRY(listen_address_parse(config_text(entry->config, "listen"), &address));
    struct server *server = entry->instance = memory_alloc(sizeof *server);
    server->entry = entry;
    server->address = address;
    server->limits = config_get(entry->config, "limits");
    server->run.run = on_run;
    server->budget.limit = (size_t)config_integer(server->limits, "memory");
    server->budget.request_timeout_ms = config_integer(server->limits, "request_timeout");
    server->budget.drop = drop_answer;
    return NULL;
}

static void server_start(struct entry *entry) {
    struct server *server = entry->instance;
    struct error *error = start_daemon(server);
    if (error) {
        entry_failed(entry, error);
        return;
    }
    server->timer = timer_create_for(run_daemon, server);
    budget_start(&server->budget);
    uv_poll_init(loop_get(), &server->poll,
                 MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_poll_start(&server->poll, UV_READABLE, on_ready);
    handler->started(entry);
    entry_running(entry);
}

static void on_closed(uv_handle_t *poll) {
    entry_stopped(CONTAINER_OF(poll, struct server, poll)->entry);
}

static void server_stop(struct entry *entry) {
    struct server *server = entry->instance;
    if (!server->daemon) {
        entry_stopped(entry);
        return;
    }
    server->is_stopping = true;
    handler->stopping(entry);
    /* One run takes up the answers that were just given, and the next sends them. */
    MHD_run(server->daemon);
    MHD_run(server->daemon);
    uv_close((uv_handle_t *)&server->poll, on_closed);
    MHD_stop_daemon(server->daemon);
    server->daemon = NULL;
    budget_stop(&server->budget);
    loop_unpost(&server->run);
    timer_destroy(server->timer);
}

static void server_destroy(struct entry *entry) {
    struct server *server = entry->instance;
    buffer_free(&server->cert);
    buffer_free(&server->key);
    free(server);
}

static void server_status(struct entry *entry, struct json_writer *json) {
    const struct server *server = entry->instance;
    json_text_field(json, "listen", config_text(entry->config, "listen"));
    json_integer_field(json, "connections", server->connections);
    json_integer_field(json, "unread_bytes", (int64_t)server->budget.used);
}

static void server_check(struct entry *entry, struct check *check) {
    struct server *server = entry->instance;
    check_problem(check, read_tls(server));
    if (!config_get(entry->config, "tls") && !listen_address_is_loopback(&server->address))
        check_warning(check, "API keys will cross the network unencrypted: set tls, or serve "
                             "through a proxy that does");
}

const struct kind http_server_kind = {
    .name = "http.server",
    .schema = "runtime/http/server_schema.lua",
    .tier = TIER_SERVICE,
    .create = server_create,
    .start = server_start,
    .stop = server_stop,
    .destroy = server_destroy,
    .status = server_status,
    .check = server_check,
};
