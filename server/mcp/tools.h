/* The tools that tools.lua makes of the API's routes, and the request that a call of one becomes.
 */
#pragma once

#include "runtime/json/parser.h"

struct tool_request {
    const char *method;
    struct buffer url; /* the caller puts the server's first */
    struct buffer body;
};

/* A list, for the caller to free. */
MUST_CHECK struct error *tools_load(bool allow_delete, cJSON **tools);
/* NULL if there is none. */
const cJSON *tool_find(const cJSON *tools, const char *name);
/* The list for `tools/list`. */
void tools_describe(struct json_writer *json, const cJSON *tools);
/* `arguments` may be NULL. The caller frees the buffers, also after a failure. */
MUST_CHECK struct error *tool_prepare(const cJSON *tool, const cJSON *arguments,
                                      struct tool_request *request);
