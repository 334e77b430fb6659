/* The table of commands, as text for people and for shells. */
#pragma once

#include "runtime/base/buffer.h"

/* Help for a command, for those with a first word, or (for NULL) for all. */
void manual_help(struct buffer *out, const char *name);
void manual_man_page(struct buffer *out);
void manual_bash_completion(struct buffer *out);
