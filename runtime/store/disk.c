#include "runtime/store/disk.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/param.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/base/memory.h"

enum { MOST_RESERVED_BYTES = 128 << 20, MOST_SPARE_BYTES = 4 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *spare_path;
static bool has_spare;

struct disk disk_of(const char *path) {
    struct statvfs info;
    if (statvfs(path, &info) != 0 || !info.f_blocks)
        return DISK_UNLIMITED;
    uint64_t size = (uint64_t)info.f_blocks * info.f_frsize;
    return (struct disk){size, (uint64_t)info.f_bavail * info.f_frsize,
                         MIN(size / 4, MOST_RESERVED_BYTES)};
}

void disk_set_spare(const char *path) {
    free(spare_path);
    spare_path = text_copy(path);
    has_spare = false;
}

static void make_spare(uint64_t bytes) {
    int fd = open(spare_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    has_spare = posix_fallocate(fd, 0, (off_t)bytes) == 0;
    close(fd);
}

bool disk_release_spare(const char *path) {
    struct disk disk = disk_of(path);
    uint64_t spare_bytes = MIN(disk.size / 16, MOST_SPARE_BYTES);
    bool is_full = disk.available < spare_bytes;
    pthread_mutex_lock(&lock);
    if (spare_path && is_full) {
        unlink(spare_path);
        has_spare = false;
    } else if (spare_path && !has_spare && disk.available > 3 * spare_bytes) {
        make_spare(spare_bytes);
    }
    pthread_mutex_unlock(&lock);
    return is_full;
}
