/* The kind `fs.directory`. */
#include "runtime/entry/module.h"

#include <sys/stat.h>

#include "modules/fs/binding.h"
#include "runtime/base/file.h"
#include "runtime/entry/check.h"
#include "runtime/loop/worker.h"

/* A directory that does not exist yet is no problem. */
static struct error *find_obstacle(const struct entry *entry) {
    const char *path = config_text(entry->config, "directory");
    struct stat status;
    if (stat(path, &status) != 0 || S_ISDIR(status.st_mode))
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
