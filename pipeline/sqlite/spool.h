/* A byte buffer of any length that uses bounded memory. Only its end is in memory, and the rest is
 * in an unlinked file. A zeroed spool is empty and ready. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

enum { SPOOL_PIECE_BYTES = 256 * 1024 };

struct spool {
    const char *beside; /* the file goes next to this one; NULL for the temporary folder */
    struct buffer tail; /* append here, then call spool_settle */
    uint64_t spilled;
    int fd; /* 0 while there is no file */
};

static inline uint64_t spool_size(const struct spool *spool) {
    return spool->spilled + spool->tail.size;
}

/* Moves the tail to the file, if it has grown long. */
MUST_CHECK struct error *spool_settle(struct spool *spool);
/* Forgets everything from `size` on. */
void spool_cut(struct spool *spool, uint64_t size);
/* Appends to `out` at most SPOOL_PIECE_BYTES from `*offset`, and advances that. */
MUST_CHECK struct error *spool_read(const struct spool *spool, uint64_t *offset,
                                    struct buffer *out);
void spool_free(struct spool *spool);
