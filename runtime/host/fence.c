#include "runtime/entry/fence.h"

#include <signal.h>

#include "runtime/host/deadline.h"

enum { NS_PER_MS = 1000000 };

struct fence {
    timer_t restart;
    timer_t kill;
};

int64_t fence_now_ms(void) {
    return deadline_now() / NS_PER_MS;
}

struct error *fence_create(struct fence **fence) {
    struct fence made;
    TRY(deadline_create_timer(DEADLINE_FENCE, &made.restart));
    struct sigevent kills = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    if (timer_create(CLOCK_BOOTTIME, &kills, &made.kill) != 0) {
        struct error *error = error_from_errno("cannot create a timer");
        timer_delete(made.restart);
        return error;
    }
    *fence = memory_alloc(sizeof made);
    **fence = made;
    return NULL;
}

void fence_set(struct fence *fence, struct fence_times times) {
    deadline_set_timer(fence->restart, times.restart_ms * NS_PER_MS);
    deadline_set_timer(fence->kill, times.kill_ms * NS_PER_MS);
}

void fence_destroy(struct fence *fence) {
    timer_delete(fence->restart);
    timer_delete(fence->kill);
    free(fence);
}
