/* Values in the binary form that Postgres takes as input, which costs it less than their text. Only
 * the plain spellings of common types have one, so that the server stores exactly what it would for
 * the text, and is left to judge anything else. */
#pragma once

#include "data/postgres/types.h"
#include "data/value/value.h"

/* Appends a field: its length, then its bytes. Text must be in the connection's encoding already.
 * After false, the value has to go as text, and `out` may end with part of the field. */
bool pg_binary_put_field(struct buffer *out, const struct pg_type *type, struct value value);
