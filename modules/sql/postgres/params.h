/* Values as the parameters of a Postgres statement: the way back from modules/postgres/decode.h. */
#pragma once

#include "modules/postgres/types.h"
#include "modules/sql/engine.h"

/* What libpq takes. A zeroed one is ready, and can be filled again and again. */
struct pg_params {
    const char **values;
    int *sizes;
    int *formats;
    struct buffer bytes;
};

/* Writes a request's parameters for placeholders of these types. They may point into it. */
MUST_CHECK struct error *pg_params_fill(struct pg_params *params, struct pg_connection *connection,
                                        const struct sql_request *request,
                                        const struct pg_type *const *types, size_t count);
void pg_params_free(struct pg_params *params);

/* Appends the text, in UTF-8, that Postgres reads as that value. */
MUST_CHECK struct error *pg_put_value(const struct pg_connection *connection, struct buffer *out,
                                      const struct pg_type *type, struct value value);
struct error *pg_zero_byte_error(void);
