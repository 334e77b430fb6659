/* What follows from the routes' descriptions alone, with no host: the OpenAPI document, and the
 * tools of MCP. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/* Appends the text that an embedded Lua module returns, such as "server.api.openapi". */
MUST_CHECK struct error *describe(const char *module, struct buffer *out);
