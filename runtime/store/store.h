/* The SQLite files that moontail keeps for itself: the state store and the journals. Every call
 * blocks, so it belongs on a worker, and one thread at a time uses a store. */
#pragma once

#include <sqlite3.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct store;

/* Opens or creates the file, readable by its owner alone, in WAL mode with a sync at each commit.
 * A damaged file is refused with the code DAMAGED and left as it is.
 *
 * SQLite does not notice a changed bit inside a row. So statements and migrations have the function
 * checksum(a, b, ...), a 64-bit integer over the types and values of its arguments, to store beside
 * them. Text and a blob of the same bytes differ, so compute it from the columns as stored. */
MUST_CHECK struct error *store_open(const char *path, struct store **store);
/* Accepts NULL. */
void store_close(struct store *store);
sqlite3 *store_handle(struct store *store);

/* Applies the embedded files `<folder>NNN_name.sql` that the store lacks, in order, and records
 * their hashes. A history that this binary does not know is refused untouched, unless the
 * environment has FORCE_MIGRATE=true. `folders` ends with NULL. */
MUST_CHECK struct error *store_migrate(struct store *store, const char *const *folders);

/* Statements are prepared once and found again by the address of `sql`, which must be a literal.
 * `types` has a letter for each parameter that follows: `i` int64_t, `t` a C string or NULL, `b` a
 * struct slice. */
MUST_CHECK struct error *store_run(struct store *store, const char *sql, const char *types, ...);

/* The same, calling `row` for each result. A failure of `row` ends the query; so does
 * `&store_enough`, which is no failure. */
extern struct error store_enough;
typedef struct error *store_row_fn(sqlite3_stmt *row, void *data);
MUST_CHECK struct error *store_each(struct store *store, store_row_fn *row, void *data,
                                    const char *sql, const char *types, ...);

/* A store_row_fn that reads every column into the int64_t array at `data`. */
struct error *store_read_integers(sqlite3_stmt *row, void *data);

/* Runs statements that have no parameters and are not worth keeping prepared. */
MUST_CHECK struct error *store_script(struct store *store, const char *sql);

/* Reads every page, and compares each index with its table. */
MUST_CHECK struct error *store_verify(struct store *store);

/* Runs `body` in a write transaction, which commits unless it fails. */
MUST_CHECK struct error *store_transact(struct store *store,
                                        struct error *(*body)(struct store *store, void *data),
                                        void *data);

/* The error for contents that make no sense; its code is DAMAGED. */
struct error *store_damaged(const struct store *store, const char *cause);

/* Columns of a result, valid until the next row. */
static inline const char *store_text(sqlite3_stmt *row, int column) {
    return (const char *)sqlite3_column_text(row, column);
}

static inline struct slice store_bytes(sqlite3_stmt *row, int column) {
    const char *data = sqlite3_column_blob(row, column);
    return (struct slice){data, (size_t)sqlite3_column_bytes(row, column)};
}
