/* How a leader stops before its lease ends. A graceful stop would let deliveries drain, and needs a
 * loop that is not stuck. So a timer of the kernel signals the loop's thread, and the handler
 * replaces the process with a new run of the same command, which stands by. That ends every thread
 * and connection at once, and what is stored survives it as it does a crash. A process that was
 * suspended past its deadline gets the signal before that thread does anything else. */
#pragma once

#include "runtime/base/error.h"

/* On the main thread. Without `restarts`, the process exits in place of running again. */
MUST_CHECK struct error *deadline_init(bool restarts);
/* Whether this process is such a new run. */
bool deadline_has_restarted(void);

/* Any thread may use the rest. */

/* Nanoseconds on a clock that also counts while the machine sleeps. */
int64_t deadline_now(void);
/* Replaces the earlier deadline; 0 is none. */
void deadline_set(int64_t time);
void deadline_expire(void);
/* The host is stopping, so from now on the process exits with this code. */
void deadline_exit_with(int code);
