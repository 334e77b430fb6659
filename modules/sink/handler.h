/* A sink's script: loads it, and calls its functions one at a time, each within the entry's
 * `timeout`. After a timeout or out of memory the Lua state is gone, and the next batch starts a
 * fresh one. Each `done` is called on a later turn, and owns its error. */
#pragma once

#include "modules/subscription/consumer.h"
#include "runtime/entry/entry.h"
#include "runtime/script/script.h"

struct handler;

struct handler *handler_create(const struct entry *entry);
/* Ends a call that is under way without its `done`. Accepts NULL. */
void handler_destroy(struct handler *handler);

/* Runs the script's file and its `init`. */
void handler_start(struct handler *handler, task_done_fn *done, void *data);
/* The script's `tables` or `collections` as a list of strings, or NULL. The caller takes it. */
cJSON *handler_take_tables(struct handler *handler);
/* Calls `handler`, `snapshot_begin` or `snapshot_end`. */
void handler_deliver(struct handler *handler, const struct batch *batch, task_done_fn *done,
                     void *data);
/* Calls `close` if the script has started, and ends the state. */
void handler_close(struct handler *handler, task_done_fn *done, void *data);

/* Ends the call that is under way, if any, and the state; its `done` gets `reason` at once.
 * Takes `reason`. */
void handler_abort(struct handler *handler, struct error *reason);
