#include "consumers/kafka/input/fence.h"

#include <signal.h>
#include <unistd.h>

#include "runtime/host/deadline.h"
#include "runtime/host/election.h"
#include "runtime/log/log.h"

#define FENCE_SIGNAL (SIGRTMIN + 1)
#define NO_TIMER "cannot create the timer for a Kafka input's claim"

enum { NS_PER_MS = 1000000 };

int64_t fence_now_ms(void) {
    return deadline_now() / NS_PER_MS;
}

static void on_fence(int number) {
    (void)number;
    deadline_expire();
}

/* A host that was elected is prepared to start over already. */
static struct error *prepare_host(const char *entry_id) {
    static bool is_prepared;
    if (is_prepared)
        return NULL;
    if (!election_is_won()) {
        TRY(deadline_init(true));
        if (deadline_has_restarted())
            log_warn(entry_id, "this host lost touch with Kafka in a batch, and has started over");
    }
    sigaction(FENCE_SIGNAL, &(struct sigaction){.sa_handler = on_fence}, NULL);
    is_prepared = true;
    return NULL;
}

struct error *fence_init(struct fence *fence, const char *entry_id) {
    TRY(prepare_host(entry_id));
    struct sigevent restarts = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = FENCE_SIGNAL};
    restarts._sigev_un._tid = gettid();
    struct sigevent kills = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    *fence = (struct fence){0};
    if (timer_create(CLOCK_BOOTTIME, &restarts, &fence->restart) != 0)
        return error_from_errno(NO_TIMER);
    if (timer_create(CLOCK_BOOTTIME, &kills, &fence->kill) == 0)
        return NULL;
    struct error *error = error_from_errno(NO_TIMER);
    timer_delete(fence->restart);
    return error;
}

static void set_timer(timer_t timer, int64_t ms) {
    struct itimerspec setting = {.it_value = {ms / 1000, ms % 1000 * NS_PER_MS}};
    timer_settime(timer, TIMER_ABSTIME, &setting, NULL);
}

void fence_set(struct fence *fence, struct fence_times times) {
    if (times.restart_ms == fence->times.restart_ms)
        return;
    fence->times = times;
    set_timer(fence->restart, times.restart_ms);
    set_timer(fence->kill, times.kill_ms);
}

void fence_free(struct fence *fence) {
    timer_delete(fence->restart);
    timer_delete(fence->kill);
}
