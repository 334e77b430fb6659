/* A script: one sandboxed Lua state with its own permissions and memory limit. C enters it only by
 * starting a task, so Lua never runs unprotected. */
#pragma once

#include "runtime/permissions/permissions.h"
#include "runtime/script/current.h"
#include "runtime/script/loader.h"
#include "runtime/script/scheduler.h"

/* `name` is the entry's id, for logs. `settings` may have `modules`, `memory_limit` and
 * `busy_limit`, as runtime/process/fields.lua describes them, or be NULL. Takes `permissions`. */
MUST_CHECK struct error *script_create(const char *name, const cJSON *settings,
                                       struct permissions *permissions, struct script **script);
/* Cancels every task, without calling their `done`, and closes the state. It may be called from a
 * task's `done`. Accepts NULL. */
void script_destroy(struct script *script);
