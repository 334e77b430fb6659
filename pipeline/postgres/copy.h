/* Reading a table's rows with COPY, for snapshots and scans. */
#pragma once

#include "pipeline/postgres/catalog.h"

/* libpq keeps the room that its largest message took until the connection closes. */
enum { PG_BLOATING_BYTES = 64 << 20 };

/* The names of all its columns, with commas. */
void pg_put_columns(struct buffer *sql, const struct relation *relation);
/* ` FROM table`, without any children by inheritance. */
void pg_put_from(struct buffer *sql, const struct relation *relation, bool partitioned);
/* `SELECT columns FROM table`. */
void pg_put_select(struct buffer *sql, const struct relation *relation, bool partitioned);

/* Reads the lines of a COPY that has begun. Set `connection` in a zeroed one. */
struct pg_copy {
    struct pg_connection *connection;
    char *line; /* NULL after the last */
    size_t size;
    struct buffer row;
    struct buffer unescaped;
    bool has_bloated; /* a line had PG_BLOATING_BYTES */
};

/* Frees the line, unless the caller has taken it, and reads the next. After the last one, the
 * statement's result is still to be read. */
MUST_CHECK struct error *pg_copy_next(struct pg_copy *copy);
/* Decodes the line into `row`. */
MUST_CHECK struct error *pg_copy_decode(struct pg_copy *copy, const struct pg_column *columns,
                                        size_t count);
/* One field of a line that has been decoded, in the server's encoding. Valid until the next call.
 */
struct slice pg_copy_field(struct pg_copy *copy, const char *line, size_t column);
void pg_copy_free(struct pg_copy *copy);

/* Begins a transaction on `connection` that sees exactly the commits below `*cutoff`. `link` is a
 * replication connection, whose temporary slot goes when it closes. This waits for the write
 * transactions that are open to end. */
MUST_CHECK struct error *pg_begin_at_slot(struct pg_connection *connection,
                                          struct pg_connection *link, uint64_t *cutoff);
