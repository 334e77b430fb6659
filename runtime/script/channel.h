/* Channels whose values come from C, such as a timer's ticks or a stream's changes. They are
 * pulled: a value is made only when a receiver takes it. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

enum channel_pull { CHANNEL_VALUE, CHANNEL_EMPTY, CHANNEL_CLOSED };

/* Lives in the userdata that owns it. */
struct channel_supplier {
    /* Runs inside the receiving task, and pushes one value if it returns CHANNEL_VALUE. `owner` is
     * the absolute stack index of the owning userdata. */
    enum channel_pull (*pull)(struct channel_supplier *supplier, lua_State *L, int owner);
    /* For ch:close(); may be NULL. */
    void (*close)(struct channel_supplier *supplier);
    struct channel *channel; /* set by channel_push_supplied */
};

/* Pushes a receive-only channel. It keeps the userdata at stack index `owner` alive, and that
 * userdata keeps the channel in one of its user values. */
void channel_push_supplied(lua_State *L, struct channel_supplier *supplier, int owner);

/* Makes waiting receivers pull again. It runs no Lua, so any callback may call it. */
void channel_notify(struct channel_supplier *supplier);

/* The methods of every channel, for one that is given a metatable with more. */
extern const luaL_Reg channel_methods[];

/* Sets up the global `channel`. */
void channel_open(lua_State *L);
