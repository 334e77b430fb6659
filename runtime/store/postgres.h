/* The back end that keeps stores in the Postgres of `state_url`, in tables whose names begin with
 * moontail_state_. A transaction that reads nothing takes one round trip. */
#pragma once

#include "runtime/store/term.h"

#define REMOTE_PREFIX "moontail_state_"

struct remote {
    const char *url;
    struct term term; /* every write checks that it is still the current one */
    /* Called on any thread when the term is over, or must be ended because a write may or may not
     * commit. Only a new term shuts such a write out. */
    void (*lost)(const struct error *cause);
};

/* Set once, before any store is opened. `remote` outlives them all. */
void remote_set(const struct remote *remote);
/* NULL without a `state_url`, and on a standby. */
const struct remote *remote_get(void);

/* The journal of that source, or the state store for NULL. It connects when it is used. */
struct store *remote_open(const char *source_id);
