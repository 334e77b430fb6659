/* Values as the parameters of a Postgres statement: the way back from data/postgres/decode.h. */
#pragma once

#include "data/postgres/types.h"
#include "data/value/value.h"

/* What libpq takes. A zeroed one is ready, and can be filled again and again. */
struct pg_params {
    const char **values;
    int *sizes;
    int *formats;
    struct buffer bytes;
};

/* Writes encoded `values` for placeholders of these types. Those that are missing at the end are
 * NULL. The parameters may point into `values`. */
MUST_CHECK struct error *pg_params_fill(struct pg_params *params, struct pg_connection *connection,
                                        struct slice values, const struct pg_type *const *types,
                                        size_t count);
void pg_params_free(struct pg_params *params);

/* Appends the text, in UTF-8, that Postgres reads as that value. */
MUST_CHECK struct error *pg_put_value(const struct pg_connection *connection, struct buffer *out,
                                      const struct pg_type *type, struct value value);
struct error *pg_zero_byte_error(void);
