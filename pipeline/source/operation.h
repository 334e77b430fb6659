/* What an operator can do to a source. Each pauses capture, and all but a drop start it again. */
#pragma once

#include "runtime/base/error.h"

struct source;

enum source_operation { SOURCE_RESET, SOURCE_ACCEPT, SOURCE_DROP };

/* `done` owns `error`. It is called on a later turn, once the source runs again or has failed. */
MUST_CHECK struct error *source_operate(struct source *source, enum source_operation what,
                                        void (*done)(void *data, struct error *error), void *data);
