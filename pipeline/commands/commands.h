/* The commands `tail`, `source` and `state copy`. The first two have a side that runs in the
 * command's process, and a handler that runs in a host. */
#pragma once

#include "pipeline/source/source.h"
#include "runtime/commands/command.h"
#include "runtime/control/control.h"

int tail_main(const struct invocation *call);
void tail_handle(struct control_call *call);

/* Appends a change as one line for people. */
void tail_put_readable(struct buffer *out, const struct event *event, bool color);

int source_reset_main(const struct invocation *call);
int source_accept_main(const struct invocation *call);
int source_drop_main(const struct invocation *call);
void source_handle(struct control_call *call);

int state_copy_main(const struct invocation *call);

/* The source that a user named, by its id or bare name. */
MUST_CHECK struct error *source_named(const char *name, struct source **source);
