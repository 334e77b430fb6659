#include "modules/fs/operations.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/file.h"

/* Two errno values stand for this file's own refusals. */
enum { NOT_A_FILE = ENXIO, PAST_LIMIT = EOVERFLOW };

enum { LARGE_APPEND = 256 << 10 };

static void close_quietly(const int *fd) {
    int number = errno;
    if (*fd >= 0)
        close(*fd);
    errno = number;
}

#define SCOPED_FD __attribute__((cleanup(close_quietly))) int

static bool refuse(int number) {
    errno = number;
    return false;
}

static int open_beneath(int root, const char *path, int flags) {
    struct open_how how = {.flags = (unsigned)(flags | O_CLOEXEC),
                           .mode = flags & O_CREAT ? 0666 : 0,
                           .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
    return (int)syscall(SYS_openat2, root, *path ? path : ".", &how, sizeof how);
}

/* Only a regular file: opening or reading a pipe could block the worker for good. */
static int open_file(int root, const char *path, int flags, struct stat *status) {
    int fd = open_beneath(root, path, flags | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, status) != 0 || !S_ISREG(status->st_mode)) {
        if (fd >= 0)
            errno = NOT_A_FILE;
        close_quietly(&fd);
        return -1;
    }
    return fd;
}

static const char *last_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The folder that holds last_name(path). */
static int open_parent(int root, const char *path) {
    char *parent = text_copy_n(path, (size_t)(last_name(path) - path));
    int fd = open_beneath(root, parent, O_RDONLY | O_DIRECTORY);
    free(parent);
    return fd;
}

bool fs_read(int root, struct fs_request *request) {
    struct stat status;
    SCOPED_FD fd = open_file(root, request->path, O_RDONLY, &status);
    if (fd < 0)
        return false;
    int64_t left = status.st_size - request->offset;
    if (request->size >= 0 && request->size < left)
        left = request->size;
    if (left > (int64_t)request->limit)
        return refuse(PAST_LIMIT);
    for (ssize_t count = 1; left > 0 && count > 0; left -= count) {
        char *room = buffer_reserve(&request->data, (size_t)left);
        count = pread(fd, room, (size_t)left, request->offset + (off_t)request->data.size);
        if (count < 0)
            return false;
        request->data.size += (size_t)count;
    }
    return true;
}

static bool write_and_replace(int parent, const char *draft, const char *name,
                              const struct buffer *data) {
    struct stat old;
    SCOPED_FD fd = open_beneath(parent, draft, O_WRONLY | O_CREAT | O_EXCL);
    if (fd < 0)
        return false;
    bool replaces = fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
    return (!replaces || fchmod(fd, old.st_mode & 0777) == 0) &&
           file_write_all(fd, buffer_slice(data)) && fsync(fd) == 0 &&
           renameat(parent, draft, parent, name) == 0 && fsync(parent) == 0;
}

bool fs_write(int root, struct fs_request *request) {
    SCOPED_FD existing = open_beneath(root, request->path, O_PATH);
    if (existing < 0 && errno != ENOENT)
        return false;
    SCOPED_FD parent = open_parent(root, request->path);
    if (parent < 0)
        return false;
    char draft[64];
    (void)snprintf(draft, sizeof draft, ".moontail-%d.tmp", gettid());
    unlinkat(parent, draft, 0);
    if (write_and_replace(parent, draft, last_name(request->path), &request->data))
        return true;
    int number = errno;
    unlinkat(parent, draft, 0);
    return refuse(number);
}

bool fs_append(int root, struct fs_request *request) {
    struct stat status;
    SCOPED_FD fd = open_file(root, request->path, O_WRONLY | O_CREAT | O_APPEND, &status);
    if (fd < 0)
        return false;
    request->size = status.st_size + (int64_t)request->data.size;
    if (file_write_all(fd, buffer_slice(&request->data))) {
        /* The disk starts on a large append at once, so that a later sync finds less to do. */
        if (request->data.size >= LARGE_APPEND)
            (void)sync_file_range(fd, status.st_size, 0, SYNC_FILE_RANGE_WRITE);
        return true;
    }
    int number = errno;
    return refuse(ftruncate(fd, status.st_size) == 0 ? number : errno);
}

bool fs_sync(int root, struct fs_request *request) {
    SCOPED_FD fd = open_beneath(root, request->path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fsync(fd) != 0)
        return false;
    SCOPED_FD parent = open_parent(root, request->path);
    return parent >= 0 && fsync(parent) == 0;
}

bool fs_truncate(int root, struct fs_request *request) {
    struct stat status;
    SCOPED_FD fd = open_file(root, request->path, O_WRONLY, &status);
    return fd >= 0 && ftruncate(fd, request->size) == 0;
}

static void add_record(struct fs_request *request, const char *name, const struct stat *status) {
    const char *type = S_ISREG(status->st_mode)   ? "file"
                       : S_ISDIR(status->st_mode) ? "directory"
                       : S_ISLNK(status->st_mode) ? "link"
                                                  : "other";
    request->records =
        memory_resize(request->records, request->record_count + 1, sizeof *request->records);
    request->records[request->record_count++] =
        (struct fs_record){text_copy(name), type, status->st_size, status->st_mtime};
}

bool fs_stat(int root, struct fs_request *request) {
    struct stat status;
    SCOPED_FD fd = open_beneath(root, request->path, O_PATH);
    if (fd < 0 || fstat(fd, &status) != 0)
        return false;
    add_record(request, last_name(request->path), &status);
    return true;
}

static bool read_records(DIR *folder, struct fs_request *request) {
    size_t used = 0;
    for (const struct dirent *item; (errno = 0, item = readdir(folder));) {
        struct stat status;
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0)
            continue;
        used += sizeof(struct fs_record) + item->d_reclen;
        if (used > request->limit)
            return refuse(PAST_LIMIT);
        if (fstatat(dirfd(folder), item->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            add_record(request, item->d_name, &status);
        else if (errno != ENOENT)
            return false;
    }
    return errno == 0;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct fs_record *)a)->name, ((const struct fs_record *)b)->name);
}

bool fs_list(int root, struct fs_request *request) {
    int fd = open_beneath(root, request->path, O_RDONLY | O_DIRECTORY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        close_quietly(&fd);
        return false;
    }
    int number = read_records(folder, request) ? 0 : errno;
    closedir(folder);
    if (request->records)
        qsort(request->records, request->record_count, sizeof *request->records, by_name);
    return number == 0 || refuse(number);
}

bool fs_rename(int root, struct fs_request *request) {
    SCOPED_FD from = open_parent(root, request->path);
    SCOPED_FD to = from < 0 ? -1 : open_parent(root, request->target);
    return to >= 0 &&
           renameat(from, last_name(request->path), to, last_name(request->target)) == 0 &&
           fsync(to) == 0 && fsync(from) == 0;
}

bool fs_remove(int root, struct fs_request *request) {
    const char *name = last_name(request->path);
    SCOPED_FD parent = open_parent(root, request->path);
    return parent >= 0 &&
           (unlinkat(parent, name, 0) == 0 ||
            (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0)) &&
           fsync(parent) == 0;
}

static bool ensure_folder(int root, const char *path) {
    SCOPED_FD existing = open_beneath(root, path, O_PATH | O_DIRECTORY);
    if (existing >= 0 || errno != ENOENT)
        return existing >= 0;
    SCOPED_FD parent = open_parent(root, path);
    return parent >= 0 && mkdirat(parent, last_name(path), 0777) == 0 && fsync(parent) == 0;
}

bool fs_mkdir(int root, struct fs_request *request) {
    for (char *slash = request->path; (slash = strchr(slash, '/')); slash++) {
        *slash = '\0';
        bool made = ensure_folder(root, request->path);
        *slash = '/';
        if (!made)
            return false;
    }
    return ensure_folder(root, request->path);
}

static struct error *describe_failure(const char *verb, const char *path) {
    switch (errno) {
    case EXDEV:
        return error_new(ERROR_PERMISSION_DENIED,
                         "cannot %s %s: a path leads outside the directory", verb, path);
    case NOT_A_FILE:
        return error_new(ERROR_INVALID, "cannot %s %s: it is not a regular file", verb, path);
    case PAST_LIMIT:
        return error_new(ERROR_INVALID, "cannot %s %s: it is larger than the script's memory_limit",
                         verb, path);
    case ENOTEMPTY:
        return error_new(ERROR_CONFLICT, "cannot %s %s: the folder is not empty", verb, path);
    default:
        return error_from_errno("cannot %s %s", verb, path);
    }
}

struct error *fs_run(fs_operation *operation, const char *verb, struct fs_request *request) {
    SCOPED_FD root = open(request->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return error_from_errno("cannot open %s", request->directory);
    return operation(root, request) ? NULL : describe_failure(verb, request->path);
}

void fs_request_free(struct fs_request *request) {
    for (size_t i = 0; i < request->record_count; i++)
        free(request->records[i].name);
    free(request->records);
    buffer_free(&request->data);
    free(request->directory);
    free(request->path);
    free(request->target);
}
