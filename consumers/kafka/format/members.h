/* The members of a JSON object as raw text, so that a message is taken apart without a tree. */
#pragma once

#include "runtime/json/reader.h"

struct members {
    struct json_reader reader;
    struct slice name; /* between its quotes, as written */
    struct slice value;
};

/* Text that is no object has no members. */
void members_open(struct members *members, struct slice object);
bool members_next(struct members *members);

/* Sets `values[i]` to the member called `names[i]`; its `data` is NULL if that is missing or null.
 * `names` ends with NULL. Fails on text that is not JSON. */
MUST_CHECK struct error *members_pick(struct slice object, const char *const *names,
                                      struct slice *values);
/* One member of well-formed text, in the same way. */
struct slice members_get(struct slice object, const char *name);

/* Appends the bytes of a name, or of a string without its quotes. */
void members_unescape(struct buffer *out, struct slice text);
/* A string without its quotes; `data` is NULL for another value. */
struct slice members_unquote(struct slice value);
/* Takes the value that `token` starts, and gives its text. */
struct slice members_take_value(struct json_reader *reader, enum json_token token);
