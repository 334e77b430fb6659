/* The lock is not on the file itself, since closing a descriptor of a SQLite database drops the
 * locks that SQLite holds on it in this process. */
#include "runtime/base/lease.h"

#include <fcntl.h>
#include <libgen.h>
#include <unistd.h>

static struct error *lock_folder(const char *path, int command, struct flock *lock, int *fd) {
    char *real = realpath(path, NULL);
    *fd = real ? open(dirname(real), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    struct error *error = NULL;
    if (*fd < 0 || fcntl(*fd, command, lock) != 0) {
        error = error_from_errno("cannot lock the folder of %s", path);
        if (*fd >= 0)
            close(*fd);
        *fd = -1;
    }
    free(real);
    return error;
}

struct error *lease_take(const char *path, uint32_t number, int *fd) {
    struct flock lock = {.l_type = F_RDLCK, .l_start = number, .l_len = 1};
    return lock_folder(path, F_OFD_SETLK, &lock, fd);
}

struct error *lease_is_held(const char *path, uint32_t number, bool *held) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = number, .l_len = 1};
    int fd;
    TRY(lock_folder(path, F_OFD_GETLK, &lock, &fd));
    close(fd);
    *held = lock.l_type != F_UNLCK;
    return NULL;
}
