#include "modules/cdc/sqlite/triggers/command.h"

#include "modules/cdc/sqlite/dbfile.h"
#include "modules/cdc/sqlite/outbox.h"
#include "modules/cdc/sqlite/triggers/gate.h"
#include "modules/cdc/sqlite/triggers/install.h"

enum { PATIENCE_MS = 1000 };

/* Surveys the tables in `selection`, and regenerates their triggers or makes them ready to be
 * dropped. */
static struct error *survey_source(sqlite3 *handle, const cJSON *selection, bool regenerate) {
    struct survey survey;
    struct error *error = survey_take(&survey, handle, selection->string, selection);
    if (!error && regenerate)
        error = survey_apply(&survey, handle);
    else if (!error && !survey_is_current(&survey))
        error =
            error_new(ERROR_CONFLICT, "the schema has changed since the triggers were made; run "
                                      "the host so that it follows, then try again");
    else if (!error && survey.has_reentrant)
        error = survey_catch_up(&survey, handle);
    survey_free(&survey);
    return error;
}

/* Adds the tables that have a source's triggers to `sources`, as a list under its tag. */
static struct error *lift_triggers(sqlite3 *handle, const char *tag, const char *table,
                                   cJSON *sources) {
    cJSON *selection = cJSON_AddArrayToObject(sources, tag);
    TRY(query_each(handle, query_add_text, selection,
                   "SELECT DISTINCT tbl_name FROM main.sqlite_schema "
                   "WHERE type = 'trigger' AND name GLOB 'moontail_%s_*'",
                   tag));
    TRY(survey_source(handle, selection, false));
    return outbox_drop_triggers(handle, tag, table);
}

static struct error *migrate(sqlite3 *handle, const cJSON *params, cJSON *tags, cJSON *sources) {
    const char *table = config_text(params, "table");
    TRY(survey_tags(handle, "", tags));
    CONFIG_EACH (tag, tags) {
        TRY(lift_triggers(handle, tag->valuestring, table, sources));
    }
    TRY(query_run(handle, "ALTER TABLE main.\"%w\" DROP COLUMN \"%w\"", table,
                  config_text(params, "column")));
    CONFIG_EACH (selection, sources) {
        if (selection->child)
            TRY(survey_source(handle, selection, true));
    }
    return NULL;
}

static struct error *in_transaction(sqlite3 *handle, void *params) {
    cJSON *tags = cJSON_CreateArray();
    cJSON *sources = cJSON_CreateObject();
    struct error *error = migrate(handle, params, tags, sources);
    cJSON_Delete(tags);
    cJSON_Delete(sources);
    return error;
}

static struct error *drop_column(const struct invocation *call) {
    const char *file = config_text(call->params, "file");
    TRY(command_confirm(call, "This drops the column %s of %s in %s, with its values.",
                        config_text(call->params, "column"), config_text(call->params, "table"),
                        file));
    sqlite3 *handle;
    TRY(sqlite_open(file, SQLITE_OPEN_READWRITE, &handle));
    struct error *error = gate_write(handle, NULL, PATIENCE_MS, true, in_transaction, call->params);
    if (!error)
        error = dbfile_sync(handle);
    sqlite3_close_v2(handle);
    return error;
}

int drop_column_main(const struct invocation *call) {
    return command_exit(drop_column(call));
}
