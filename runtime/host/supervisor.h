/* The supervisor owns the entries, and has one operation: make them those of a manifest. Start-up
 * applies one to no entries, a reload applies another, and shutdown applies none. */
#pragma once

#include "runtime/host/plan.h"

struct changes {
    size_t added, replaced, removed;
};

/* Owns `error`. */
typedef void supervisor_done_fn(struct error *error, struct changes changes);

/* Stops and destroys the entries that differ from `entries` (see manifest.h; this takes them, and
 * NULL is none), creates the new ones, starts those of the plan tier by tier, and calls `done` on a
 * later turn. It overtakes an earlier call, whose `done` is then not called. */
void supervisor_apply(cJSON *entries, const struct host_plan *plan, supervisor_done_fn *done);

/* Writes an object for each entry. */
void supervisor_status(struct json_writer *json);
