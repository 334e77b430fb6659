/* How the loop calls off a blocking job. A job does all its waiting through interrupt_wait, so
 * that it ends promptly. Any thread may use these. */
#pragma once

#include <poll.h>
#include <stdatomic.h>

#include "runtime/base/error.h"

struct interrupt {
    atomic_bool raised;
    int fd; /* readable while raised */
};

MUST_CHECK struct error *interrupt_init(struct interrupt *interrupt);
void interrupt_free(struct interrupt *interrupt);
void interrupt_raise(struct interrupt *interrupt);
void interrupt_clear(struct interrupt *interrupt);

static inline bool interrupt_raised(const struct interrupt *interrupt) {
    return interrupt && interrupt->raised;
}

/* Waits for the poll `events` on `fd` (-1 to sleep), at most `timeout_ms` (-1 for no limit).
 * Sets `*ready`, unless NULL, to whether they came. Fails with ERROR_CANCELED once raised. A NULL
 * interrupt is never raised. */
MUST_CHECK struct error *interrupt_wait(const struct interrupt *interrupt, int fd, short events,
                                        int timeout_ms, bool *ready);
