#include "runtime/host/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/entry/host.h"

#define TEMPORARY_PREFIX "moontail-temporary-"

enum { BOOT_ID_BYTES = 40 };

static char *state_dir;
static bool is_temporary;
static int lock_fd = -1;

const char *host_state_dir(void) {
    return state_dir;
}

static struct error *lock(void) {
    char *path = text_format("%s/lock", state_dir);
    lock_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    free(path);
    if (lock_fd < 0)
        return error_from_errno("cannot use the state directory %s", state_dir);
    if (flock(lock_fd, LOCK_EX | LOCK_NB) == 0) {
        if (ftruncate(lock_fd, 0) == 0) /* The process id is only for the message below. */
            dprintf(lock_fd, "%d", getpid());
        return NULL;
    }
    if (errno != EWOULDBLOCK)
        return error_from_errno("cannot lock the state directory %s", state_dir);
    char owner[16] = "";
    ssize_t size = read(lock_fd, owner, sizeof owner - 1);
    return error_new(ERROR_CONFLICT,
                     "the state directory %s is in use by another moontail (process %s); stop that "
                     "one, or set another state_dir",
                     state_dir, size > 0 ? owner : "unknown");
}

static int remove_one(const char *path, const struct stat *info, int type, struct FTW *walk) {
    (void)info, (void)type, (void)walk;
    remove(path);
    return 0;
}

static void remove_tree(const char *path) {
    nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

/* A host writes to its lock file only once it holds the lock. */
static bool is_abandoned(const char *folder) {
    struct stat info;
    if (lstat(folder, &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != geteuid())
        return false;
    char *path = text_format("%s/lock", folder);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    free(path);
    if (fd < 0)
        return false;
    bool abandoned = fstat(fd, &info) == 0 && info.st_size > 0 && flock(fd, LOCK_EX | LOCK_NB) == 0;
    close(fd);
    return abandoned;
}

/* A host that was killed leaves its temporary journal behind, with rows in it. */
static void remove_abandoned(const char *parent) {
    char *pattern = text_format("%s/" TEMPORARY_PREFIX "*", parent);
    glob_t found = {0};
    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_abandoned(found.gl_pathv[i]))
            remove_tree(found.gl_pathv[i]);
    globfree(&found);
    free(pattern);
}

static struct error *make_temporary(void) {
    const char *parent = getenv("TMPDIR");
    if (!parent || *parent != '/')
        parent = "/var/tmp"; /* /tmp is often memory, and a journal can be large. */
    remove_abandoned(parent);
    state_dir = text_format("%s/" TEMPORARY_PREFIX "XXXXXX", parent);
    is_temporary = mkdtemp(state_dir) != NULL;
    return is_temporary ? NULL : error_from_errno("cannot create a folder in %s (TMPDIR)", parent);
}

struct error *state_dir_claim(const char *path) {
    state_dir = text_copy(path);
    TRY(path ? error_wrap(file_make_folders(state_dir, 0700), "the state directory")
             : make_temporary());
    return lock();
}

/* While the lock file is open, no other file on this machine has its numbers. */
char *state_dir_identity(const char *machine) {
    struct stat file = {0};
    struct buffer boot = {0};
    struct error *unknown = file_read("/proc/sys/kernel/random/boot_id", BOOT_ID_BYTES, &boot);
    if (unknown || fstat(lock_fd, &file) != 0)
        buffer_put_random_hex(&boot, BOOT_ID_BYTES);
    buffer_printf(&boot, "%s %ju %ju", machine, (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    error_free(unknown);
    return buffer_take(&boot);
}

struct error *state_dir_adopt(const char *copied, const char *path) {
    char *roster = text_format("%s/subscriptions", state_dir);
    remove_tree(roster);
    free(roster);
    int folder = open(state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool is_moved = folder >= 0 && rename(copied, path) == 0 && fsync(folder) == 0;
    struct error *error = is_moved ? NULL : error_from_errno("cannot create %s", path);
    if (folder >= 0)
        close(folder);
    return error;
}

void state_dir_release(void) {
    if (is_temporary)
        remove_tree(state_dir);
    if (lock_fd >= 0)
        close(lock_fd);
    free(state_dir);
    state_dir = NULL;
}
