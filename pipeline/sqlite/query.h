/* One-off statements, written with sqlite3_mprintf's formats: "%w" inside double quotes is a name,
 * and %Q is a string literal. */
#pragma once

#include "data/sqlite/sqlite.h"
#include "runtime/store/store.h"

MUST_CHECK struct error *query_prepare(sqlite3 *handle, sqlite3_stmt **statement,
                                       const char *format, ...);
MUST_CHECK struct error *query_run(sqlite3 *handle, const char *format, ...);
/* Calls `row` for each result. A failure of `row` ends the query. */
MUST_CHECK struct error *query_each(sqlite3 *handle, store_row_fn *row, void *data,
                                    const char *format, ...);
/* A store_row_fn that adds the first column to a cJSON list. */
struct error *query_add_text(sqlite3_stmt *row, void *list);
/* Whether there is any result. */
MUST_CHECK struct error *query_exists(sqlite3 *handle, bool *exists, const char *format, ...);
/* The one column of the last row; 0 for NULL and for no rows. */
MUST_CHECK struct error *query_integer(sqlite3 *handle, int64_t *value, const char *format, ...);

/* Steps a statement that gives no rows, and resets it. */
MUST_CHECK struct error *query_step(sqlite3_stmt *statement);
/* Commits the open transaction, or rolls it back after `error`, which it passes on. */
MUST_CHECK struct error *query_finish(sqlite3 *handle, struct error *error);
