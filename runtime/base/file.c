#include "runtime/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct error *file_read(const char *path, size_t max_size, struct buffer *out) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return error_from_errno("cannot read %s", path);
    size_t total = 0, count;
    while (total <= max_size && (count = fread(buffer_reserve(out, BUFSIZ), 1, BUFSIZ, file))) {
        out->size += count;
        total += count;
    }
    struct error *error = ferror(file) ? error_from_errno("cannot read %s", path) : NULL;
    if (!error && total > max_size)
        error = error_new(ERROR_INVALID, "%s is larger than %zu bytes", path, max_size);
    (void)fclose(file);
    return error;
}

/* What is stored in a new folder is durable only once the folder's own name is. */
static void sync_parent(const char *path) {
    char *parent = text_format("%s/..", path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    free(parent);
}

static struct error *make_each_folder(char *path, mode_t mode) {
    for (char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        char cut = *end;
        *end = '\0';
        bool made = mkdir(path, mode) == 0;
        if (made)
            sync_parent(path);
        *end = cut;
        if (!made && errno != EEXIST)
            return error_from_errno("cannot create %s", path);
    }
    return NULL;
}

struct error *file_make_folders(const char *path, mode_t mode) {
    char *copy = text_copy(path);
    struct error *error = make_each_folder(copy, mode);
    free(copy);
    return error;
}

bool file_write_all(int fd, struct slice bytes) {
    while (bytes.size > 0) {
        ssize_t written = write(fd, bytes.data, bytes.size);
        if (written >= 0)
            bytes = (struct slice){bytes.data + written, bytes.size - (size_t)written};
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool file_reader_left(int failure) {
    return failure == EPIPE || failure == ECONNRESET;
}
