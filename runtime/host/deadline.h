/* How a host stops before its lease ends, or at a fence. A graceful stop would let deliveries
 * drain, and needs a loop that is not stuck. So a timer of the kernel signals the loop's thread,
 * and the handler replaces the process with a new run of the same command. That ends every thread
 * and connection at once, and what is stored survives it as it does a crash. A process that was
 * suspended past its deadline gets the signal before that thread does anything else. */
#pragma once

#include <time.h>

#include "runtime/base/error.h"

enum deadline_cause { DEADLINE_LEASE, DEADLINE_FENCE };

/* Before any thread starts. Without this call, the process exits at a deadline in place of running
 * again. If this process is such a new run, it logs why. */
void deadline_allow_restart(void);
/* Whether this process is such a new run. */
bool deadline_has_restarted(void);

/* These two are for the main thread. The first makes the lease's timer, and the second another. */
MUST_CHECK struct error *deadline_init(void);
MUST_CHECK struct error *deadline_create_timer(enum deadline_cause cause, timer_t *timer);

/* Any thread may use the rest. */

/* Nanoseconds on a clock that also counts while the machine sleeps. */
int64_t deadline_now(void);
/* Replaces a timer's earlier deadline; 0 is none. */
void deadline_set_timer(timer_t timer, int64_t time);
/* These two are for the lease. */
void deadline_set(int64_t time);
void deadline_expire(void);
/* The host is stopping, so from now on the process exits with this code. */
void deadline_exit_with(int code);
