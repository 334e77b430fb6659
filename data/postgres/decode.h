/* Postgres's text output as values (data/value/value.h). It does no I/O and cannot fail: text
 * that does not have its type's form stays text. */
#pragma once

#include "data/postgres/types.h"
#include "data/value/value.h"

/* Appends one value that is not NULL. `text` is in the server's encoding, and needs no NUL. */
void pg_decode(struct pg_connection *connection, const struct pg_type *type, struct slice text,
               struct buffer *out);
/* The same for text on the heap that will not be read again. If it is huge, its pages are given
 * back to the system as it is copied. */
void pg_decode_spent(struct pg_connection *connection, const struct pg_type *type,
                     struct slice text, struct buffer *out);
/* Appends a row of a result in text format, given the type of each column. */
void pg_decode_row(struct pg_connection *connection, const struct pg_type *const *types,
                   const PGresult *result, int row, struct buffer *out);
