/* A stream: the changes of one source for one listener, as `cdc.stream` and `tail` give them. It is
 * a reader that has been admitted, knows where to start, and ends at a gap. */
#pragma once

#include "pipeline/source/reader.h"

enum { STREAM_DEFAULT_BYTES = 1 << 20 };

/* Embed it zeroed, and set the fields down to `wake`. */
struct stream {
    char *source_id; /* it owns this, `tables` and `after` */
    char **tables;   /* none for every table */
    size_t table_count;
    unsigned ops;
    int64_t max_bytes;
    /* Where it starts: the first of these that is set, or else now. */
    char *after;
    bool has_since;
    int64_t since_us;
    bool snapshot;
    bool passes_gaps; /* it goes on after a gap, which the source has logged */
    /* Called on a later turn when attaching has ended, and when stream_next may have something. */
    void (*wake)(struct stream *stream);

    enum { STREAM_IDLE, STREAM_ATTACHING, STREAM_ATTACHED } stage;
    struct error *error; /* why attaching failed, or the stream ended */
    struct origin origin;
    struct reader *reader;
    struct stream_search *search;
    /* A change is given only when what follows it shows whether it ends its transaction. */
    struct event held; /* the stream retains its chunk */
    bool is_holding;
    const struct event *ahead; /* taken from the reader, and not looked at yet */
};

void stream_add_table(struct stream *stream, const char *name);
MUST_CHECK struct error *stream_add_op(struct stream *stream, const char *name);

/* Whether `after` can be used on this source, as far as can be told before attaching. */
MUST_CHECK struct error *stream_check_cursor(const struct stream *stream, struct source *source);
/* Starts attaching an idle stream. It may be attached on return. */
MUST_CHECK struct error *stream_attach(struct stream *stream, struct source *source);
/* The next change, valid until the next call. NULL for now, or for good once `error` is set. */
const struct event *stream_next(struct stream *stream);
/* Makes it idle again, and gives its capacity back. */
void stream_detach(struct stream *stream);
void stream_free(struct stream *stream);
