/* JSON text as a cJSON tree (tree.h), read strictly (RFC 8259) and without loss. It is built on
 * reader.h, the one parser; cJSON's own is lax, and is not used. An object key that holds \u0000 is
 * refused. Any thread may use these. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/json/tree.h"

enum { JSON_MAX_SIZE = 64 << 20 };

/* Fails with ERROR_INVALID, naming the byte, on text that is malformed, larger than JSON_MAX_SIZE
 * or nested past JSON_MAX_DEPTH (reader.h). The caller frees `*tree` with cJSON_Delete. */
MUST_CHECK struct error *json_parse(struct slice text, cJSON **tree);
/* For text of any size that moontail or its own queries made. NULL if it is NULL or malformed. */
cJSON *json_parse_own(const char *text);

/* Whether `text` is one JSON value, of any size, nested no deeper than JSON_MAX_DEPTH. */
bool json_well_formed(struct slice text);
