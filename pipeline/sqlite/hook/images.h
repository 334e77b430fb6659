/* The rows before and after a change, from inside the pre-update hook. For some tables SQLite hands
 * the hook wrong values, and there the row is read from the table instead:
 *
 *   a row older than ADD COLUMN ... DEFAULT     the default reads as NULL
 *   a VIRTUAL column                            the indexes of the columns shift
 *   WITHOUT ROWID with a REAL column            if the key is not first, another column is a float
 */
#pragma once

#include "pipeline/sqlite/catalog.h"

/* Refuses a table whose rows the hook could not find again. */
MUST_CHECK struct error *images_admit(sqlite3 *handle, const struct table *table);

/* Sets `row` to the row before the change. */
MUST_CHECK struct error *image_old(sqlite3 *handle, struct table *table, int64_t rowid,
                                   struct buffer *row);
/* Sets `row` to the row after the change, or sets `*later`: then call image_read once the change is
 * made, and before the next. */
MUST_CHECK struct error *image_new(sqlite3 *handle, struct table *table, int64_t rowid,
                                   struct buffer *row, bool *later);
MUST_CHECK struct error *image_read(struct table *table, struct buffer *row);
