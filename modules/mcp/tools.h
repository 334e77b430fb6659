/* The tools. One table gives both what a client is told of each, and the API request that a call
 * becomes. Values are checked only as far as building that request needs: the API judges them. */
#pragma once

#include "runtime/json/parser.h"

struct tool;

/* A request to the API. The caller frees the buffers. */
struct tool_request {
    const char *method;
    struct buffer url; /* the caller starts it with the server's */
    struct buffer body;
};

/* NULL for a tool that is unknown, or not on offer. */
const struct tool *tool_find(const char *name, bool allow_delete);
/* Writes the array that tools/list returns. */
void tools_describe(struct json_writer *json, bool allow_delete);
/* `arguments` is an object, or NULL for none. */
MUST_CHECK struct error *tool_prepare(const struct tool *tool, const cJSON *arguments,
                                      struct tool_request *request);
