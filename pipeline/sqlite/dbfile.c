#include "pipeline/sqlite/dbfile.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

bool dbfile_in_wal(sqlite3 *handle) {
    sqlite3_filename name = sqlite3_db_filename(handle, "main");
    return *name && access(sqlite3_filename_wal(name), F_OK) == 0;
}

sqlite3_file *dbfile_of(sqlite3 *handle) {
    sqlite3_file *file;
    sqlite3_file_control(handle, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    return file;
}

/* Closing a file drops all of this process's POSIX locks on it. So this must never be used on the
 * database or its -shm file. */
static struct error *sync_path(const char *path, bool *exists) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    *exists = fd >= 0;
    if (fd < 0)
        return errno == ENOENT ? NULL : error_from_errno("cannot open %s", path);
    struct error *error = fdatasync(fd) == 0 ? NULL : error_from_errno("cannot sync %s", path);
    close(fd);
    return error;
}

struct error *dbfile_sync_path(const char *path) {
    bool exists;
    return sync_path(path, &exists);
}

/* With a rollback journal, a commit is the emptying or the deletion of that journal. */
static struct error *sync_rollback_journal(const char *journal) {
    TRY(dbfile_sync_path(journal));
    char *copy = text_copy(journal);
    struct error *error = dbfile_sync_path(dirname(copy));
    free(copy);
    return error;
}

struct error *dbfile_sync(sqlite3 *handle) {
    sqlite3_filename name = sqlite3_db_filename(handle, "main");
    bool has_wal;
    TRY(sync_path(sqlite3_filename_wal(name), &has_wal));
    sqlite3_file *file = dbfile_of(handle);
    if (file->pMethods->xSync(file, SQLITE_SYNC_NORMAL | SQLITE_SYNC_DATAONLY) != SQLITE_OK)
        return error_new(ERROR_UNAVAILABLE, "cannot sync %s", name);
    return has_wal ? NULL : sync_rollback_journal(sqlite3_filename_journal(name));
}
