/* The kind `cdc.sink`, and the command that tries one out. */
#pragma once

#include "runtime/commands/command.h"
#include "runtime/control/control.h"
#include "runtime/entry/entry.h"

extern const struct kind sink_kind;

int sink_test_main(const struct invocation *call);
void sink_test_handle(struct control_call *call);
