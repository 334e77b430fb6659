/* File operations that cannot leave a directory. They block, so they run on a worker. The kernel
 * resolves each path (openat2 with RESOLVE_BENEATH), so no `..` or symbolic link leads outside. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct fs_record {
    char *name;
    const char *type; /* "file", "directory", "link" or "other" */
    int64_t size;
    int64_t modified; /* seconds since 1970 */
};

/* An operation's arguments and results. It owns them all. */
struct fs_request {
    char *directory;
    char *path;
    char *target;       /* rename */
    struct buffer data; /* to write, or read */
    int64_t offset;     /* read */
    int64_t size;       /* read: the most, or -1 for all; truncate: the new; append: the result */
    size_t limit;       /* the most bytes that a result may take */
    struct fs_record *records;
    size_t record_count;
};

/* `root` is the open directory. False, with errno set, on failure. */
typedef bool fs_operation(int root, struct fs_request *request);

fs_operation fs_read, fs_write, fs_append, fs_sync, fs_truncate, fs_stat, fs_list, fs_rename,
    fs_remove, fs_mkdir;

/* `verb` is for the message: "read". */
MUST_CHECK struct error *fs_run(fs_operation *operation, const char *verb,
                                struct fs_request *request);
void fs_request_free(struct fs_request *request);
