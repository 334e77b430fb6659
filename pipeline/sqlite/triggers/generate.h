/* The triggers of one table, as plain SQL that any client can run: capture.sql and nested.sql,
 * filled in.
 *
 * SQLite fires the newest trigger first, and these must fire next to the write itself. So they are
 * newer than the application's AFTER triggers, whose writes would otherwise be reported too early,
 * and older than its BEFORE triggers, which may make the very row that the write collides with. */
#pragma once

#include "pipeline/sqlite/catalog.h"

struct triggers {
    struct buffer script; /* statements, each ended by a semicolon and a newline */
    /* A hash of the table's unique indexes and of whether it is reentrant. If it differs from the
     * one in the installed triggers, those may have missed writes. */
    uint32_t rules;
    /* How many slots of an outbox row they fill. If the rowid is not the primary key, it follows
     * the row's values, since a walk (sums.h) has to tell whether it has already read that row. */
    size_t width;
};

/* Refuses a table that cannot be captured exactly. Free the script either way. */
MUST_CHECK struct error *triggers_generate(sqlite3 *handle, const char *tag,
                                           const struct table *table, bool is_reentrant,
                                           struct triggers *triggers);
