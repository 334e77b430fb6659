/* Errors as Lua values: the global `errors`, and the way in and out for C. */
#pragma once

#include <lua.h>

#include "runtime/base/error.h"

/* Each of these three takes `error`, also if Lua runs out of memory. */

/* Pushes an error value. It is a table, so a caller may add fields. */
void errors_push(lua_State *L, struct error *error);
/* For `return errors_fail(L, error)`: gives `nil, err`. */
int errors_fail(lua_State *L, struct error *error);
int errors_raise(lua_State *L, struct error *error);

/* The error that any Lua value stands for, such as one that was raised. Never raises. */
struct error *errors_from_value(lua_State *L, int index);

/* Whether a value is an error value. */
bool errors_is_error(lua_State *L, int index);

/* The error that a protected call left on top of the stack. */
struct error *errors_from_status(lua_State *L, int status);
/* For a message handler: replaces `*raised` with what was raised, its location and a traceback. */
void errors_capture(lua_State *L, struct error **raised);
/* Puts a line before the message: the innermost of a user's file, from that level of the stack
 * outward. False if the thread runs no such file. */
bool errors_add_location(lua_State *L, int level, struct error *error);

/* Sets up the global `errors`. */
void errors_open(lua_State *L);
