#include "runtime/host/signals.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/loop/loop.h"

/* One request to stop can arrive twice, as when it is sent to a process and then to its group. */
enum { ECHO_MS = 200 };

static uv_async_t wakeup;
static atomic_bool watching, hung_up;
static atomic_llong first_stop_ms;
static void (*on_stop)(void);
static void (*on_hang_up)(void);

static void on_signal(int number) {
    static const char forced[] = "moontail: second signal; exiting without draining\n";
    int saved_errno = errno;
    if (number == SIGHUP)
        hung_up = true;
    else if (!first_stop_ms)
        first_stop_ms = clock_monotonic_ms();
    else if (clock_monotonic_ms() - first_stop_ms > ECHO_MS) {
        (void)!write(STDERR_FILENO, forced, sizeof forced - 1);
        _exit(EXIT_FAILURE);
    }
    if (watching)
        uv_async_send(&wakeup);
    errno = saved_errno;
}

static void on_wakeup(uv_async_t *handle) {
    (void)handle;
    if (first_stop_ms)
        on_stop();
    else if (atomic_exchange(&hung_up, false))
        on_hang_up();
}

void signals_watch(void (*stop)(void), void (*hang_up)(void)) {
    on_stop = stop;
    on_hang_up = hang_up;
    uv_async_init(loop_get(), &wakeup, on_wakeup);
    watching = true;
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGHUP, &action, NULL);
    sigset_t none; /* A host that has started over (deadline.h) begins with all of them blocked. */
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
}

bool signals_asked_to_stop(void) {
    return first_stop_ms;
}

void signals_unwatch(void) {
    watching = false;
    uv_close((uv_handle_t *)&wakeup, NULL);
}

void notify_systemd(const char *state) {
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = path ? strlen(path) : 0;
    if (size == 0 || size > sizeof address.sun_path)
        return;
    memcpy(address.sun_path, path, size);
    if (*path == '@') /* an abstract address */
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return;
    sendto(fd, state, strlen(state), MSG_DONTWAIT, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size));
    close(fd);
}
