/* Compares a running mirror with its source. */
#pragma once

#include "runtime/control/control.h"
#include "runtime/entry/entry.h"

/* `sink` uses the sql connector, and reads from a source. `names` is a list of its tables, or NULL
 * for all of them. Unless this fails, it leads to control_finish. */
MUST_CHECK struct error *verification_start(struct control_call *call, struct entry *sink,
                                            const cJSON *names, bool repairs);
