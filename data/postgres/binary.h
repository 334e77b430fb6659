/* Postgres's binary output as values, for the types where that gives exactly what decode.h makes of
 * their text. The server spends less on it. */
#pragma once

#include "data/postgres/types.h"

/* Whether values of the type with this OID can be read. `type` is what pg_type_find gave for it. */
bool pg_binary_knows(Oid oid, const struct pg_type *type);
/* Appends one value, which is not NULL, of such a type. It returns false for malformed input. */
bool pg_binary_decode(struct pg_connection *connection, const struct pg_type *type,
                      struct slice data, struct buffer *out);
/* The same for bytes on the heap that will not be read again, as in pg_decode_spent. */
bool pg_binary_decode_spent(struct pg_connection *connection, const struct pg_type *type,
                            struct slice data, struct buffer *out);
