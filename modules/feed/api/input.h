/* Checking what a request carries: the fields of its body, and its query parameters. */
#pragma once

#include "modules/feed/api/call.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})
#define FIELDS(...) ((const struct field *const[]){__VA_ARGS__, NULL})

enum field_type { FIELD_TEXT, FIELD_LIST, FIELD_OBJECT, FIELD_FLAG };

struct field {
    const char *name;
    enum field_type type;
    const char *const *choices; /* for text, or a list's items; ends with NULL */
    size_t max_length;          /* in characters; 0 for 255. No text is empty... */
    bool clearable;             /* ...unless this is set, which also allows null */
    bool required;
};

extern const struct field COLLECTIONS_FIELD, OPERATIONS_FIELD;

/* `fields` ends with NULL. Any other field is refused, and so is one that comes twice. A `partial`
 * body may lack required fields. */
MUST_CHECK struct error *input_check_body(const cJSON *body, const struct field *const *fields,
                                          bool partial);
/* Sets each field of `changes` in `settings`. */
void input_merge(cJSON *settings, const cJSON *changes);

/* These leave `*value` as it is when the parameter is absent. */
MUST_CHECK struct error *input_integer(const struct call *call, const char *name, int64_t min,
                                       int64_t max, int64_t *value);
/* A comma list, as a JSON list that the caller frees also on failure. */
MUST_CHECK struct error *input_list(const struct call *call, const struct field *field,
                                    cJSON **value);
