/* The files under a connection: the database, and its WAL or rollback journal. */
#pragma once

#include "data/sqlite/sqlite.h"

/* For a handle that has read its database. It takes no lock. */
bool dbfile_in_wal(sqlite3 *handle);
/* The handle's main file. */
sqlite3_file *dbfile_of(sqlite3 *handle);
/* Puts on disk whatever has been committed to the handle's file, also by a writer that does not
 * sync. Nothing that a power loss could take back may reach the journal. */
MUST_CHECK struct error *dbfile_sync(sqlite3 *handle);
/* Syncs a folder, or a file other than a database or its -shm file, if it exists. */
MUST_CHECK struct error *dbfile_sync_path(const char *path);
