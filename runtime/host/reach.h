/* Counts the sources that this host cannot connect to, while the election compares hosts by that.
 * A leader that is cut off from a source still has the store, and would otherwise keep the lead. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/entry/config.h"

/* `*entries` is always the manifest's current list, or NULL. */
MUST_CHECK struct error *reach_start(cJSON *const *entries, uint64_t period_ms);
/* Harmless without reach_start. */
void reach_stop(void);
