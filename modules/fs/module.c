/* The kind `fs.directory`. */
#include "runtime/entry/module.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "modules/fs/binding.h"
#include "runtime/base/file.h"
#include "runtime/entry/check.h"
#include "runtime/loop/worker.h"

/* The nearest folder above `path` that exists must take a new one. */
static struct error *check_creatable(const char *path) {
    char *copy = text_copy(path);
    char *above = dirname(copy);
    while (access(above, F_OK) != 0 && errno == ENOENT)
        above = dirname(above);
    struct error *error = NULL;
    if (access(above, W_OK | X_OK) != 0)
        error = error_from_errno("cannot create %s; set `directory` to where this user may write",
                                 path);
    free(copy);
    return error;
}

static struct error *find_obstacle(const struct entry *entry) {
    const char *path = config_text(entry->config, "directory");
    struct stat status;
    if (stat(path, &status) != 0)
        return check_creatable(path);
    if (S_ISDIR(status.st_mode))
        return NULL;
    return error_new(ERROR_INVALID, "%s is not a directory; set `directory` to one", path);
}

static void start(struct entry *entry) {
    struct error *error = find_obstacle(entry);
    if (!error)
        error = file_make_folders(config_text(entry->config, "directory"), 0777);
    if (error) {
        entry_failed(entry, error);
        return;
    }
    entry->instance = worker_create("fs");
    entry_running(entry);
}

static void stop(struct entry *entry) {
    worker_destroy(entry->instance);
    entry->instance = NULL;
    entry_stopped(entry);
}

static void check_directory(struct entry *entry, struct check *check) {
    check_problem(check, find_obstacle(entry));
}

const struct kind fs_directory_kind = {
    .name = "fs.directory",
    .schema = "modules/fs/schema.lua",
    .tier = TIER_RESOURCE,
    .start = start,
    .stop = stop,
    .check = check_directory,
};

const struct module fs_module = {
    .name = "fs",
    .open = fs_open,
    .kinds = (const struct kind *const[]){&fs_directory_kind, NULL},
};
