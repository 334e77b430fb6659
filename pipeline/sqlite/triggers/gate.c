#include "pipeline/sqlite/triggers/gate.h"

#include "pipeline/sqlite/dbfile.h"
#include "pipeline/sqlite/query.h"

/* Among the locks of a WAL index, as its file format numbers them. */
enum { FIRST_READ_LOCK = 3, READ_LOCK_COUNT = 5 };

struct gate {
    sqlite3_file *file; /* NULL unless it holds the readers' locks */
    const sqlite3_io_methods *real;
    sqlite3_io_methods methods;
};

/* Replaces the file's xShmLock while the gate is closed. The connection holds every reader's lock
 * already, so its own requests for one are granted without being passed on. */
static int lock_while_closed(sqlite3_file *file, int offset, int count, int flags) {
    const struct gate *gate = CONTAINER_OF(file->pMethods, struct gate, methods);
    return offset >= FIRST_READ_LOCK ? SQLITE_OK : gate->real->xShmLock(file, offset, count, flags);
}

static bool close_gate(struct gate *gate, sqlite3 *handle) {
    sqlite3_file *file = dbfile_of(handle);
    if (file->pMethods->xShmLock(file, FIRST_READ_LOCK, READ_LOCK_COUNT,
                                 SQLITE_SHM_LOCK | SQLITE_SHM_EXCLUSIVE) != SQLITE_OK)
        return false;
    *gate = (struct gate){.file = file, .real = file->pMethods, .methods = *file->pMethods};
    gate->methods.xShmLock = lock_while_closed;
    file->pMethods = &gate->methods;
    return true;
}

static void open_gate(struct gate *gate) {
    if (!gate->file)
        return;
    gate->file->pMethods = gate->real;
    gate->real->xShmLock(gate->file, FIRST_READ_LOCK, READ_LOCK_COUNT,
                         SQLITE_SHM_UNLOCK | SQLITE_SHM_EXCLUSIVE);
    gate->file = NULL;
}

/* Tries once to begin an exclusive transaction. The busy handler is off, because SQLite would hold
 * a lesser lock while it waited, and that could fail the application. */
static struct error *begin_alone(struct gate *gate, sqlite3 *handle, bool is_wal,
                                 const struct interrupt *interrupt) {
    if (is_wal && !close_gate(gate, handle))
        return error_with_code(error_new(ERROR_UNAVAILABLE, "the database is in use"),
                               "SQLITE_BUSY");
    sqlite3_busy_handler(handle, NULL, NULL);
    struct error *error = sqlite_exec(handle, "BEGIN EXCLUSIVE");
    sqlite_set_interrupt(handle, interrupt);
    if (error)
        open_gate(gate);
    return error;
}

struct error *gate_write(sqlite3 *handle, const struct interrupt *interrupt, int max_wait_ms,
                         bool force, gate_fn *work, void *data) {
    bool is_wal = dbfile_in_wal(handle);
    /* Neither a sync nor a checkpoint should keep the application waiting. */
    if (is_wal)
        TRY(sqlite_exec(handle, "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0"));
    /* Each CREATE or DROP TRIGGER scans the whole schema, which had better stay in memory. */
    TRY(sqlite_exec(handle, "PRAGMA cache_size = -16384"));
    struct gate gate = {0};
    struct error *error = begin_alone(&gate, handle, is_wal, interrupt);
    for (int waited = 0; waited < max_wait_ms && error_has_code(error, "SQLITE_BUSY"); waited++) {
        error_free(error);
        TRY(interrupt_wait(interrupt, -1, 0, 1, NULL));
        error = begin_alone(&gate, handle, is_wal, interrupt);
    }
    if (force && error_has_code(error, "SQLITE_BUSY")) {
        error_free(error);
        error = sqlite_exec(handle, "BEGIN IMMEDIATE");
    }
    if (!error)
        error = query_finish(handle, work(handle, data));
    open_gate(&gate);
    error_free(sqlite_exec(handle, "PRAGMA cache_size = -2000"));
    return error;
}
