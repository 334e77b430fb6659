/* libyaml's events, for document.lua. */
#pragma once

#include <lua.h>

/* native.yaml_events: see native.d.lua. */
int yaml_events(lua_State *L);
