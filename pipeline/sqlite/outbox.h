/* The outbox: a table in the user's database, one for each source, that gets every change in the
 * transaction that makes it. Its rows are numbered without holes. Pruning always leaves the newest,
 * so no number is used twice, and that row's time tells this file from an older or another one.
 *
 *   seq | kind                        | time         | name           | c1, c2...
 *       | PART..., then LAST          | microseconds | checksum       | a piece of a run of records
 *       | INSERT, DELETE, OLD, UPDATE | Julian day   | table          | the row's values, any rowid
 *       | MISSED                      | either       | table, or NULL | why
 *       | RESUME                      | microseconds |                |
 *
 * The hook writes each transaction as a run of records, and triggers write a row for each image.
 *
 *   record  = kind, varint size, payload
 *   payload = a row, a name, a context or a catalog (lineage.h)
 *
 * Functions take the source's `tag`, which ends the names of its tables. */
#pragma once

#include "pipeline/sqlite/catalog.h"

/* The names of a source's tables, for a format. Each takes NAMED as its arguments. */
#define OUTBOX_TABLE_NAME "%smoontail_outbox_%s"
#define SAVED_TABLE_NAME "%smoontail_saved_%s"
#define NAMED(handle, tag) outbox_prefix(handle, tag), (tag)
#define TEMPORARY_TAG "tmp"

/* Stored in users' databases: never renumber. */
enum outbox_kind {
    OUTBOX_PART = 0,
    OUTBOX_LAST = 1,
    /* Added to the first row of a run that starts with a CATALOG: a new journal can start there. */
    OUTBOX_OPENING = 2,
    OUTBOX_INSERT = 4,
    OUTBOX_DELETE = 5,
    /* The row as it was before its table's next UPDATE. A later OLD of that table replaces it. */
    OUTBOX_OLD = 6,
    OUTBOX_UPDATE = 7,
    OUTBOX_GAP = 8,   /* from 0.1.0: as MISSED for all tables, with the reason in `name` */
    OUTBOX_TABLE = 9, /* names the table of the records that follow */
    OUTBOX_CONTEXT = 10,
    OUTBOX_BARE_CATALOG = 11, /* from 0.1.0: one without lineages */
    OUTBOX_CATALOG = 12,
    OUTBOX_MISSED = 13, /* a change to that table, or to any, may not be in the outbox */
    OUTBOX_RESUME = 14, /* the only row that may follow a hole, in an outbox that was made again */
    OUTBOX_REPORTED = 15, /* in place of an OLD: the UPDATE that follows is already in the outbox */
};

static inline void record_put(struct buffer *out, enum outbox_kind kind, struct slice payload) {
    buffer_put_byte(out, kind);
    bytes_put_sized(out, payload);
}

/* Calls `each` for the whole records in `records`, and leaves there what remains of a cut one. */
typedef struct error *record_fn(void *data, enum outbox_kind kind, struct slice payload);
MUST_CHECK struct error *records_consume(struct buffer *records, record_fn *each, void *data);

/* A hash that stays the same from run to run, for names. */
uint32_t outbox_hash(struct slice bytes);

/* The checksum of a row that holds a piece of a run. Rows that triggers write have no checksum, so
 * they are protected no better and no worse than the application's own rows. */
int64_t outbox_checksum(int kind, int64_t time_us, struct slice piece);

/* The prefix of the names of the source's two tables in this database. It is decided from the
 * schema as the connection last read it. */
const char *outbox_prefix(sqlite3 *handle, const char *tag);

/* The outbox, and the table of the rows that triggers save, have this many columns before `c1`. */
enum { OUTBOX_FIXED_COLUMNS = 4 };

/* These create a table with room for `width` values, or widen it, which needs a transaction. */
MUST_CHECK struct error *outbox_create(sqlite3 *handle, const char *tag, size_t width);
MUST_CHECK struct error *outbox_create_saved(sqlite3 *handle, const char *tag, size_t width);

MUST_CHECK struct error *outbox_exists(sqlite3 *handle, const char *tag, bool *exists);
/* The number that the next row will get. */
MUST_CHECK struct error *outbox_end(sqlite3 *handle, const char *tag, int64_t *end);

/* A statement for outbox_put_piece. */
MUST_CHECK struct error *outbox_prepare_piece(sqlite3 *handle, const char *tag,
                                              sqlite3_stmt **insert);
MUST_CHECK struct error *outbox_put_piece(sqlite3_stmt *insert, int kind, struct slice piece);
/* Appends a whole run of records as one row. The first record must be a catalog. */
MUST_CHECK struct error *outbox_put_opening(sqlite3 *handle, const char *tag, struct slice records);
/* Says that a table may have changed unseen, or any for NULL. */
MUST_CHECK struct error *outbox_put_missed(sqlite3 *handle, const char *tag, const char *table,
                                           const char *reason);
/* Deletes the rows below `end`. */
MUST_CHECK struct error *outbox_prune(sqlite3 *handle, const char *tag, int64_t end);

/* Drops all that the source has put on one table, or on every table for NULL. */
MUST_CHECK struct error *outbox_drop_triggers(sqlite3 *handle, const char *tag, const char *table);
/* Drops all of the source's triggers, and its own tables too. */
MUST_CHECK struct error *outbox_drop(sqlite3 *handle, const char *tag);
