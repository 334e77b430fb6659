/* Reads the lines that `moontail tail` prints back into events. JSON says less than the journal
 * did, so each column's type decides what its value was. */
#pragma once

#include "pipeline/event/change.h"
#include "runtime/entry/config.h"

enum { SAVED_MAX_BYTES = 256 << 20 };

struct saved_line {
    size_t number;
    struct origin *origin;
    struct buffer before;
    struct buffer after;
    struct buffer context;
    struct buffer message;
};

/* Event i came from `lines[i]`, and points into it. A zeroed one is empty. */
struct saved {
    struct event *events;
    struct saved_line *lines;
    size_t count;
    size_t capacity;
    struct relations relations;
    struct origin **origins;
    size_t origin_count;
};

/* An error names the file and the line. */
MUST_CHECK struct error *saved_read(struct saved *saved, const char *path);
void saved_free(struct saved *saved);

/* A row among the fields of a line. */
struct saved_row {
    struct slice object; /* well-formed JSON */
    const char *name;    /* of the field */
    const struct relation *relation;
    const cJSON *unchanged; /* the line's field of that name */
    bool from_postgres;     /* SQLite keeps a json column as text */
};

/* Encodes the row; `row->data` stays NULL if the line has none. */
MUST_CHECK struct error *saved_row_read(const struct saved_row *source, struct buffer *row);
