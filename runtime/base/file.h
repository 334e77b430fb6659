/* Small files, read whole. Any thread may use this. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

/* Appends the file's bytes to `out`. One larger than `max_size` is refused with ERROR_INVALID. */
MUST_CHECK struct error *file_read(const char *path, size_t max_size, struct buffer *out);
