/* The names of the tables that scans and snapshots may not read yet, because the host is still
 * computing their first BLOB sums (sums.h). The capture thread changes the set, and any thread may
 * ask about it. */
#pragma once

#include <pthread.h>

#include "runtime/base/map.h"

/* What a scan or a snapshot says that it is waiting for. */
#define AWAITS_BLOB_SUMS "the first reading of the table's BLOBs"

struct pending_tables {
    pthread_mutex_t lock;
    struct map names;
};

void pending_tables_init(struct pending_tables *pending);
void pending_tables_free(struct pending_tables *pending);

void pending_tables_add(struct pending_tables *pending, const char *table);
/* Makes the keys of `names` the whole set, and takes ownership of that map. */
void pending_tables_replace(struct pending_tables *pending, struct map names);

bool pending_tables_has(struct pending_tables *pending, const char *table);
bool pending_tables_is_empty(struct pending_tables *pending);
