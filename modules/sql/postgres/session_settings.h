/* Recognizes SQL that leaves a Postgres session in another state for its next user. */
#pragma once

#include <stdbool.h>

/* Whether SQL text changes a setting for longer than its transaction: by SET or RESET in any of its
 * statements, or by a set_config whose last argument is not the word `true`. Strings and comments
 * do not count, and so neither do the bodies of functions. */
bool pg_changes_session(const char *text);
