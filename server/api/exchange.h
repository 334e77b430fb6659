/* An exchange is one HTTP request while router.lua works on it, as a task of one script that all
 * servers share. Lua holds it as a light userdata, and passes it first to each function of
 * native.d.lua. The task is never canceled, so what it has started may keep the pointer. */
#pragma once

#include "consumers/feed/api/call.h"
#include "runtime/script/binding.h"

struct exchange {
    struct http_request *request; /* NULL once it is answered */
    struct call *call;            /* NULL until a feed's key is identified */
    route_fn *delegate;           /* answers the call after the task has ended */

    /* What the task has started, and waits for. */
    cJSON *params;
    struct buffer output;

    /* The rest is exchange.c's. */
    struct task *task;
    bool is_settled;
    struct error *failure;
    struct timer *deadline; /* of its wait for a turn */
    struct list link;
};

void exchange_begin(struct http_request *request);
/* Answers a server's open exchanges with a 503. Their tasks run on. */
void exchanges_abandon(const struct entry *server);
/* Destroys the script, once its last task has ended. */
void exchanges_shutdown(void);

/* The first argument. It raises if the request has been abandoned. */
struct exchange *exchange_check(lua_State *L);
/* Ends what the task has started. Takes `error`. */
void exchange_settle(void *exchange, struct error *error);
/* For `return exchange_await(L)`: waits for that, and gives the output and any error. */
int exchange_await(lua_State *L);

/* The value at `index`, for the caller to free. */
cJSON *exchange_to_tree(lua_State *L, int index);
/* Pushes the value of the JSON in `output`, which it empties, and returns 1. */
int exchange_push_output(lua_State *L, struct exchange *exchange);
/* Raises `error`, unless it is NULL. */
void exchange_try(lua_State *L, struct error *error);

extern const luaL_Reg host_functions[], feed_functions[], walk_functions[];
