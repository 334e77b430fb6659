/* Each id has a file in the folder `subscriptions`. An id may be any text, so the file holds it and
 * is named by its hash. */
#include "consumers/subscription/roster.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/entry/host.h"
#include "runtime/store/postgres.h"

#define FOLDER "%s/subscriptions"

enum { MOST_ID_BYTES = 1 << 20 };

static char *path_of(const char *id) {
    return text_format(FOLDER "/%016" PRIx64, host_state_dir(), slice_hash(slice_of(id)));
}

struct error *roster_add(const char *id) {
    if (remote_get())
        return NULL;
    char *folder = text_format(FOLDER, host_state_dir()), *path = path_of(id);
    struct error *error = file_make_folders(folder, 0700);
    int fd = error ? -1 : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool is_written = fd >= 0 && (lseek(fd, 0, SEEK_END) > 0 || file_write_all(fd, slice_of(id)));
    if (!error && !is_written)
        error = error_from_errno("cannot write %s", path);
    if (fd >= 0)
        close(fd);
    free(folder);
    free(path);
    return error;
}

struct error *roster_remove(const char *id) {
    if (remote_get())
        return NULL;
    char *path = path_of(id);
    struct error *error =
        unlink(path) == 0 || errno == ENOENT ? NULL : error_from_errno("cannot remove %s", path);
    free(path);
    return error;
}

bool roster_has(const char *id) {
    char *path = path_of(id);
    bool exists = !remote_get() && access(path, F_OK) == 0;
    free(path);
    return exists;
}

void roster_each(void (*each)(void *data, const char *id), void *data) {
    char *folder = text_format(FOLDER, host_state_dir());
    DIR *files = opendir(folder);
    for (struct dirent *file; files && (file = readdir(files));) {
        char *path = text_format("%s/%s", folder, file->d_name);
        struct buffer id = {0};
        error_free(file_read(path, MOST_ID_BYTES, &id));
        if (id.size && roster_has(buffer_text(&id)))
            each(data, buffer_text(&id));
        buffer_free(&id);
        free(path);
    }
    if (files)
        closedir(files);
    free(folder);
}
