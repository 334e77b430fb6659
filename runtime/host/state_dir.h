/* The state directory, which one host owns at a time. */
#pragma once

#include "runtime/base/error.h"

/* Creates it for its owner alone, and locks it until state_dir_release or the end of the process.
 * NULL makes a temporary one. Sets host_state_dir. */
MUST_CHECK struct error *state_dir_claim(const char *path);
/* Text that two processes share only if they have claimed the same directory, so that the earlier
 * one is known to have ended. The caller frees it. */
char *state_dir_identity(const char *machine);
/* Puts a state store that was copied here in its place, and forgets which subscriptions the last
 * one had. */
MUST_CHECK struct error *state_dir_adopt(const char *copied, const char *path);
/* Also removes a temporary one. */
void state_dir_release(void);
