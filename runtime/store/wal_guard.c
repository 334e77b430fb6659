#include "runtime/store/wal_guard.h"

#include <sqlite3.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The locks and the header of a WAL index, as https://sqlite.org/walformat.html gives them. */
enum { WRITE_LOCK = 0, CHECKPOINT_LOCK = 1, FIRST_READ_LOCK = 3 };
enum { INDEX_BLOCK_BYTES = 32768, SALT_OFFSET = 32 };

/* The state of one guarded file. It is stored after the real VFS's sqlite3_file, in the same
 * allocation. */
struct guard {
    sqlite3_io_methods methods;
    const sqlite3_io_methods *real;
    bool checkpointing;
    uint64_t salt; /* as the checkpoint found it; each reset changes it */
};

static sqlite3_vfs *real_vfs;

static struct guard *guard_of(sqlite3_file *file) {
    return (struct guard *)((char *)file + real_vfs->szOsFile);
}

static uint64_t read_salt(const struct guard *guard, sqlite3_file *file) {
    volatile void *index = NULL;
    guard->real->xShmMap(file, 0, INDEX_BLOCK_BYTES, false, &index);
    guard->real->xShmBarrier(file);
    return index ? ((volatile uint64_t *)index)[SALT_OFFSET / sizeof(uint64_t)] : 0;
}

static int unlock(const struct guard *guard, sqlite3_file *file, int offset, int count) {
    return guard->real->xShmLock(file, offset, count, SQLITE_SHM_UNLOCK | SQLITE_SHM_EXCLUSIVE);
}

/* A writer takes several readers' locks at once only to reset the WAL. If it is refused them, it
 * appends. With `flags` that unlock, this gives both up again. */
static int lock_for_reset(const struct guard *guard, sqlite3_file *file, int offset, int count,
                          int flags) {
    int result = guard->real->xShmLock(file, CHECKPOINT_LOCK, 1, flags);
    if (result != SQLITE_OK)
        return result;
    result = guard->real->xShmLock(file, offset, count, flags);
    if (result != SQLITE_OK)
        unlock(guard, file, CHECKPOINT_LOCK, 1);
    return result;
}

/* A checkpoint reads the header after it has its own lock, and the writer's if it takes that. It
 * copies frames under the first reader's lock, which rules out a reset from then on. If it is
 * refused that lock, it ends without an error and without copying. */
static int lock_for_checkpoint(struct guard *guard, sqlite3_file *file, int offset, int flags) {
    int result = guard->real->xShmLock(file, offset, 1, flags);
    if (result != SQLITE_OK)
        return result;
    if (offset != FIRST_READ_LOCK) {
        guard->checkpointing = true;
        guard->salt = read_salt(guard, file);
    } else if (read_salt(guard, file) != guard->salt) {
        unlock(guard, file, offset, 1);
        return SQLITE_BUSY;
    }
    return SQLITE_OK;
}

static int shm_lock(sqlite3_file *file, int offset, int count, int flags) {
    struct guard *guard = guard_of(file);
    bool takes = flags == (SQLITE_SHM_LOCK | SQLITE_SHM_EXCLUSIVE);
    bool is_checkpoint_lock = offset == CHECKPOINT_LOCK && count == 1;
    if (offset >= FIRST_READ_LOCK && count > 1 && !guard->checkpointing)
        return lock_for_reset(guard, file, offset, count, flags);
    if (takes && (is_checkpoint_lock ||
                  (guard->checkpointing && (offset == WRITE_LOCK || offset == FIRST_READ_LOCK))))
        return lock_for_checkpoint(guard, file, offset, flags);
    if (is_checkpoint_lock)
        guard->checkpointing = false;
    return guard->real->xShmLock(file, offset, count, flags);
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags,
                     int *out_flags) {
    (void)vfs;
    int result = real_vfs->xOpen(real_vfs, name, file, flags, out_flags);
    if (result == SQLITE_OK && (flags & SQLITE_OPEN_MAIN_DB)) {
        struct guard *guard = guard_of(file);
        *guard = (struct guard){.methods = *file->pMethods, .real = file->pMethods};
        guard->methods.xShmLock = shm_lock;
        file->pMethods = &guard->methods;
    }
    return result;
}

void wal_guard_install(void) {
    static sqlite3_vfs guarded;
    real_vfs = sqlite3_vfs_find(NULL);
    guarded = *real_vfs;
    guarded.zName = "moontail";
    guarded.szOsFile += sizeof(struct guard);
    guarded.xOpen = open_file;
    sqlite3_vfs_register(&guarded, true);
}
