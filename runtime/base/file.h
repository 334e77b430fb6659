/* Small files and folders. Any thread may use these. */
#pragma once

#include <sys/types.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/* Appends the file's bytes to `out`. One larger than `max_size` is refused with ERROR_INVALID. */
MUST_CHECK struct error *file_read(const char *path, size_t max_size, struct buffer *out);
/* Creates whichever folders of `path` are missing, durably. */
MUST_CHECK struct error *file_make_folders(const char *path, mode_t mode);
/* Writes every byte to a descriptor, also a non-blocking one. False sets errno. */
bool file_write_all(int fd, struct slice bytes);
/* Whether a write failed with this errno because the reader of its pipe or socket has left. */
bool file_reader_left(int failure);
