/* What everything that touches a user's SQLite database shares: opening it, errors, names and
 * values. Calls block, and one thread at a time uses a handle. */
#pragma once

#include <sqlite3.h>

#include "data/value/value.h"
#include "runtime/loop/interrupt.h"

enum { SQLITE_LOCK_WAIT_MS = 5000 };

/* Opens a file, or `:memory:` for a NULL path, with a sync at each commit. `access` is
 * SQLITE_OPEN_READONLY or SQLITE_OPEN_READWRITE, to which SQLITE_OPEN_CREATE may be added. A file
 * that this creates uses WAL; any other keeps its journal mode. Close it with sqlite3_close_v2. */
MUST_CHECK struct error *sqlite_open(const char *path, int access, sqlite3 **handle);

/* Makes running statements, and waits for another connection's lock, end once `interrupt` is
 * raised. It must outlive the handle, or be replaced; NULL is never raised. A lock is waited for at
 * most SQLITE_LOCK_WAIT_MS either way. */
void sqlite_set_interrupt(sqlite3 *handle, const struct interrupt *interrupt);

/* The handle's last failure. Its `code` is the primary result code's name, such as SQLITE_BUSY, and
 * the detail `extended_code` is the extended one's number. */
struct error *sqlite_error(sqlite3 *handle) __attribute__((returns_nonnull));
/* NULL if `result` is SQLITE_OK, SQLITE_ROW or SQLITE_DONE; otherwise sqlite_error. */
MUST_CHECK struct error *sqlite_check(sqlite3 *handle, int result);

/* Runs statements that have no parameters, and drops their rows. */
MUST_CHECK struct error *sqlite_exec(sqlite3 *handle, const char *sql);
MUST_CHECK struct error *sqlite_prepare(sqlite3 *handle, const char *sql, sqlite3_stmt **statement);

/* Appends `"name"`, with inner quotes doubled. */
void sqlite_put_identifier(struct buffer *out, const char *name);

/* Appends a value by its storage class, which it returns. */
int sqlite_put_value(struct buffer *out, sqlite3_value *value);
/* Appends every column of the statement's current row. */
void sqlite_put_row(struct buffer *out, sqlite3_stmt *statement);
/* Binds parameter `index`, from 1. The value's bytes must last until it is unbound. Booleans become
 * 0 and 1, and arrays JSON text. NaN, which SQLite would store as NULL, becomes the text `NaN`. */
int sqlite_bind_value(sqlite3_stmt *statement, int index, struct value value);
