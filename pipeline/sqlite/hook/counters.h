/* Keeps capture's own writes out of last_insert_rowid(), changes() and total_changes(). SQLite
 * cannot set the last two, so the connection gets functions of those names that
 * leave our writes out. */
#pragma once

#include "data/sqlite/sqlite.h"

/* As the user should see them. */
struct counts {
    int64_t last_rowid;
    int64_t changes;
    int64_t total_changes;
};

struct counters {
    struct counts user;  /* just before our last write */
    struct counts after; /* as SQLite had them just after it */
};

MUST_CHECK struct error *counters_attach(struct counters *counters, sqlite3 *handle);
/* Our own writes go between these two. */
struct counts counters_pause(const struct counters *counters, sqlite3 *handle);
void counters_resume(struct counters *counters, sqlite3 *handle, struct counts before);
