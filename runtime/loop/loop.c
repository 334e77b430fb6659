#include "runtime/loop/loop.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/log/log.h"

static uv_loop_t loop;
/* Not a uv_async_t: the loop would spin for as long as the thread that woke it is preempted. */
static int wakeup_fd;
static uv_poll_t wakeup;
static pthread_mutex_t posts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list posts;
static struct list due; /* those of this turn that have yet to run */
static size_t holds;

/* Runs the posts that wait now. Those that they make wait for the next turn, so I/O has its own. */
static void run_posts(void) {
    pthread_mutex_lock(&posts_lock);
    list_move(&due, &posts);
    for (struct list *link; (link = list_pop(&due));) {
        pthread_mutex_unlock(&posts_lock);
        struct post *post = CONTAINER_OF(link, struct post, link);
        post->run(post);
        pthread_mutex_lock(&posts_lock);
    }
    pthread_mutex_unlock(&posts_lock);
}

static void on_wakeup(uv_poll_t *handle, int status, int events) {
    (void)handle, (void)status, (void)events;
    eventfd_t rings;
    eventfd_read(wakeup_fd, &rings);
    run_posts();
}

void loop_init(void) {
    wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wakeup_fd < 0 || uv_loop_init(&loop) != 0 || uv_poll_init(&loop, &wakeup, wakeup_fd) != 0 ||
        uv_poll_start(&wakeup, UV_READABLE, on_wakeup) != 0) {
        log_error(NULL, "cannot create the event loop");
        exit(1);
    }
    uv_unref((uv_handle_t *)&wakeup);
}

uv_loop_t *loop_get(void) {
    return &loop;
}

static void report_leak(uv_handle_t *handle, void *data) {
    (void)data;
    log_error(NULL, "leaked a %s handle", uv_handle_type_name(uv_handle_get_type(handle)));
}

bool loop_run(void) {
    do {
        run_posts();
        uv_run(&loop, UV_RUN_DEFAULT);
    } while (!list_empty(&posts));
    uv_close((uv_handle_t *)&wakeup, NULL);
    close(wakeup_fd);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_walk(&loop, report_leak, NULL);
    return uv_loop_close(&loop) == 0;
}

void loop_post(struct post *post) {
    pthread_mutex_lock(&posts_lock);
    bool is_first = list_empty(&posts);
    if (list_empty(&post->link))
        list_append(&posts, &post->link);
    pthread_mutex_unlock(&posts_lock);
    if (is_first)
        eventfd_write(wakeup_fd, 1);
}

void loop_unpost(struct post *post) {
    pthread_mutex_lock(&posts_lock);
    list_remove(&post->link);
    pthread_mutex_unlock(&posts_lock);
}

bool loop_has_posts(void) {
    pthread_mutex_lock(&posts_lock);
    bool has_posts = !list_empty(&posts) || !list_empty(&due);
    pthread_mutex_unlock(&posts_lock);
    return has_posts;
}

void loop_hold(void) {
    if (holds++ == 0)
        uv_ref((uv_handle_t *)&wakeup);
}

void loop_release(void) {
    if (--holds == 0)
        uv_unref((uv_handle_t *)&wakeup);
}
