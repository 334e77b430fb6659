/* The client is blocking code. Beside a host of this process, it runs on a worker. */
#include "runtime/commands/client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/control/frame.h"
#include "runtime/control/server.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"
#include "runtime/loop/worker.h"
#include "runtime/manifest/manifest.h"

enum { READ_BYTES = 256 << 10, STALL_SECONDS = 1, SILENCE_MS = 5000, PING_MS = 25000 };

struct exchange {
    int fd;
    const char *manifest; /* NULL for a host of this process */
    const char *name;
    const cJSON *params;
    struct buffer *captured;
    bool stdout_closed;
    bool ended;
    struct error *error;
    struct job job;
};

/* A failure to send shows as an answer that never ends. */
static void send_request(const struct exchange *exchange) {
    struct buffer request = {0};
    struct json_writer json = {.out = &request};
    json_open(&json, '{');
    json_text_field(&json, "name", exchange->name);
    JSON_KEY(&json, "params");
    if (exchange->params)
        json_tree(&json, exchange->params);
    else
        json_raw(&json, slice_of("{}"));
    json_close(&json, '}');
    struct buffer frame = {0};
    frame_put(&frame, FRAME_REQUEST, buffer_slice(&request));
    file_write_all(exchange->fd, buffer_slice(&frame));
    buffer_free(&frame);
    buffer_free(&request);
}

static void lose_stdout(struct exchange *exchange) {
    exchange->stdout_closed = true;
    shutdown(exchange->fd, SHUT_WR);
}

static void print_output(struct exchange *exchange, struct slice bytes) {
    if (exchange->captured) {
        buffer_put(exchange->captured, bytes.data, bytes.size);
    } else if (!exchange->stdout_closed && !file_write_all(STDOUT_FILENO, bytes)) {
        if (!file_reader_left(errno))
            exchange->error = error_from_errno("cannot write the output");
        lose_stdout(exchange);
    }
}

static void print_note(struct slice note) {
    struct buffer line = {0};
    log_put_printable(&line, note);
    buffer_put_byte(&line, '\n');
    if (log_is_json())
        log_record(LOG_INFO, NULL, note, (struct slice){0});
    else
        file_write_all(STDERR_FILENO, buffer_slice(&line));
    buffer_free(&line);
}

static void take_end(struct exchange *exchange, struct error *error) {
    exchange->ended = true;
    if (exchange->error || (error && error->kind == ERROR_CANCELED && exchange->stdout_closed))
        error_free(error);
    else
        exchange->error = error;
}

static void take_frames(struct exchange *exchange, struct buffer *received) {
    struct slice rest = buffer_slice(received);
    struct slice payload;
    for (enum frame_type type; !exchange->ended && frame_take(&rest, &type, &payload);) {
        if (type == FRAME_OUTPUT)
            print_output(exchange, payload);
        else if (type == FRAME_NOTE)
            print_note(payload);
        else
            take_end(exchange, frame_read_end(payload));
    }
    if (received->data && rest.data != received->data)
        memmove(received->data, rest.data, rest.size);
    received->size = rest.size;
}

static struct error *control_connect(const char *manifest, int *fd) {
    char *state_dir;
    TRY(manifest_state_dir(manifest, &state_dir));
    struct error *error = NULL;
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd < 0 || frame_attach_socket(*fd, SOCKET_CONNECT, state_dir) < 0) {
        if (errno == ENOENT || errno == ECONNREFUSED)
            error = error_with_code(
                error_new(ERROR_UNAVAILABLE,
                          "no host is running on %s; start one with `moontail run`", state_dir),
                "NO_HOST");
        else
            error = error_from_errno("cannot reach the host of %s, which answers only its own user",
                                     state_dir);
        if (*fd >= 0)
            close(*fd);
    }
    free(state_dir);
    return error;
}

/* A command can be silent for hours while it works, so silence alone does not show that the host is
 * frozen. This sends a second request, with a name that no handler has, which a live host refuses
 * at once. */
static bool host_is_frozen(const char *manifest) {
    struct exchange ping = {.name = "ping"};
    struct error *error = control_connect(manifest, &ping.fd);
    if (error) {
        error_free(error);
        return false;
    }
    send_request(&ping);
    bool is_frozen = poll(&(struct pollfd){.fd = ping.fd, .events = POLLIN}, 1, PING_MS) == 0;
    close(ping.fd);
    return is_frozen;
}

/* False once the host has hung up, or is frozen. Also notices a pipe whose reader leaves in a
 * silence. */
static bool receive(struct exchange *exchange, struct buffer *received) {
    bool watches_stdout = !exchange->captured && !exchange->stdout_closed;
    struct pollfd watched[] = {{.fd = exchange->fd, .events = POLLIN},
                               {.fd = watches_stdout ? STDOUT_FILENO : -1}};
    int ready = poll(watched, COUNT_OF(watched), exchange->manifest ? SILENCE_MS : -1);
    if (ready < 0)
        return errno == EINTR;
    if (!ready && !exchange->error && host_is_frozen(exchange->manifest)) {
        exchange->error = error_new(ERROR_TIMEOUT,
                                    "the host has not answered for %d seconds; its process may be "
                                    "suspended, and may still carry out this command",
                                    (SILENCE_MS + PING_MS) / 1000);
        return false;
    }
    if (watched[1].revents)
        lose_stdout(exchange);
    if (!watched[0].revents)
        return true;
    ssize_t size = read(exchange->fd, buffer_reserve(received, READ_BYTES), READ_BYTES);
    if (size > 0)
        received->size += (size_t)size;
    return size > 0;
}

static _Atomic pid_t exchanging_thread;

/* After a request to stop, output that its reader does not take is dropped. The signal has the
 * blocked write start again, on the new file. */
static void on_alarm(int number) {
    int saved_errno = errno;
    if (gettid() != exchanging_thread)
        tgkill(getpid(), exchanging_thread, number);
    else if (poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, 0) == 0)
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
    else
        alarm(STALL_SECONDS);
    errno = saved_errno;
}

static void limit_stall(void *data) {
    (void)data;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    alarm(STALL_SECONDS);
}

static void run_exchange(struct exchange *exchange) {
    exchanging_thread = gettid();
    struct buffer received = {0};
    send_request(exchange);
    while (!exchange->ended && receive(exchange, &received))
        take_frames(exchange, &received);
    buffer_free(&received);
}

bool control_host_runs(const char *manifest) {
    int fd;
    struct error *error = control_connect(manifest, &fd);
    bool runs = !error;
    if (runs)
        close(fd);
    error_free(error);
    return runs;
}

static volatile sig_atomic_t asking_fd;

static void on_interrupt(int number) {
    (void)number;
    int saved_errno = errno;
    shutdown(asking_fd, SHUT_WR);
    limit_stall(NULL);
    errno = saved_errno;
}

static void handle_interrupts(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

struct error *control_ask(const char *manifest, const char *name, const cJSON *params,
                          struct buffer *captured) {
    struct exchange exchange = {
        .manifest = manifest, .name = name, .params = params, .captured = captured};
    TRY(control_connect(manifest, &exchange.fd));
    asking_fd = exchange.fd;
    handle_interrupts(on_interrupt);
    run_exchange(&exchange);
    handle_interrupts(SIG_DFL);
    close(exchange.fd);
    if (!exchange.ended && !exchange.error)
        return error_new(ERROR_UNAVAILABLE, "the host went away before it had answered");
    return exchange.error;
}

static void exchange_on_worker(struct job *job) {
    run_exchange(CONTAINER_OF(job, struct exchange, job));
}

static void on_exchanged(struct job *job) {
    struct exchange *exchange = CONTAINER_OF(job, struct exchange, job);
    close(exchange->fd);
    host_stop(exchange->error);
}

static void begin_own_exchange(void *data) {
    struct exchange *exchange = data;
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0) {
        host_stop(error_from_errno("cannot create a socket"));
        return;
    }
    control_serve(pair[0]);
    exchange->fd = pair[1];
    exchange->job = (struct job){.work = exchange_on_worker, .done = on_exchanged};
    struct worker *worker = worker_create("client");
    worker_submit(worker, &exchange->job);
    worker_destroy(worker);
}

struct error *control_host(const struct host_plan *plan, const char *name, const cJSON *params) {
    struct exchange exchange = {.fd = -1, .name = name, .params = params};
    struct host_plan own = *plan;
    own.ready = begin_own_exchange;
    own.stopping = limit_stall;
    own.data = &exchange;
    TRY(host_run(&own));
    if (exchange.fd < 0)
        return error_new(ERROR_CANCELED, "interrupted before anything was done");
    return NULL;
}

struct error *control_ask_or_host(const struct host_plan *plan, const char *name,
                                  const cJSON *params) {
    struct error *error = control_ask(plan->manifest, name, params, NULL);
    if (!error_has_code(error, "NO_HOST"))
        return error;
    error_free(error);
    return control_host(plan, name, params);
}
