/* The state store: the one store of checkpoints, logs and whatever else modules keep. It has its
 * own thread, and requests that wait together share one transaction and one sync. */
#pragma once

#include "runtime/base/list.h"
#include "runtime/store/store.h"

/* Embed it, set the two functions, and keep it alive until `done`. */
struct state_request {
    /* On the store's thread, inside a transaction. If it fails, its own writes are undone. */
    struct error *(*run)(struct state_request *request, struct store *store);
    /* On the loop, in the order of submission, once the writes are synced. Owns `error`. */
    void (*done)(struct state_request *request, struct error *error);
    struct list link;
    struct error *error;
};

/* Opens and verifies the store, and applies every module's migrations. It blocks: the host calls it
 * once it leads. `path` is for a host without a `state_url`. */
MUST_CHECK struct error *state_open(const char *path);
MUST_CHECK struct error *state_migrate(struct store *store);
/* Closes it once every request is done. */
void state_close(void);

/* On a standby the request waits until the host leads, or is canceled when it stops. */
void state_submit(struct state_request *request);
