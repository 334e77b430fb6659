/* JSON to and from Lua values. These run inside a script, and may raise when it has no memory. */
#pragma once

#include <cjson/cJSON.h>
#include <lua.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/* Pushes the value of a JSON text, as json.decode does; nothing if it fails. */
MUST_CHECK struct error *json_push(lua_State *L, struct slice text);
/* Pushes the value of a tree, such as an entry's `config`; nil for NULL. */
void json_push_tree(lua_State *L, const cJSON *tree);

/* The value at `index` as JSON, as json.encode gives it. The stack is unchanged, and `*text` is
 * valid until the next call, from any script. */
MUST_CHECK struct error *json_encode_value(lua_State *L, int index, struct slice *text);
