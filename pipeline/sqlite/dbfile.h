/* The files under a connection: the database, and its WAL or rollback journal. */
#pragma once

#include "data/sqlite/sqlite.h"

/* Whether the database is in WAL mode. The handle must have read it before. This takes no lock. */
bool dbfile_in_wal(sqlite3 *handle);
/* The handle's main file. */
sqlite3_file *dbfile_of(sqlite3 *handle);
/* Syncs whatever has been committed to the handle's file, even by a writer that does not sync.
 * Otherwise the journal could hold a change that the database loses when the power fails. */
MUST_CHECK struct error *dbfile_sync(sqlite3 *handle);
/* Syncs a folder, or a file other than a database or its -shm file, if it exists. */
MUST_CHECK struct error *dbfile_sync_path(const char *path);
