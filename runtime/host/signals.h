/* What the host and the system tell each other: signals, and notices to systemd. */
#pragma once

#include <stdbool.h>

/* Calls `stop` on the loop for SIGINT and SIGTERM, and `hang_up` for SIGHUP. A second SIGINT or
 * SIGTERM ends the process with EXIT_FAILURE, even while the loop is stuck. */
void signals_watch(void (*stop)(void), void (*hang_up)(void));
/* Safe in a signal handler. */
bool signals_asked_to_stop(void);
/* Lets the loop end. A second signal still ends the process. */
void signals_unwatch(void);

/* Sends a line such as "READY=1", if systemd started this process and listens. */
void notify_systemd(const char *state);
