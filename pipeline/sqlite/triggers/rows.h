/* How triggers name a table's columns without standing in the way of its migrations.
 *
 * SQLite refuses DROP COLUMN if a trigger would no longer compile. So triggers read the table as
 *
 *     (SELECT *, COLUMN_GONE AS "a", COLUMN_GONE AS "b" FROM "t") AS moontail_row
 *
 * Of two columns with one name the first is meant. That is the table's own while it exists, and
 * the stand-in once it is dropped or renamed. SQLite flattens the subquery, so it costs nothing
 * when it runs. The host finds COLUMN_GONE in the outbox, and knows that the write came after the
 * migration (trace.h).
 *
 * A key cannot be dropped, so it is named outright, and RENAME COLUMN edits that name. */
#pragma once

#include "pipeline/sqlite/catalog.h"

#define ROW_ALIAS "moontail_row"
/* A number, since no function in an index's expression fails on one. */
#define COLUMN_GONE "7709190377700150207"

/* The table as ROW_ALIAS, for a FROM clause. */
void rows_put_source(sqlite3_str *out, const struct table *table);
/* Whether ROW_ALIAS has a column under another name. No subquery's can be called true or false. */
bool rows_renames(const char *column);
/* A column of ROW_ALIAS. */
void rows_put_column(sqlite3_str *out, const struct table *table, size_t index);
/* A column of `row`, which is OLD or NEW. It reads as NULL once the column is dropped. */
void rows_put_trigger_value(sqlite3_str *out, const struct table *table, const char *row,
                            size_t index);
/* A column of NEW before the write, with the default that REPLACE will put for a NULL. */
void rows_put_new_value(sqlite3_str *out, const struct table *table, size_t index);
