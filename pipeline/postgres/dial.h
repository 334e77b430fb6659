/* Opens a replication connection on a thread of its own. Capture and snapshots each need one beside
 * an ordinary connection, and so wait for the two at once. */
#pragma once

#include <pthread.h>

#include "data/postgres/connection.h"

struct pg_dial {
    const cJSON *config;
    const struct interrupt *interrupt;
    pthread_t thread;
    bool has_thread;
    struct pg_connection *link;
    struct error *error;
};

void pg_dial_start(struct pg_dial *dial, const cJSON *config, const struct interrupt *interrupt);
/* Waits for the connection; every pg_dial_start needs this call. `meanwhile` is the outcome of the
 * work that the caller did in between, and is returned in preference to the dial's own error. The
 * caller closes `*link`, even after an error. */
MUST_CHECK struct error *pg_dial_finish(struct pg_dial *dial, struct error *meanwhile,
                                        struct pg_connection **link);
