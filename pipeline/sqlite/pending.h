/* The names of the tables that scans and snapshots may not read yet, because the host is still
 * computing their first BLOB sums (sums.h). The capture thread changes the set, and any thread may
 * ask about it. */
#pragma once

#include <pthread.h>

#include "runtime/base/map.h"
#include "runtime/loop/interrupt.h"

/* What a scan or a snapshot says that it is waiting for. */
#define AWAITS_BLOB_SUMS "the first reading of the table"

struct pending_tables {
    pthread_mutex_t lock;
    struct map names;
    bool is_stalled; /* capture has stopped, so no table will leave the set until it starts again */
    int64_t refused_ms; /* when a reader last found its table in the set */
};

void pending_tables_init(struct pending_tables *pending);
void pending_tables_free(struct pending_tables *pending);

void pending_tables_add(struct pending_tables *pending, const char *table);
/* Makes the keys of `names` the whole set, and takes ownership of that map. */
void pending_tables_replace(struct pending_tables *pending, struct map names);
/* Says that capture has stopped. That holds until the next pending_tables_replace. */
void pending_tables_stall(struct pending_tables *pending);

/* Blocks until the table is not in the set. It fails if capture stops first. */
MUST_CHECK struct error *pending_tables_wait(struct pending_tables *pending, const char *table,
                                             const struct interrupt *interrupt);
/* For a reader that will wait if the answer is yes. */
bool pending_tables_has(struct pending_tables *pending, const char *table);
bool pending_tables_is_empty(struct pending_tables *pending);
/* Whether a reader is waiting. */
bool pending_tables_is_wanted(struct pending_tables *pending);
