/* The inside of a `db.sql.sqlite` entry: its one connection, which several threads share under two
 * locks. A thread holds the turn for a whole transaction. It holds `handle_lock` only while it uses
 * the handle, from sqlite_database_pause to sqlite_database_resume. */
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

/* Call these between sqlite_database_pause and sqlite_database_resume. Each does nothing if the
 * connection is already open, or closed. */
MUST_CHECK struct error *sqlite_database_open(struct sqlite_database *database);
void sqlite_database_close(struct sqlite_database *database);
