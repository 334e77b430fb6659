/* A `cdc.projection` entry. C gathers changes into routes and runs the entry's life; what touches
 * the database is the Lua in engine/, which shares a script with the user's code.
 *
 *   subscription ─▶ routes ─▶ derive ─▶ targets ─▶ lock, recompute, commit ─▶ checkpoint
 */
#pragma once

#include "consumers/projection/routes.h"
#include "consumers/subscription/consumer_entry.h"
#include "runtime/base/list.h"
#include "runtime/script/script.h"

struct projection {
    struct consumer_entry lifecycle;
    bool is_input; /* it reads an input, and not a source */
    struct routes *routes;
    struct script *script; /* NULL unless it has started, or a command needs it */
    struct list method_calls;
    const struct batch *batch;
    struct error *coverage_error; /* from the last coverage_check, or NULL */

    /* As the engine last reported them. */
    char *status; /* its fields, as a JSON object */
    char *error;
    char *backfill;
    bool backfill_runs;
    bool backfill_needed;
};

/* NULL unless it is open and not closing. */
static inline struct subscription *projection_subscription(const struct projection *projection) {
    return projection->lifecycle.phase == CONSUMER_SUBSCRIBED ? projection->lifecycle.subscription
                                                              : NULL;
}

/* One call of a method of the engine, as a task. */
struct method_call {
    struct projection *projection;
    const char *method;
    /* Pushes the arguments, and says how many; may be NULL. */
    int (*push)(lua_State *L, struct method_call *method_call);
    /* Called once, and owns `error`. `answer` is the string that the method returned, or NULL. */
    void (*done)(struct method_call *method_call, struct error *error);
    void *data;
    subscription_done_fn *then; /* for `done`, if it has a caller to answer */

    char *answer;
    struct task *task;
    struct list link;
};

/* projection.c */

extern const struct kind projection_kind;

/* module.c */

struct control_call;
/* Answers `call` for the projection that its parameter "id" names: with an error that names the
 * targets that have drifted or, with the flag "repair", once only those are recomputed. */
void projection_verify(struct control_call *call);

/* method_call.c */

/* Copies `method_call` and runs it, making the script and the engine first if there are none.
 * `done` may be called at once, and then this returns NULL. */
struct method_call *method_call_start(const struct method_call *method_call);
/* Destroys the script, and ends every method_call with a copy of `reason`. */
void method_calls_abort(struct projection *projection, const struct error *reason);
