/* Writing to an application's database without giving it "database is locked".
 *
 * A busy timeout does not save a transaction that reads and then writes: it fails at once if
 * another connection has written in between. So moontail writes only at a moment when no other
 * connection has a transaction, and keeps new ones from starting until it is done. With a rollback
 * journal that is BEGIN EXCLUSIVE. In WAL mode it takes every reader's lock, as a checkpoint does;
 * SQLite then makes a new reader wait by itself, with no need for a busy timeout. */
#pragma once

#include "pipeline/sqlite/query.h"

typedef struct error *gate_fn(sqlite3 *handle, void *data);

/* Runs `work` in a write transaction, having waited at most `max_wait_ms` for such a moment. If
 * none came it fails with the code SQLITE_BUSY, or with `force` takes the write lock as anyone
 * would. */
MUST_CHECK struct error *gate_write(sqlite3 *handle, const struct interrupt *interrupt,
                                    int max_wait_ms, bool force, gate_fn *work, void *data);
