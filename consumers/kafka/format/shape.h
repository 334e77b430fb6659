/* A table, as messages describe it: by moontail's header if there is one, else by Kafka Connect's
 * schema, else by no more than the names in a row. */
#pragma once

#include "consumers/kafka/format/field.h"

/* Raw text from one message; `data` is NULL for what it lacks. */
struct description {
    struct slice table_header;
    struct slice identities_header;
    struct slice schema_name; /* these two are JSON strings without their quotes */
    struct slice table_name;
    struct slice schema;
    struct slice key; /* without its wrapper */
    struct slice row;
};

/* A zeroed one describes nothing yet. */
struct shape {
    struct relation *relation;
    struct field *fields;
    char **defaults; /* for each column, the schema's `default` as JSON text, or NULL */
    bool is_native;  /* from moontail's header */
    struct buffer signature;
    struct buffer candidate;
};

/* Makes it the shape of this message. While that stays the same, so does `relation`. */
MUST_CHECK struct error *shape_update(struct shape *shape, const struct description *description);
void shape_free(struct shape *shape);
