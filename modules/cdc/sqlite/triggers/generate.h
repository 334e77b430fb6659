/* The triggers of one table, as plain SQL that any client can run.
 *
 * Three copy rows to the outbox. The others are there because REPLACE deletes rows without firing
 * delete triggers: before a write, the rows that it collides with are saved in a second table, and
 * after it those that are gone are reported. A saved row counts only in the millisecond of its
 * statement and until the next write, so one that a skipped write leaves behind is harmless. A
 * table whose writes can nest needs more (reentrant.h).
 *
 * SQLite fires the newest trigger first, and these must fire next to the write itself. So they are
 * newer than the application's AFTER triggers, whose writes would otherwise be reported too early,
 * and older than its BEFORE triggers, which may make the very row that the write collides with. */
#pragma once

#include "modules/cdc/sqlite/catalog.h"

struct triggers {
    struct buffer script; /* statements, each ended by a semicolon, in the order to run them in */
    struct buffer catching_up; /* statements for the host to run; only for a reentrant table */
    size_t saved_width;        /* how many values they put in a saved row */
};

/* Refuses a table that cannot be captured exactly. Free them either way. */
MUST_CHECK struct error *triggers_generate(sqlite3 *handle, const char *tag,
                                           const struct table *table, bool is_reentrant,
                                           struct triggers *triggers);
void triggers_free(struct triggers *triggers);
/* Appends a statement that puts the table's present rows in the outbox, as inserts. */
void triggers_put_adoption(const char *tag, const struct table *table, struct buffer *script);
