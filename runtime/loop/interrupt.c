#include "runtime/loop/interrupt.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct error *interrupt_init(struct interrupt *interrupt) {
    interrupt->raised = false;
    interrupt->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return interrupt->fd < 0 ? error_from_errno("cannot create an eventfd") : NULL;
}

void interrupt_free(struct interrupt *interrupt) {
    if (interrupt->fd >= 0)
        close(interrupt->fd);
    interrupt->fd = -1;
}

void interrupt_raise(struct interrupt *interrupt) {
    interrupt->raised = true;
    eventfd_write(interrupt->fd, 1);
}

void interrupt_clear(struct interrupt *interrupt) {
    eventfd_t count;
    eventfd_read(interrupt->fd, &count);
    interrupt->raised = false;
}

struct error *interrupt_wait(const struct interrupt *interrupt, int fd, short events,
                             int timeout_ms, bool *ready) {
    struct pollfd watched[] = {{fd, events, 0}, {interrupt ? interrupt->fd : -1, POLLIN, 0}};
    if (poll(watched, 2, timeout_ms) < 0 && errno != EINTR)
        return error_from_errno("cannot wait");
    if (ready)
        *ready = watched[0].revents != 0;
    return interrupt_raised(interrupt) ? error_new(ERROR_CANCELED, "canceled") : NULL;
}
