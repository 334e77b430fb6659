/* Tells from the schema what can happen in the middle of a write. Both need trigger_sql_register.
 */
#pragma once

#include "pipeline/sqlite/catalog.h"

/* A table is reentrant if a foreign key's action or a trigger can write to it again then. This adds
 * their names to a list, and perhaps those of a few more. */
MUST_CHECK struct error *reentry_find_tables(sqlite3 *handle, cJSON *names);
/* Refuses a table whose write can be stopped, and yet be kept, before its AFTER triggers fire. */
MUST_CHECK struct error *reentry_refuse_failing(sqlite3 *handle, struct catalog *catalog);
