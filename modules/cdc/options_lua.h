/* The options table of cdc.stream. */
#pragma once

#include <lua.h>

#include "pipeline/stream/stream.h"

/* Reads the table, or nil, at the absolute `index` into a new stream. Anything unknown, mistyped or
 * out of range is ERROR_INVALID. */
MUST_CHECK struct error *stream_read_options(lua_State *L, int index, struct stream *stream);
