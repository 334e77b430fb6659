/* The triggers of a reentrant table: one that can be written again in the middle of a write to it,
 * by a foreign key's action or a trigger. There OLD may be out of date, and the inner write's AFTER
 * triggers fire before the outer one's. So these triggers go by the table, and not by OLD:
 *
 * - Before each write, every row that it may change is saved: its own, and those it collides with.
 *   A saved row always equals what the outbox last said of that row.
 * - Before and after each write, the saved rows are compared with the table, and what has happened
 *   to them is reported. So at most one write, with the rows that it displaced, is ever unreported.
 *
 * A write that is skipped leaves saved rows behind. They report nothing, as they match the table.
 */
#pragma once

#include "modules/cdc/sqlite/triggers/phrases.h"

/* Adds the names of the database's reentrant tables to a list, and perhaps those of a few more. It
 * needs trigger_sql_register. */
MUST_CHECK struct error *reentrant_find(sqlite3 *handle, cJSON *names);
/* All but the trigger that reports an insert, which must be older. */
void reentrant_put_triggers(struct generator *g);
