/* The one connection of a `db.sql.sqlite` entry, as a source on it sees it. Scripts' statements and
 * transactions take turns on it, and a source takes its turns among them. */
#pragma once

#include <sqlite3.h>

#include "runtime/host/entry.h"
#include "runtime/loop/interrupt.h"

struct sqlite_database;

/* Told of every statement that a script runs, on the thread that holds the connection. */
struct sqlite_observer {
    /* Before the statement is prepared or run. A failure refuses the statement. */
    struct error *(*before)(struct sqlite_observer *observer, sqlite3 *handle);
    /* After it is reset, whatever its result. Takes the statement's error, or NULL, and returns the
     * one that the script gets. */
    struct error *(*after)(struct sqlite_observer *observer, sqlite3 *handle, struct error *error);
    struct sqlite_observer *next;
};

/* On the loop. The pointer holds for an entry that refers to this one. */
struct sqlite_database *sqlite_database_of(const struct entry *entry);

/* Any thread may call the rest. */

/* NULL for `:memory:`. */
const char *sqlite_database_path(const struct sqlite_database *database);

/* Adding does not block, and takes effect from the next statement. Remove while borrowing. */
void sqlite_database_observe(struct sqlite_database *database, struct sqlite_observer *observer);
void sqlite_database_unobserve(struct sqlite_database *database, struct sqlite_observer *observer);

/* Blocks until no script's statement or transaction holds the connection, and lends it to the calling
 * thread, which is not the loop's. */
MUST_CHECK struct error *sqlite_database_borrow(struct sqlite_database *database,
                                                const struct interrupt *interrupt,
                                                sqlite3 **handle);
void sqlite_database_return(struct sqlite_database *database);
