/* The state directory, which one host owns at a time. */
#pragma once

#include "runtime/base/error.h"

/* Creates it for its owner alone, and locks it until state_dir_release or the end of the process.
 * NULL makes a temporary one. Sets host_state_dir. */
MUST_CHECK struct error *state_dir_claim(const char *path);
/* Also removes a temporary one. */
void state_dir_release(void);
