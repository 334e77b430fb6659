/* JSON text as a cJSON tree, read strictly (RFC 8259) and without loss. Any thread may use these.
 *
 * cJSON holds numbers as doubles and ends strings at NUL, so two kinds of item carry more:
 *  - a number keeps its text, for json_as_integer;
 *  - a string that holds \u0000 is a cJSON_Raw item. It is no string to cJSON_GetStringValue, so it
 *    is never cut short, and holds its JSON text. An object key that holds \u0000 is refused. */
#pragma once

#include <cjson/cJSON.h>

#include "runtime/base/error.h"
#include "runtime/json/writer.h"

enum { JSON_MAX_SIZE = 64 << 20 };

/* Fails with ERROR_INVALID, naming the byte, on text that is malformed, larger than JSON_MAX_SIZE
 * or nested past JSON_MAX_DEPTH (reader.h). The caller frees `*tree` with cJSON_Delete. */
MUST_CHECK struct error *json_parse(struct slice text, cJSON **tree);

/* Whether `text` is one JSON value, of any size, nested no deeper than JSON_MAX_DEPTH. */
bool json_well_formed(struct slice text);

/* These two accept NULL, and trees from elsewhere. */

/* False unless it is a whole number that fits 64 bits, exactly. */
bool json_as_integer(const cJSON *item, int64_t *value);

/* Writes a tree with every digit and byte that it was parsed from; null for NULL. */
void json_tree(struct json_writer *json, const cJSON *item);
