/* Turns the `before` and `after` of a message into rows. */
#pragma once

#include "consumers/kafka/format/decode.h"
#include "consumers/kafka/format/shape.h"

enum image { IMAGE_BEFORE, IMAGE_AFTER };

/* Reused from one message to the next. A zeroed one is ready. */
struct rows {
    struct buffer images[2];
    struct decode_scratch scratch;
    struct buffer exact_bytes;
    struct slice *exact; /* at 2 * column + image; `data` is NULL where the header has nothing */
    struct slice *cells; /* the JSON of each column of the row at hand */
    size_t capacity;
};

/* Starts a message, with its header of exact values, which may be missing. */
MUST_CHECK struct error *rows_begin(struct rows *rows, const struct shape *shape,
                                    struct slice exact_header);
/* `*row` is valid until the next message. With `doubts`, an old row of Debezium's that has nothing
 * but stand-ins beside its key is taken to carry the key alone. */
MUST_CHECK struct error *rows_read(struct rows *rows, const struct shape *shape, enum image image,
                                   struct slice object, bool doubts, struct slice *row);
void rows_free(struct rows *rows);
