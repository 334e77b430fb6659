/* The wire format of logical replication: the frames of the COPY stream, and inside them the
 * messages of pgoutput, versions 1 and 2. Everything parsed borrows from the input. No I/O. */
#pragma once

#include "runtime/base/bytes.h"

enum pgoutput_frame_kind { PGOUTPUT_DATA = 'w', PGOUTPUT_KEEPALIVE = 'k' };

struct pgoutput_frame {
    enum pgoutput_frame_kind kind;
    uint64_t lsn;    /* of the data; for a keepalive, how far the server has read */
    int64_t sent_us; /* by the server's clock */
    bool wants_reply;
    struct slice data;
};

bool pgoutput_parse_frame(struct slice input, struct pgoutput_frame *frame);
/* A standby status update. */
void pgoutput_put_status(struct buffer *out, uint64_t received, uint64_t durable, int64_t now_us,
                         bool wants_reply);

enum pgoutput_kind {
    PGOUTPUT_BEGIN = 'B',         /* commit_lsn, time_us, xid */
    PGOUTPUT_COMMIT = 'C',        /* commit_lsn, end_lsn, time_us */
    PGOUTPUT_ORIGIN = 'O',        /* nothing of use */
    PGOUTPUT_RELATION = 'R',      /* oid, schema, name, identity, count, items */
    PGOUTPUT_TYPE = 'Y',          /* oid; schema and name of its base type */
    PGOUTPUT_INSERT = 'I',        /* oid, new_row */
    PGOUTPUT_UPDATE = 'U',        /* oid, new_row, and perhaps old_row */
    PGOUTPUT_DELETE = 'D',        /* oid, old_row */
    PGOUTPUT_TRUNCATE = 'T',      /* count, items: an OID each */
    PGOUTPUT_MESSAGE = 'M',       /* transactional, end_lsn, name, items: the content */
    PGOUTPUT_STREAM_START = 'S',  /* xid */
    PGOUTPUT_STREAM_STOP = 'E',   /* nothing */
    PGOUTPUT_STREAM_COMMIT = 'c', /* xid, and the fields of a commit */
    PGOUTPUT_STREAM_ABORT = 'A',  /* xid, aborted_xid */
};

enum { PGOUTPUT_IDENTITY_FULL = 'f' };

struct pgoutput_message {
    enum pgoutput_kind kind;
    uint32_t xid; /* also, between a stream's start and stop, of the (sub)transaction that wrote */
    struct slice body; /* what follows the kind and that xid */
    uint32_t aborted_xid;
    uint64_t commit_lsn;
    uint64_t end_lsn;
    int64_t time_us;
    uint32_t oid;
    uint32_t count;
    const char *schema;
    const char *name;
    char identity;
    bool transactional;
    struct slice items;
    /* Each is a 16-bit count and that many cells; `data` is NULL if there is none. The cells of
     * `new_row` are checked only as they are read. */
    struct slice old_row;
    struct slice new_row;
};

bool pgoutput_parse(struct slice input, bool in_stream, struct pgoutput_message *message);

struct pgoutput_column {
    bool in_identity;
    const char *name;
    uint32_t type;
    int32_t modifier;
};

/* Reads the next of a relation's `items`. */
struct pgoutput_column pgoutput_column(struct bytes *in);

enum pgoutput_cell_kind {
    PGOUTPUT_NULL = 'n',
    PGOUTPUT_UNCHANGED = 'u',
    PGOUTPUT_TEXT = 't',
    PGOUTPUT_BINARY = 'b',
};

struct pgoutput_cell {
    enum pgoutput_cell_kind kind;
    struct slice text; /* or the bytes of a binary one; `data` is NULL for the other kinds */
};

/* Malformed input, and its end, read as NULL and fail `in`. */
static inline struct pgoutput_cell pgoutput_cell(struct bytes *in) {
    uint8_t kind = bytes_u8(in);
    if (kind == PGOUTPUT_TEXT || kind == PGOUTPUT_BINARY)
        return (struct pgoutput_cell){kind, bytes_take(in, bytes_u32(in))};
    if (kind == PGOUTPUT_UNCHANGED)
        return (struct pgoutput_cell){.kind = PGOUTPUT_UNCHANGED};
    if (kind != PGOUTPUT_NULL)
        bytes_fail(in);
    return (struct pgoutput_cell){.kind = PGOUTPUT_NULL};
}

void pgoutput_put_cell(struct buffer *out, struct pgoutput_cell cell);
