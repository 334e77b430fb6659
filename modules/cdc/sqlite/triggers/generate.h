/* The triggers of one table, as plain SQL that any client can run.
 *
 * Three copy rows to the outbox. The others are there because REPLACE deletes rows without firing
 * delete triggers: before a write, the rows that it collides with are saved in a second table, and
 * after it those that are gone are reported. A saved row counts only in the millisecond of its
 * statement, and follows its row's updates, so one that a skipped write leaves behind is harmless.
 *
 * SQLite fires the newest trigger first. These must be newer than the application's own, whose
 * writes would otherwise be reported before the write that caused them. */
#pragma once

#include "modules/cdc/sqlite/catalog.h"

/* Appends the statements, each ended by a semicolon, in the order in which to run them. Refuses a
 * table that cannot be captured exactly. */
MUST_CHECK struct error *triggers_generate(sqlite3 *handle, const char *tag,
                                           const struct table *table, struct buffer *script);
