/* The kind `cdc.sink`, and the command that tries one out. */
#pragma once

#include "consumers/sink/handler.h"
#include "runtime/commands/command.h"
#include "runtime/control/control.h"
#include "runtime/entry/entry.h"

extern const struct kind sink_kind;

/* Calls a function of a subscribed sink's script between batches, and says whether it could. A
 * batch that comes meanwhile waits. `done` gets the call's `data`. */
bool sink_call(struct entry *entry, struct script_call call, task_done_fn *done);

int sink_test_main(const struct invocation *call);
void sink_test_handle(struct control_call *call);
