/* A blocking connection to the Postgres of `state_url`, for one thread at a time. Statements are
 * queued, and link_sync sends them and reads their results in one round trip. Any failure closes
 * the connection, and with it an open transaction. */
#pragma once

#include <libpq-fe.h>

#include "runtime/store/store.h"

/* The code of an error after which it is unknown what the server did with the queue. */
#define LINK_LOST "STORE_UNREACHABLE"

/* Set the first two in a zeroed link. */
struct link {
    const char *url;
    int timeout_ms;    /* how long the server may be silent */
    PGconn *raw;       /* NULL while closed */
    bool has_failed;   /* to queue something */
    unsigned silences; /* how many links had gone silent when this one connected */
    struct prepared_name *prepared;
    size_t prepared_count;
};

/* For a link with nothing queued: connects, unless the session is still there. */
MUST_CHECK struct error *link_open(struct link *link);
void link_close(struct link *link);

/* Queues a statement, which is prepared once and found again by the address of `sql`. Unless
 * `prefix` is NULL, it is translated as dialect.h says. `parameters` may be NULL. */
void link_queue(struct link *link, const char *sql, const char *prefix,
                const struct store_row *parameters);
/* Queues statements that have no parameters and no results. */
void link_queue_script(struct link *link, const char *sql);
/* Calls `each`, which may be NULL, for the rows of the last statement. It may use the link. */
MUST_CHECK struct error *link_sync(struct link *link, row_fn *each, void *data);
