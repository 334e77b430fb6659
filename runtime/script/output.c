#include "runtime/script/output.h"

#include <errno.h>
#include <lauxlib.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/loop/worker.h"
#include "runtime/script/task.h"

enum { FILE_PIECE = 64 << 10, WRITE_WAIT_MS = 250 };

struct waiter {
    struct list link;
    struct task *task;
};

static struct buffer lines;
static size_t sent; /* of `lines` */
static int failure;
static bool has_room; /* stdout takes a piece at once, and so whatever is left in `lines` */
static struct list waiters;
static struct job watch;
static bool watching;

/* The most that a writable stdout is sure to take without blocking. */
static size_t piece_size(void) {
    static size_t size;
    struct stat file;
    if (!size)
        size = fstat(STDOUT_FILENO, &file) == 0 && S_ISREG(file.st_mode) ? FILE_PIECE : PIPE_BUF;
    return size;
}

static bool is_writable(int timeout_ms) {
    return poll(&(struct pollfd){.fd = STDOUT_FILENO, .events = POLLOUT}, 1, timeout_ms) > 0;
}

static void send_lines(size_t size) {
    (void)fflush(stdout);
    if (!failure && !file_write_all(STDOUT_FILENO, (struct slice){lines.data + sent, size}))
        failure = errno;
    has_room = false;
    sent += size;
    if (sent == lines.size) {
        buffer_clear(&lines);
        sent = 0;
    }
}

/* Sends what stdout takes at once. True if the rest can be flushed without blocking. */
static bool make_room(void) {
    while (lines.size && (has_room || (has_room = is_writable(0)))) {
        if (lines.size - sent <= piece_size())
            return true;
        const char *end = memrchr(lines.data + sent, '\n', piece_size());
        send_lines(end ? (size_t)(end + 1 - (lines.data + sent)) : piece_size());
    }
    return !lines.size;
}

void output_flush(void) {
    if (lines.size && make_room() && lines.size)
        send_lines(lines.size - sent);
}

static void await_reader(struct job *job) {
    (void)job;
    is_writable(WRITE_WAIT_MS);
}

static void watch_stdout(void);

/* The lines of a task that was ended are still sent, for as long as the reader takes some. */
static void on_watched(struct job *job) {
    (void)job;
    watching = false;
    if (list_empty(&waiters) && lines.size && is_writable(0)) {
        output_flush();
        watch_stdout();
    }
    for (struct list *link; (link = list_pop(&waiters));)
        task_wake(CONTAINER_OF(link, struct waiter, link)->task);
}

static void watch_stdout(void) {
    if (watching)
        return;
    watching = true;
    watch = (struct job){.work = await_reader, .done = on_watched};
    struct worker *worker = worker_create("stdout");
    worker_submit(worker, &watch);
    worker_destroy(worker);
}

static void stop_waiting(void *waiter) {
    list_remove(&((struct waiter *)waiter)->link);
}

static int finish_printing(lua_State *L, int status, lua_KContext context) {
    (void)status;
    (void)context;
    if (make_room())
        return 0;
    if (!task_can_wait(L)) {
        send_lines(lines.size - sent);
        return 0;
    }
    lua_settop(L, 0);
    struct waiter *waiter = lua_newuserdatauv(L, sizeof *waiter, 0);
    *waiter = (struct waiter){.task = task_may_wait(L)};
    list_append(&waiters, &waiter->link);
    watch_stdout();
    return task_wait(L, stop_waiting, waiter, finish_printing);
}

struct error *output_settle(void) {
    static bool shutting_down;
    output_flush();
    if (!failure)
        return NULL;
    errno = failure;
    struct error *error = error_from_errno("cannot write to stdout");
    if (file_reader_left(failure)) {
        if (!shutting_down)
            (void)raise(SIGTERM);
        shutting_down = true;
        error_with_code(error, OUTPUT_CLOSED);
    }
    failure = 0;
    return error;
}

int output_print(lua_State *L) {
    int count = lua_gettop(L);
    /* Whatever can raise comes first, so that no half line is left behind. */
    for (int i = 1; i <= count; i++) {
        if (lua_type(L, i) != LUA_TSTRING) {
            luaL_tolstring(L, i, NULL);
            lua_replace(L, i);
        }
    }
    for (int i = 1; i <= count; i++) {
        size_t size;
        const char *text = lua_tolstring(L, i, &size);
        if (i > 1)
            buffer_put_byte(&lines, '\t');
        buffer_put(&lines, text, size);
    }
    buffer_put_byte(&lines, '\n');
    return finish_printing(L, LUA_OK, 0);
}
