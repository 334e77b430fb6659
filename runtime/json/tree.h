/* Reading and writing a cJSON tree, from parser.h or built by hand. Every function accepts NULL,
 * and any thread may use them.
 *
 * cJSON holds numbers as doubles and ends strings at NUL. A value that it would so alter is a
 * cJSON_Raw item with its JSON text: read numbers through these functions, not `valuedouble`. */
#pragma once

#include <cjson/cJSON.h>

#include "runtime/json/writer.h"

/* False unless it is a number. */
bool json_as_double(const cJSON *item, double *value);
/* False unless it is a whole number that fits 64 bits, exactly. */
bool json_as_integer(const cJSON *item, int64_t *value);

/* A member of an object. One that is absent, or of another type, reads as NULL, 0 or false. An
 * entry's settings are read with runtime/entry/config.h instead, whose names are checked. */
const cJSON *json_get(const cJSON *object, const char *name);
const char *json_get_text(const cJSON *object, const char *name);
/* It drops any fraction. */
int64_t json_get_integer(const cJSON *object, const char *name);
bool json_get_flag(const cJSON *object, const char *name);

/* Writes a tree with every digit and byte that it was parsed from; null for NULL. */
void json_tree(struct json_writer *json, const cJSON *item);
