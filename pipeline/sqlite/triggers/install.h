/* A survey compares the triggers in a database with those that its tables need, and applying it
 * installs the missing ones. Call all of these functions inside one transaction.
 *
 * Applying a survey ends by creating the seal, a trigger that never fires. It marks the end of the
 * host's own work in sqlite_schema, and records the schema versions at which that work began and
 * ended. */
#pragma once

#include "pipeline/sqlite/triggers/generate.h"
#include "runtime/entry/check.h"

/* What one table has of the source's triggers, and what it needs. */
struct table_triggers {
    struct triggers needed;
    int count; /* how many it has */
    /* They are older than the seal, so no migration has recreated them from their text. */
    bool is_sealed;
    bool fires_in_order; /* they fire between the application's BEFORE and AFTER triggers */
    bool is_current;     /* all of that holds, and they are the ones that it needs */
    char *old_name; /* the name of the trigger that records what they were made for, and its text */
    char *old_sql;  /* both are NULL if it has none, as with the triggers of 0.1.0 */
};

struct survey {
    const char *tag;
    struct catalog catalog;
    struct table_triggers *tables; /* for each table */
    bool has_outbox;
    int64_t new_indexes; /* how many have been created since the last survey_apply */
    cJSON *orphans;      /* the names of other tables that have the source's triggers */
};

/* Free the survey either way. */
MUST_CHECK struct error *survey_take(struct survey *survey, sqlite3 *handle, const char *tag,
                                     const cJSON *selection);
bool survey_is_current(const struct survey *survey);
/* Creates what is missing, and replaces what is stale. */
MUST_CHECK struct error *survey_apply(const struct survey *survey, sqlite3 *handle);
/* The version at which the last survey_apply left the schema, or 0. */
MUST_CHECK struct error *survey_sealed_version(sqlite3 *handle, const char *tag, int64_t *version);
/* Adds up the DDL statements of each source's last survey_apply, counting only those that began at
 * the schema version `since` or later. */
MUST_CHECK struct error *survey_sealed_steps(sqlite3 *handle, int64_t since, int64_t *steps);
void survey_free(struct survey *survey);

/* Finds the tables that survey_take would refuse. It needs no transaction. */
void survey_check(sqlite3 *handle, struct catalog *catalog, struct check *findings);

/* Adds to `tags` the tag of each outbox whose tag starts with `prefix`. */
MUST_CHECK struct error *survey_tags(sqlite3 *handle, const char *prefix, cJSON *tags);
