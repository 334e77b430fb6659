#include "pipeline/sqlite/triggers/unlocked.h"

#include <sys/stat.h>

#include "pipeline/sqlite/dbfile.h"

enum { CHANGE_COUNTER_OFFSET = 24 };

static bool take_stamp(const struct unlocked *unlocked, sqlite3_file *file,
                       struct file_stamp *stamp) {
    struct stat status;
    if (stat(sqlite3_db_filename(unlocked->handle, "main"), &status) != 0)
        return false;
    stamp->modified = status.st_mtim;
    return unlocked->real->xRead(file, stamp->change_counter, sizeof stamp->change_counter,
                                 CHANGE_COUNTER_OFFSET) == SQLITE_OK;
}

static bool is_unchanged(const struct unlocked *unlocked, sqlite3_file *file) {
    const struct file_stamp *was = &unlocked->stamp;
    struct file_stamp now;
    return take_stamp(unlocked, file, &now) && now.modified.tv_sec == was->modified.tv_sec &&
           now.modified.tv_nsec == was->modified.tv_nsec &&
           memcmp(now.change_counter, was->change_counter, sizeof now.change_counter) == 0;
}

/* Replaces the file's xRead. */
static int read_if_unchanged(sqlite3_file *file, void *data, int size, sqlite3_int64 offset) {
    const struct unlocked *unlocked = CONTAINER_OF(file->pMethods, struct unlocked, methods);
    int result = unlocked->real->xRead(file, data, size, offset);
    return is_unchanged(unlocked, file) ? result : SQLITE_BUSY;
}

struct error *unlocked_begin(struct unlocked *unlocked, sqlite3 *handle) {
    sqlite3_file *file = dbfile_of(handle);
    *unlocked =
        (struct unlocked){.handle = handle, .real = file->pMethods, .methods = *file->pMethods};
    if (!take_stamp(unlocked, file, &unlocked->stamp))
        return error_from_errno("cannot read %s", sqlite3_db_filename(handle, "main"));
    unlocked->methods.xRead = read_if_unchanged;
    file->pMethods = &unlocked->methods;
    unlocked->real->xUnlock(file, SQLITE_LOCK_NONE);
    return NULL;
}

/* The pages are dropped from the cache, so that no later transaction can meet a wrong one. */
void unlocked_end(struct unlocked *unlocked) {
    dbfile_of(unlocked->handle)->pMethods = unlocked->real;
    sqlite3_db_release_memory(unlocked->handle);
}
