/* The stores that moontail keeps for itself: the state store and the journals. Each is a SQLite
 * file, or a set of tables in Postgres (postgres.h). Every call blocks, so it belongs on a worker,
 * and one thread at a time uses a store. dialect.h has the rules for SQL that runs on both. */
#pragma once

#include <sqlite3.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct store;

/* A parameter, or a column of a result. A result's bytes are followed by a NUL. */
struct store_value {
    enum {
        STORE_NULL,
        STORE_INTEGER,
        STORE_TEXT,
        STORE_BLOB,
        STORE_UNTYPED, /* a parameter's bytes, which Postgres reads as the type of their column */
    } type;
    int64_t integer;
    struct slice bytes; /* text with no data is a NULL parameter of that type */
};

static inline struct store_value store_integer(int64_t integer) {
    return (struct store_value){STORE_INTEGER, integer, {"", 0}};
}

static inline struct store_value store_string(const char *text) {
    return (struct store_value){STORE_TEXT, 0, {text, text ? strlen(text) : 0}};
}

static inline bool store_is_null(const struct store_value *value) {
    return value->type == STORE_NULL || (value->type == STORE_TEXT && !value->bytes.data);
}

enum { STORE_MOST_VALUES = 64 };

struct store_row {
    int count;
    struct store_value values[STORE_MOST_VALUES];
};

/* Opens or creates a SQLite file, readable by its owner alone, in WAL mode with a sync at each
 * commit. A damaged file is refused with the code DAMAGED and left as it is.
 *
 * SQLite does not notice a changed bit inside a row. So statements and migrations have the function
 * checksum(a, b, ...), a 64-bit integer over the types and values of its arguments, to store beside
 * them. Text and a blob of the same bytes differ, so compute it from the columns as stored. */
MUST_CHECK struct error *store_open(const char *path, struct store **store);
/* Accepts NULL. */
void store_close(struct store *store);
/* Deletes the file of a store that is not open. */
void store_erase(const char *path);

/* Whether it is in Postgres. There each query is a round trip, and its whole result is sent. */
bool store_is_remote(const struct store *store);

/* Applies the embedded files `<folder>NNN_name.sql` that the store lacks, in order, and records
 * their hashes. A history that this binary does not know is refused untouched, unless the
 * environment has FORCE_MIGRATE=true. `folders` ends with NULL. */
MUST_CHECK struct error *store_migrate(struct store *store, const char *const *folders);

/* Statements are prepared once and found again by the address of `sql`, which must be a literal.
 * `types` has a letter for each parameter that follows: `i` int64_t, `t` a C string or NULL, `b` a
 * struct slice. Inside a transaction, a later call may be the one that reports its failure. */
MUST_CHECK struct error *store_run(struct store *store, const char *sql, const char *types, ...);

/* The same, calling `each` for each result. A failure of `each` ends the query; so does
 * `&store_enough`, which is no failure. */
extern struct error store_enough;
typedef struct error *row_fn(const struct store_row *row, void *data);
MUST_CHECK struct error *store_each(struct store *store, row_fn *each, void *data, const char *sql,
                                    const char *types, ...);
/* What both do, for parameters that are known only at run time. `each` may be NULL. */
MUST_CHECK struct error *store_execute(struct store *store, row_fn *each, void *data,
                                       const char *sql, const struct store_row *parameters);

/* Runs statements that have no parameters and are not worth keeping prepared. */
MUST_CHECK struct error *store_script(struct store *store, const char *sql);

/* Reads every page of a file, and compares each index with its table. */
MUST_CHECK struct error *store_verify(struct store *store);

/* Runs `body` in a write transaction, which commits unless it fails. */
MUST_CHECK struct error *store_transact(struct store *store,
                                        struct error *(*body)(struct store *store, void *data),
                                        void *data);
/* After a failure in `body`: whether the transaction can still go on. */
bool store_in_transaction(const struct store *store);

/* The error for contents that make no sense; its code is DAMAGED. */
struct error *store_damaged(const struct store *store, const char *cause);

/* Columns of a result, valid until the next row. */
static inline int64_t row_integer(const struct store_row *row, int column) {
    return row->values[column].integer;
}

static inline const char *row_text(const struct store_row *row, int column) {
    return row->values[column].bytes.data;
}

static inline struct slice row_bytes(const struct store_row *row, int column) {
    return row->values[column].bytes;
}

/* A row_fn that reads every column into the int64_t array at `data`. */
struct error *row_read_integers(const struct store_row *row, void *data);

/* The same for statements on a user's SQLite database. */
typedef struct error *store_row_fn(sqlite3_stmt *row, void *data);
struct error *store_read_integers(sqlite3_stmt *row, void *data);

static inline const char *store_text(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}
