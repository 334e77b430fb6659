/* Compares the triggers in a database with those that its tables need, and puts them right. Call
 * all of these inside one transaction. */
#pragma once

#include "modules/cdc/sqlite/triggers/generate.h"
#include "runtime/entry/check.h"

enum trigger_state { TRIGGERS_MISSING, TRIGGERS_REMADE, TRIGGERS_STALE, TRIGGERS_CURRENT };

struct survey {
    const char *tag;
    struct catalog catalog;
    struct triggers *needed; /* for each table */
    enum trigger_state *states;
    bool has_reentrant;
    cJSON *strays; /* the names of other tables that have the source's triggers */
};

/* Free it either way. */
MUST_CHECK struct error *survey_take(struct survey *survey, sqlite3 *handle, const char *tag,
                                     const cJSON *selection);
bool survey_is_current(const struct survey *survey);
/* Reports what current triggers have yet to, and forgets all saved rows. */
MUST_CHECK struct error *survey_catch_up(const struct survey *survey, sqlite3 *handle);
/* Creates what is missing, replaces what is stale, and puts the catalog in the outbox. */
MUST_CHECK struct error *survey_apply(const struct survey *survey, sqlite3 *handle);
void survey_free(struct survey *survey);

/* Finds the tables that survey_take would refuse. It needs no transaction. */
void survey_check(sqlite3 *handle, struct catalog *catalog, struct check *findings);

/* Adds to `tags` the tag of each outbox whose tag starts with `prefix`. */
MUST_CHECK struct error *survey_tags(sqlite3 *handle, const char *prefix, cJSON *tags);
