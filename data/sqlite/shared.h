/* The one connection of a `db.sql.sqlite` entry, as a source on it sees it. Scripts' statements and
 * transactions take turns on it, and a source takes its turns among them. */
#pragma once

#include <sqlite3.h>

#include "runtime/entry/entry.h"
#include "runtime/loop/interrupt.h"

struct sqlite_database;

/* Told of every statement that a script runs, on the thread that holds the connection. The database
 * owns it, so it outlives a source that a reload replaces. */
struct sqlite_observer {
    /* Before the statement is prepared or run. A failure refuses the statement. */
    struct error *(*before)(struct sqlite_observer *observer, sqlite3 *handle);
    /* After it is reset, whatever its result. Takes the statement's error, or NULL, and returns the
     * one that the script gets. */
    struct error *(*after)(struct sqlite_observer *observer, sqlite3 *handle, struct error *error);
    /* Just before the connection closes. */
    void (*closing)(struct sqlite_observer *observer, sqlite3 *handle);
    /* On the loop, when the database is freed. */
    void (*release)(struct sqlite_observer *observer);
};

/* On the loop. The pointer stays valid for as long as the caller's entry, which must refer to this
 * one. */
struct sqlite_database *sqlite_database_of(const struct entry *entry);
/* On the loop, at most once. It takes effect from the next statement. */
void sqlite_database_observe(struct sqlite_database *database, struct sqlite_observer *observer);

/* Any thread may call the rest, but the loop's may not borrow or pause. */

/* NULL for `:memory:`. */
const char *sqlite_database_path(const struct sqlite_database *database);
/* NULL if there is none. */
struct sqlite_observer *sqlite_database_observer(struct sqlite_database *database);

/* Blocks until no script's statement or transaction holds the connection, and lends it to the
 * calling thread. ERROR_TIMEOUT after `timeout_ms`, unless that is -1; ERROR_UNAVAILABLE if it is
 * not open. */
MUST_CHECK struct error *sqlite_database_borrow(struct sqlite_database *database,
                                                const struct interrupt *interrupt, int timeout_ms,
                                                sqlite3 **handle);
void sqlite_database_return(struct sqlite_database *database);

/* Locks the connection between two statements. It waits only for the running statement or a
 * borrower, so a script's transaction may be open. Returns the handle, or NULL if it is closed.
 * Call sqlite_database_resume either way. */
sqlite3 *sqlite_database_pause(struct sqlite_database *database);
void sqlite_database_resume(struct sqlite_database *database);
