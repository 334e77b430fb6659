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
    /* A hash of what decides which writes they report exactly, apart from the table's columns. */
    uint32_t rules;
    size_t width; /* how many slots of an outbox row they fill */
};

/* This ends the last comment of triggers that report the rowid after a row's values, which tells a
 * walk (sums.h) where a change lies. That costs the writer a little. So they do it only if the
 * rowid is not the primary key, and then only for a column that is declared as a BLOB or when
 * `needs_rowids` asks for it. */
#define WITH_ROWIDS ", with rowids"

/* Refuses a table that cannot be captured exactly. Free the script either way. */
MUST_CHECK struct error *triggers_generate(sqlite3 *handle, const char *tag,
                                           const struct table *table, bool is_reentrant,
                                           bool needs_rowids, struct triggers *triggers);
