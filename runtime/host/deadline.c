#include "runtime/host/deadline.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/host/last_manifest.h"
#include "runtime/host/signals.h"
#include "runtime/log/log.h"

/* It is this binary even after an upgrade has replaced the file. */
#define OWN_BINARY "/proc/self/exe"
#define DEADLINE_SIGNAL SIGRTMIN

/* Tells the next run why this one ended, as the digit of a deadline_cause. */
static const char CAUSE_VARIABLE[] = "MOONTAIL_RESTART_CAUSE";

enum { RESTART = -1, NS_PER_SECOND = 1000000000, MOST_COMMAND_BYTES = 1 << 21 };

/* This is the environment's own entry, since a signal handler may not call setenv. */
static char cause_entry[sizeof CAUSE_VARIABLE + 2];
static bool may_restart;
static timer_t lease_timer;
static pthread_t main_thread;
static struct buffer command_line;
static char **arguments; /* NULL if the process does not restart */
static atomic_int exit_code = RESTART;

/* After a plain close, the kernel goes on sending what a socket holds. A write that a broken
 * network has held up could then arrive after the next leader's, and undo it. This makes each close
 * discard it. It runs in a signal handler, where opendir is not safe. */
static void discard_unsent(void) {
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    alignas(struct dirent64) char files[4096];
    for (ssize_t size; (size = getdents64(folder, files, sizeof files)) > 0;) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *file = (const struct dirent64 *)(files + at);
            int fd = 0;
            for (const char *digit = file->d_name; *digit >= '0'; digit++)
                fd = fd * 10 + *digit - '0';
            if (fd > STDERR_FILENO)
                setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                           sizeof(struct linger));
            at += file->d_reclen;
        }
    }
}

/* All signals are blocked here, and stay so until signals_watch in the new run. */
static void on_deadline(int number, siginfo_t *info, void *context) {
    (void)context;
    int cause = info->si_code == SI_TIMER ? info->si_value.sival_int : DEADLINE_LEASE;
    discard_unsent();
    if (arguments && exit_code == RESTART && !signals_asked_to_stop()) {
        signal(number, SIG_IGN);
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
        last_manifest_pass_on();
        cause_entry[sizeof CAUSE_VARIABLE] = (char)('0' + cause);
        execv(OWN_BINARY, arguments);
        _exit(EXIT_FAILURE);
    }
    if (arguments)
        _exit(exit_code == RESTART ? EXIT_SUCCESS : exit_code);
    const char *lost = cause == DEADLINE_LEASE
                           ? "moontail: lost the lease at state_url before it was done\n"
                           : "moontail: lost touch with Kafka before it was done\n";
    (void)!write(STDERR_FILENO, lost, strlen(lost));
    _exit(EXIT_FAILURE);
}

static struct error *read_arguments(void) {
    TRY(file_read("/proc/self/cmdline", MOST_COMMAND_BYTES, &command_line));
    arguments = memory_alloc((command_line.size + 1) * sizeof *arguments);
    for (size_t at = 0, count = 0; at < command_line.size; at += strlen(command_line.data + at) + 1)
        arguments[count++] = command_line.data + at;
    return NULL;
}

bool deadline_has_restarted(void) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return strcmp((const char *)getauxval(AT_EXECFN), OWN_BINARY) == 0;
}

void deadline_allow_restart(void) {
    if (deadline_has_restarted()) {
        prctl(PR_SET_NAME, program_invocation_short_name); /* `ps` would show "exe". */
        const char *digit = getenv(CAUSE_VARIABLE);
        bool was_fenced = digit && *digit == '0' + DEADLINE_FENCE;
        log_warn(NULL, "this host %s, and has started over",
                 was_fenced ? "lost touch with Kafka in a batch" : "could not keep the lease");
    }
    snprintf(cause_entry, sizeof cause_entry, "%s=0", CAUSE_VARIABLE);
    putenv(cause_entry);
    may_restart = true;
}

struct error *deadline_create_timer(enum deadline_cause cause, timer_t *timer) {
    if (may_restart && !arguments)
        TRY(read_arguments());
    struct sigaction action = {.sa_sigaction = on_deadline, .sa_flags = SA_SIGINFO};
    sigfillset(&action.sa_mask);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = DEADLINE_SIGNAL};
    event._sigev_un._tid = gettid();
    event.sigev_value.sival_int = (int)cause;
    bool is_set = sigaction(DEADLINE_SIGNAL, &action, NULL) == 0 &&
                  timer_create(CLOCK_BOOTTIME, &event, timer) == 0;
    return is_set ? NULL : error_from_errno("cannot create a timer");
}

struct error *deadline_init(void) {
    main_thread = pthread_self();
    return deadline_create_timer(DEADLINE_LEASE, &lease_timer);
}

int64_t deadline_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

void deadline_set_timer(timer_t timer, int64_t time) {
    struct itimerspec setting = {.it_value = {time / NS_PER_SECOND, time % NS_PER_SECOND}};
    timer_settime(timer, TIMER_ABSTIME, &setting, NULL);
}

void deadline_set(int64_t time) {
    deadline_set_timer(lease_timer, time);
}

void deadline_expire(void) {
    pthread_kill(main_thread, DEADLINE_SIGNAL);
}

void deadline_exit_with(int code) {
    exit_code = code;
}
