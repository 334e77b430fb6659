/* The command line's wait for a backfill. */
#pragma once

#include "runtime/commands/command.h"

/* Asks the host about the call's subscription until its backfill has ended, and on a terminal draws
 * the progress meanwhile. Fails if the subscription stops being active. */
MUST_CHECK struct error *progress_bar_follow(const struct invocation *call);
