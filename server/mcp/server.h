/* The methods of the Model Context Protocol. Each tool call is one request to the feed's HTTP API,
 * and calls run side by side, so that a long poll holds up nothing. */
#pragma once

#include "server/mcp/target.h"

/* Serves stdin and stdout until the input ends and every call has been answered. */
MUST_CHECK struct error *mcp_serve(const struct target *target, bool allow_delete);
