/* Reading a database that has a rollback journal without making its writers wait.
 *
 * An open read transaction gives up its lock, and after each page that it reads, looks whether the
 * file has been written since. From then on its statements fail with the code SQLITE_BUSY, so every
 * row that they gave was as the transaction first saw it. */
#pragma once

#include <time.h>

#include "data/sqlite/sqlite.h"

/* A commit writes the header's change counter before any other page. A transaction that outgrows
 * its cache writes pages earlier, which only the file's time shows. That time may be too coarse to
 * show it, so use the rows only where a wrong one costs no more than needless work. */
struct file_stamp {
    char change_counter[4];
    struct timespec modified;
};

struct unlocked {
    sqlite3 *handle;
    const sqlite3_io_methods *real;
    sqlite3_io_methods methods;
    struct file_stamp stamp;
};

/* The handle's transaction must have read something, and must not write. */
MUST_CHECK struct error *unlocked_begin(struct unlocked *unlocked, sqlite3 *handle);
/* The transaction has no lock after this either, so end it before any other statement. */
void unlocked_end(struct unlocked *unlocked);
