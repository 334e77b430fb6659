/* Works out from the schema which other writes can happen in the middle of a write to a table. Call
 * trigger_sql_register on the connection before either function. */
#pragma once

#include "pipeline/sqlite/catalog.h"

/* A table is reentrant if a foreign key's action or a trigger can write to it in the middle of
 * another write to it. This adds the names of all such tables to a list. It may also add some that
 * are not. */
MUST_CHECK struct error *reentry_find_tables(sqlite3 *handle, cJSON *names);
/* RAISE(FAIL) stops a statement but keeps what it has written. If a foreign key's action can reach
 * one, a row of the parent table is written and its AFTER triggers never fire. This refuses such a
 * table. */
MUST_CHECK struct error *reentry_refuse_failing(sqlite3 *handle, struct catalog *catalog);
