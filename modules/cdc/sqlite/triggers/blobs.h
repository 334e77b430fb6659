/* sqlite3_blob_write fires no trigger, but SQLite refuses it on a table that has an index on an
 * expression, even an empty one. */
#pragma once

#include "modules/cdc/sqlite/catalog.h"

/* Gives the table such an index, if it declares a BLOB and has none of the source's yet. */
MUST_CHECK struct error *blobs_forbid_writes(sqlite3 *handle, const char *tag,
                                             const struct table *table);
