/* What a sink's `ctx` has when the sink reads from a Kafka input: `group_id`, `assignment`,
 * `offsets` and `rewind`. sink.d.lua describes them. */
#pragma once

#include <lua.h>

#include "consumers/subscription/subscription.h"

/* Sets them in the table on top of the stack, if the subscription has an input. `*subscription` is
 * NULL while none is open, and that pointer must outlive the Lua state. */
void group_set_context(lua_State *L, struct subscription *const *subscription);
