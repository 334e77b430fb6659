#include "runtime/base/file.h"

#include <stdio.h>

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
