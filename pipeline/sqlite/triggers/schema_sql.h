/* No pragma gives an index's expressions, its WHERE clause, or the event on which a trigger fires.
 * These functions find them in the text of the CREATE statement. SQLite has accepted that text, so
 * they do not check its syntax. */
#pragma once

#include "data/sqlite/sqlite.h"
#include "runtime/entry/config.h"

/* Indexed term number `index`, from 0, without ASC or DESC. */
struct slice index_sql_term(const char *sql, int index);
/* What follows WHERE; empty if nothing does. */
struct slice index_sql_predicate(const char *sql);

/* Whether an expression from one of those may name this column. */
bool sql_mentions(struct slice expression, const char *name);

/* Both return a new list of names. The first gives the double-quoted columns after a trigger's
 * UPDATE OF. The second gives each alias in `literal AS alias`. */
cJSON *trigger_sql_updated_columns(const char *sql);
cJSON *sql_aliases_of(const char *sql, const char *literal);

/* SQLite reads a double-quoted word that names no column as a string. Every client accepts that in
 * an existing index, but many refuse it in a trigger. This returns a copy of `sql`, for the caller
 * to free, in which such words have single quotes. */
char *index_sql_requote(sqlite3 *handle, const char *table, const char *sql);

/* Gives the connection these functions of a CREATE TRIGGER's text:
 *   trigger_is_before(sql)   also true of INSTEAD OF
 *   trigger_event(sql)       'INSERT', 'UPDATE' or 'DELETE'
 *   trigger_fails(sql)       whether it has RAISE(FAIL, ...) */
MUST_CHECK struct error *trigger_sql_register(sqlite3 *handle);
