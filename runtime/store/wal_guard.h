/* Keeps moontail's connections out of the WAL-reset race of SQLite 3.7.0 to 3.51.2
 * (https://sqlite.org/wal.html#walresetbug). A checkpoint reads the WAL's header, a writer starts
 * the WAL again from its first frame, and the checkpoint then marks the new frames as copied. They
 * never reach the database. A connection of ours could play either part:
 *
 * - As the checkpoint, it gives up if the WAL was reset after it began, as later versions do.
 * - As the writer, it resets the WAL only while no checkpoint runs, and otherwise appends to it.
 *   That checkpoint may be the application's, so this is needed whichever SQLite moontail has.
 *
 * The checkpoint of the last connection to close needs neither, since it locks out all others. */
#pragma once

/* Wraps SQLite's default VFS. Call it once, before any database is opened. */
void wal_guard_install(void);
