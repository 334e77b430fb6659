/* The triggers of a reentrant table (reentry.h). There OLD may be out of date, and an inner write's
 * AFTER triggers fire before the outer one's. So these triggers go by the table, and not by OLD:
 *
 * - Before each write, every row that it may change is saved: its own, and those it collides with.
 *   A saved row always equals what the outbox last said of that row.
 * - Before and after each write, the saved rows are compared with the table, and what has happened
 *   to them is reported. So at most one write, with the rows that it displaced, is ever unreported.
 *
 * A write that is skipped leaves saved rows behind, which report nothing: they match the table.
 *
 * An update whose own row is deleted as it displaces one row still displaces the others, and then
 * ends with no trigger fired. Those are reported by the table's next write, or else by the host. */
#pragma once

#include "modules/cdc/sqlite/triggers/phrases.h"

/* All but the trigger that reports an insert, which must be older. */
void reentrant_put_triggers(struct generator *g);
/* Statements that report what no trigger has yet. */
void reentrant_put_catching_up(struct generator *g);
/* Whether they may find anything, on any table. */
MUST_CHECK struct error *reentrant_is_behind(sqlite3 *handle, const char *tag, bool *is_behind);
