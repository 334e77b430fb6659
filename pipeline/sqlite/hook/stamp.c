#include "pipeline/sqlite/hook/stamp.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/entry/host.h"

enum { MOST_STAMP_BYTES = 1024 };

static char *stamp_path(const char *tag) {
    return text_format("%s/sqlite-%s.stamp", host_state_dir(), tag);
}

/* An empty WAL counts as none, since a mere reader creates one. */
static char *describe_files(const char *path) {
    struct stat file = {0}, wal = {0};
    char *wal_path = text_format("%s-wal", path);
    stat(path, &file);
    if (stat(wal_path, &wal) != 0 || wal.st_size == 0)
        wal = (struct stat){0};
    free(wal_path);
    return text_format("%lld@%lld.%09ld,%lld@%lld.%09ld", (long long)file.st_size,
                       (long long)file.st_mtim.tv_sec, file.st_mtim.tv_nsec, (long long)wal.st_size,
                       (long long)wal.st_mtim.tv_sec, wal.st_mtim.tv_nsec);
}

struct error *stamp_save(const char *tag, const char *path) {
    char *stamp = stamp_path(tag), *files = describe_files(path);
    int fd = open(stamp, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool is_saved = fd >= 0 && file_write_all(fd, slice_of(files));
    struct error *error = is_saved ? NULL : error_from_errno("cannot write %s", stamp);
    if (fd >= 0)
        close(fd);
    free(stamp);
    free(files);
    return error;
}

/* A stamp is empty if the host died in the middle of saving it. */
enum stamp_verdict stamp_compare(const char *tag, const char *path) {
    char *stamp = stamp_path(tag), *files = describe_files(path);
    struct buffer saved = {0};
    struct error *absent = file_read(stamp, MOST_STAMP_BYTES, &saved);
    enum stamp_verdict verdict = STAMP_MISSING;
    if (!absent && saved.size)
        verdict = slice_equal(buffer_slice(&saved), slice_of(files)) ? STAMP_FITS : STAMP_OUTDATED;
    error_free(absent);
    buffer_free(&saved);
    free(stamp);
    free(files);
    return verdict;
}

void stamp_remove(const char *tag) {
    char *stamp = stamp_path(tag);
    unlink(stamp);
    free(stamp);
}
