/* What an operator can do to a source. Each pauses capture, and all but a drop start it again. */
#pragma once

#include "runtime/base/error.h"

struct operation;
struct source;

enum source_operation { SOURCE_RESET, SOURCE_ACCEPT, SOURCE_DROP };

/* `done` owns `error`. It is called on a later turn, once the source runs again or has failed. */
MUST_CHECK struct error *source_operate(struct source *source, enum source_operation what,
                                        void (*done)(void *data, struct error *error), void *data);

/* For the source itself. All four are harmless when no operation is under way. */

bool operation_awaits_capture(const struct operation *operation);
bool operation_awaits_start(const struct operation *operation);
/* The capture that it waited for has ended. */
void operation_proceed(struct source *source);
/* The capture that it started runs, or has failed. */
void operation_settle(struct source *source, const struct error *error);
