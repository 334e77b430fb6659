/* The connections of one database, each with a thread, and the fair queue for them.
 *
 * A checkout is one task's place in that queue, and then its exclusive use of a connection. It
 * keeps the connection while it has calls to run or a transaction open. It ends when it gives the
 * connection back, when its task ends, or when the pool closes; whatever is open then is rolled
 * back. */
#pragma once

#include "modules/sql/engine.h"
#include "runtime/base/list.h"

struct checkout;
struct pool;
struct task;

/* One statement. The caller zeroes it, fills in the first four, and frees it with sql_call_free. */
struct sql_call {
    struct sql_request request;
    bool is_last; /* ends the checkout, whatever its result */
    /* On a later turn. It may not use the pool, except to free the call. */
    void (*done)(struct sql_call *call);
    void *data;

    struct sql_result result;
    struct error *error;

    struct checkout *checkout; /* until it is done */
    struct list link;
};

/* A call that is not done is called off, which ends its checkout. Accepts NULL. */
void sql_call_free(struct sql_call *call);

struct pool_limits {
    size_t open;
    size_t idle;
};

struct pool *pool_create(const struct sql_engine *engine, void *self, struct pool_limits limits);
/* Ends every checkout with a copy of `reason`, and disconnects. `closed` may be called at once. */
void pool_close(struct pool *pool, const struct error *reason, void (*closed)(void *data),
                void *data);
/* Once it is closed, or if it was never used. */
void pool_destroy(struct pool *pool);
void pool_write_status(const struct pool *pool, struct json_writer *json);

/* Runs a call outside any transaction, or in the one that `task` opened with an earlier call of
 * this kind. `task` may be NULL. Fails, leaving the call unused, if it could only wait for ever. */
MUST_CHECK struct error *pool_submit(struct pool *pool, struct task *task, struct sql_call *call);
/* The same for a call that starts a transaction on a new checkout, which the caller releases. */
MUST_CHECK struct error *pool_begin(struct pool *pool, struct task *task, struct sql_call *call,
                                    struct checkout **checkout);

/* Fails, leaving the call unused, once the checkout has ended. Legal after the pool has gone. */
MUST_CHECK struct error *checkout_submit(struct checkout *checkout, struct sql_call *call);
bool checkout_has_ended(const struct checkout *checkout);
/* Ends it, and gives up the pointer. Accepts NULL. */
void checkout_release(struct checkout *checkout);
