#include "pipeline/sqlite/spool.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { TAIL_BYTES = 2 * 1024 * 1024 };

static struct error *open_file(struct spool *spool) {
    char *path =
        text_format("%s.spool-XXXXXX", spool->beside ? spool->beside : P_tmpdir "/moontail");
    struct error *error = NULL;
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0) {
        error = error_from_errno("cannot create %s", path);
    } else {
        unlink(path);
        spool->fd = fd;
    }
    free(path);
    return error;
}

struct error *spool_settle(struct spool *spool) {
    struct buffer *tail = &spool->tail;
    if (tail->size < TAIL_BYTES)
        return NULL;
    if (!spool->fd)
        TRY(open_file(spool));
    for (size_t done = 0; done < tail->size;) {
        ssize_t size =
            pwrite(spool->fd, tail->data + done, tail->size - done, (off_t)(spool->spilled + done));
        if (size < 0)
            return error_from_errno("cannot write a temporary file");
        done += (size_t)size;
    }
    spool->spilled += tail->size;
    buffer_clear(tail);
    return NULL;
}

void spool_cut(struct spool *spool, uint64_t size) {
    if (size < spool->spilled)
        spool->spilled = size;
    spool->tail.size = size - spool->spilled;
    if (size == 0 && spool->fd) {
        close(spool->fd);
        spool->fd = 0;
    }
}

struct error *spool_read(const struct spool *spool, uint64_t *offset, struct buffer *out) {
    bool in_file = *offset < spool->spilled;
    uint64_t left = (in_file ? spool->spilled : spool_size(spool)) - *offset;
    ssize_t size = left < SPOOL_PIECE_BYTES ? (ssize_t)left : SPOOL_PIECE_BYTES;
    char *room = buffer_reserve(out, size);
    if (!in_file)
        memcpy(room, spool->tail.data + (*offset - spool->spilled), size);
    else if ((size = pread(spool->fd, room, size, (off_t)*offset)) <= 0)
        return error_from_errno("cannot read a temporary file");
    out->size += size;
    *offset += size;
    return NULL;
}

void spool_free(struct spool *spool) {
    spool_cut(spool, 0);
    buffer_free(&spool->tail);
}
