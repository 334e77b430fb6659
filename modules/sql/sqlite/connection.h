/* The inside of a `db.sql.sqlite` entry: its one connection, and the turns that threads take on it.
 * A turn lasts for a whole transaction; the handle is touched only while it is paused. */
#pragma once

#include <pthread.h>

#include "data/sqlite/shared.h"
#include "modules/sql/cache.h"

struct sqlite_database {
    char *path;
    _Atomic(struct sqlite_observer *) observer;

    pthread_mutex_t turn_lock;
    pthread_cond_t turn_ended;
    struct list waiters;
    bool taken;

    pthread_mutex_t handle_lock;
    sqlite3 *handle;
    struct statement_cache cache;
    bool runs_script;

    /* For the thread that runs scripts' statements. */
    const struct interrupt *interrupt;
    bool has_turn;
};

/* `path` is NULL for `:memory:`. */
struct sqlite_database *sqlite_database_create(const char *path);
void sqlite_database_destroy(struct sqlite_database *database);

MUST_CHECK struct error *sqlite_database_take_turn(struct sqlite_database *database,
                                                   const struct interrupt *interrupt,
                                                   int timeout_ms);
void sqlite_database_end_turn(struct sqlite_database *database);

/* While paused. Each does nothing if that is how the connection is already. */
MUST_CHECK struct error *sqlite_database_open(struct sqlite_database *database);
void sqlite_database_close(struct sqlite_database *database);
