/* SQLite describes an index's expressions and its WHERE only by the text of its CREATE INDEX, and
 * likewise when a trigger fires. These find them there. SQLite has accepted the text, so they check
 * nothing. */
#pragma once

#include "data/sqlite/sqlite.h"
#include "runtime/entry/config.h"

/* Indexed term number `index`, from 0, without ASC or DESC. */
struct slice index_sql_term(const char *sql, int index);
/* What follows WHERE; empty if nothing does. */
struct slice index_sql_predicate(const char *sql);

/* Whether an expression from one of those may name this column. */
bool sql_mentions(struct slice expression, const char *name);

/* New lists of names: the double-quoted ones after a trigger's UPDATE OF, and each one that a
 * statement gives to `literal` with AS. */
cJSON *trigger_sql_updated_columns(const char *sql);
cJSON *sql_aliases_of(const char *sql, const char *literal);

/* A copy, to free, in which "text" that names no column is 'text'. Every client accepts the first
 * in an index that exists, but many refuse it in a trigger. */
char *index_sql_requote(sqlite3 *handle, const char *table, const char *sql);

/* Gives the connection these functions of a CREATE TRIGGER's text:
 *   trigger_is_before(sql)   also true of INSTEAD OF
 *   trigger_event(sql)       'INSERT', 'UPDATE' or 'DELETE'
 *   trigger_fails(sql)       whether it has RAISE(FAIL, ...) */
MUST_CHECK struct error *trigger_sql_register(sqlite3 *handle);
