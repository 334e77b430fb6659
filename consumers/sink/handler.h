/* A sink's script: loads it, and calls its functions, each within the entry's `timeout`. Batches of
 * different lanes run side by side, as tasks of one Lua state. After a timeout, out of memory, or
 * any failure of a transactional script, that state is closed once no call runs in it, and the next
 * call starts a fresh one. Each `done` is called on a later turn, and owns its error. */
#pragma once

#include "consumers/subscription/consumer.h"
#include "runtime/entry/entry.h"
#include "runtime/script/script.h"

struct handler;
struct subscription;

/* A call of one of the script's functions that takes no batch. */
struct script_call {
    const char *function;
    void (*push)(lua_State *L, void *data); /* NULL, or pushes an argument to go before `ctx` */
    void *data;
};

/* What the table that the script returns declares; sink.d.lua describes the fields.
 * `follows_schema` and `idles` say that it has `schema_changed` and `idle`. */
struct script_traits {
    bool follows_schema;
    bool idles;
    bool transactional;
    bool sweeps;
    bool sweeps_bounds;
    bool lazy;
};

/* `subscription` is where the sink keeps its own, as group.h says, or NULL if it has none. */
struct handler *handler_create(const struct entry *entry, struct subscription *const *subscription);
/* Ends the calls that are under way without their `done`. Accepts NULL. */
void handler_destroy(struct handler *handler);

/* Runs the script's file and its `init`. */
void handler_start(struct handler *handler, task_done_fn *done, void *data);
/* The script's `tables` or `collections` as a list of strings, or NULL. The caller takes it. */
cJSON *handler_take_tables(struct handler *handler);
/* All false until the script has started. */
struct script_traits handler_traits(const struct handler *handler);
const char *handler_subscription_id(const struct handler *handler);
/* The script's calls of ctx.backfill and ctx.needs_backfill since this was last asked, as a list of
 * objects with `reason`, `only_marks` for the second, and perhaps `table`; or NULL. The caller
 * takes it.
 */
cJSON *handler_take_requests(struct handler *handler);
/* Sets ctx.journal and ctx.last_cursor for the calls to come. */
void handler_set_checkpoint(struct handler *handler, uint32_t journal,
                            struct cursor last_delivered);
/* Between calls: ends the state if the last batch left a transaction open. */
void handler_roll_back(struct handler *handler);
/* Calls the function that takes this kind of batch. */
void handler_deliver(struct handler *handler, const struct batch *batch, task_done_fn *done,
                     void *data);
/* Says whether it could make the call: not during another, or inside an open transaction. */
bool handler_call(struct handler *handler, struct script_call call, task_done_fn *done, void *data);
/* Calls `close` if the script has started, and ends the state. */
void handler_close(struct handler *handler, task_done_fn *done, void *data);

/* Ends the calls that are under way, if any, and the state; each `done` gets `reason` at once.
 * Takes `reason`. */
void handler_abort(struct handler *handler, struct error *reason);
