/* JSON to and from Lua values. These run inside a script, and may raise when it has no memory. */
#pragma once

#include <lua.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/* Pushes the value of a JSON text, such as an entry's `config`; nothing if it fails. */
MUST_CHECK struct error *json_push(lua_State *L, struct slice text);

/* The value at `index` as JSON, as json.encode gives it. The stack is unchanged, and `*text` is
 * valid until the next call, from any script. */
MUST_CHECK struct error *json_encode_value(lua_State *L, int index, struct slice *text);
/* The same for each item of the list at `index`, with a newline after each. */
MUST_CHECK struct error *json_encode_lines(lua_State *L, int index, struct slice *text);
