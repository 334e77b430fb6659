/* Any bytes as a file of changes that `tail` printed: each change that is read is fit to show as
 * JSON again. */
#include <sys/mman.h>
#include <unistd.h>

#include "consumers/sink/saved.h"
#include "runtime/json/parser.h"

static void check_change(const struct origin *origin, const struct event *event) {
    struct buffer out = {0};
    change_write_json(&(struct json_writer){.out = &out}, origin, event);
    if (!json_well_formed(buffer_slice(&out)))
        abort();
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int fd = memfd_create("changes", 0);
    if (write(fd, data, size) != (ssize_t)size)
        abort();
    char *path = text_format("/proc/self/fd/%d", fd);
    struct saved saved = {0};
    struct error *error = saved_read(&saved, path);
    for (size_t i = 0; !error && i < saved.count; i++)
        check_change(saved.lines[i].origin, &saved.events[i]);
    error_free(error);
    saved_free(&saved);
    free(path);
    close(fd);
    return 0;
}
