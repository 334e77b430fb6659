#include "pipeline/sqlite/triggers/watch.h"

#include <libgen.h>
#include <stdalign.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "runtime/base/clock.h"

struct error *watch_open(struct watch *watch, const char *path) {
    watch->name = text_copy(strrchr(path, '/') + 1);
    watch->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    char *folder = text_copy(path);
    struct error *error = NULL;
    if (watch->fd < 0 ||
        inotify_add_watch(watch->fd, dirname(folder), IN_MODIFY | IN_DELETE | IN_MOVE) < 0)
        error = error_from_errno("cannot watch %s with inotify", path);
    free(folder);
    return error;
}

static bool concerns(const struct watch *watch, const struct inotify_event *event) {
    if (event->len == 0)
        return true; /* events were dropped */
    size_t size = strlen(watch->name);
    if (strncmp(event->name, watch->name, size) != 0)
        return false;
    const char *suffix = event->name + size;
    return !*suffix || strcmp(suffix, "-wal") == 0 || strcmp(suffix, "-journal") == 0;
}

static bool take_events(const struct watch *watch) {
    alignas(struct inotify_event) char events[16384];
    bool written = false;
    ssize_t size;
    do {
        size = read(watch->fd, events, sizeof events);
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const struct inotify_event *)(events + at);
            written |= concerns(watch, event);
            at += (ssize_t)(sizeof *event + event->len);
        }
    } while (size > (ssize_t)sizeof events / 2);
    return written;
}

struct error *watch_wait(struct watch *watch, const struct interrupt *interrupt, int timeout_ms,
                         bool *written) {
    int64_t deadline_ms = clock_monotonic_ms() + timeout_ms;
    for (;;) {
        bool ready;
        TRY(interrupt_wait(interrupt, watch->fd, POLLIN, timeout_ms, &ready));
        *written = ready && take_events(watch);
        timeout_ms = (int)(deadline_ms - clock_monotonic_ms());
        if (*written || !ready || timeout_ms <= 0)
            return NULL;
    }
}

void watch_close(struct watch *watch) {
    if (watch->fd > 0)
        close(watch->fd);
    free(watch->name);
}
