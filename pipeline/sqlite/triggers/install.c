#include "pipeline/sqlite/triggers/install.h"

#include <sys/param.h>

#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/triggers/reentry.h"
#include "pipeline/sqlite/triggers/schema_sql.h"

/* SQL for the two numbers in the text of a seal; see seal(). */
#define SEAL_ENDED "CAST(substr(sql, instr(sql, 'SELECT') + 6) AS INTEGER)"
#define SEAL_BEGAN "CAST(substr(sql, instr(sql, ',') + 1) AS INTEGER)"

struct error *survey_tags(sqlite3 *handle, const char *prefix, cJSON *tags) {
    return query_each(handle, query_add_text, tags,
                      "SELECT substr(name, instr(name, '_outbox_') + 8) FROM main.sqlite_schema "
                      "WHERE type = 'table' AND name GLOB '" OUTBOX_TABLE_NAME "*'"
                      "  AND " IS_MOONTAILS("name") " AND name NOT GLOB '*[^a-z0-9_]*'",
                      "*", prefix);
}

/* A row has a table's name, the source's triggers on it, and then the members of its
 * table_triggers. */
static struct error *compare(sqlite3_stmt *row, void *data) {
    struct survey *survey = data;
    for (size_t i = 0; i < survey->catalog.count; i++) {
        if (sqlite3_stricmp(survey->catalog.tables[i]->relation->table, store_text(row, 0)) != 0)
            continue;
        struct table_triggers *found = &survey->tables[i];
        found->fires_in_order = sqlite3_column_int(row, 2);
        found->is_sealed = sqlite3_column_int(row, 3);
        found->count = sqlite3_column_int(row, 4);
        found->old_name = text_copy(store_text(row, 5));
        found->old_sql = text_copy(store_text(row, 6));
        found->is_current =
            found->fires_in_order && found->is_sealed &&
            slice_equal(slice_of(store_text(row, 1)), buffer_slice(&found->needed.script));
        return NULL;
    }
    return query_add_text(row, survey->orphans);
}

static struct error *find_nesting(sqlite3 *handle, struct catalog *catalog, cJSON *reentrant) {
    TRY(trigger_sql_register(handle));
    TRY(reentry_find_tables(handle, reentrant));
    return reentry_refuse_failing(handle, catalog);
}

static struct error *generate_all(struct survey *survey, sqlite3 *handle) {
    cJSON *reentrant = cJSON_CreateArray();
    struct error *error = find_nesting(handle, &survey->catalog, reentrant);
    for (size_t i = 0; i < survey->catalog.count && !error; i++) {
        const struct table *table = survey->catalog.tables[i];
        bool is_reentrant = config_includes(reentrant, table->relation->table);
        error =
            triggers_generate(handle, survey->tag, table, is_reentrant, &survey->tables[i].needed);
    }
    cJSON_Delete(reentrant);
    return error;
}

void survey_check(sqlite3 *handle, struct catalog *catalog, struct check *findings) {
    cJSON *reentrant = cJSON_CreateArray();
    check_problem(findings, find_nesting(handle, catalog, reentrant));
    for (size_t i = 0; i < catalog->count; i++) {
        const struct table *table = catalog->tables[i];
        struct triggers triggers = {0};
        bool is_reentrant = config_includes(reentrant, table->relation->table);
        check_problem(findings, triggers_generate(handle, "", table, is_reentrant, &triggers));
        buffer_free(&triggers.script);
    }
    cJSON_Delete(reentrant);
}

struct error *survey_take(struct survey *survey, sqlite3 *handle, const char *tag,
                          const cJSON *selection) {
    *survey = (struct survey){.tag = tag, .orphans = cJSON_CreateArray()};
    TRY(catalog_load(&survey->catalog, handle, selection));
    survey->tables = memory_alloc((survey->catalog.count + 1) * sizeof *survey->tables);
    TRY(outbox_exists(handle, tag, &survey->has_outbox));
    TRY(query_integer(
        handle, &survey->new_indexes,
        "SELECT count(*) FROM main.sqlite_schema WHERE type = 'index' AND sql NOT NULL"
        "  AND rowid > (SELECT rowid FROM main.sqlite_schema"
        "               WHERE name = 'moontail_%s_seal')",
        tag));
    TRY(generate_all(survey, handle));
    return query_each(
        handle, compare, survey,
        "SELECT max(tbl_name) FILTER (WHERE ours),"
        "  group_concat(sql || ';\n', '') FILTER (WHERE ours),"
        "  min(place) FILTER (WHERE ours) >"
        "    coalesce(max(place) FILTER (WHERE theirs AND NOT trigger_is_before(sql)), 0) AND"
        "  max(place) FILTER (WHERE ours) <"
        "    coalesce(min(place) FILTER (WHERE theirs AND trigger_is_before(sql)), 1e18),"
        "  max(place) FILTER (WHERE ours) <"
        "    (SELECT rowid FROM main.sqlite_schema WHERE name = 'moontail_%s_seal'),"
        "  sum(ours), max(name) FILTER (WHERE is_old), max(sql) FILTER (WHERE is_old) "
        "FROM (SELECT rowid AS place, name, tbl_name, sql, name GLOB 'moontail_%s_*' AS ours,"
        "             name GLOB 'moontail_%s_old_*' AS is_old,"
        "             name NOT GLOB 'moontail_*' AS theirs FROM main.sqlite_schema"
        "      WHERE type = 'trigger' AND NOT " IS_MOONTAILS(
            "tbl_name") " ORDER BY rowid) "
                        "GROUP BY tbl_name COLLATE NOCASE HAVING max(ours)",
        tag, tag, tag);
}

bool survey_is_current(const struct survey *survey) {
    for (size_t i = 0; i < survey->catalog.count; i++) {
        if (!survey->tables[i].is_current)
            return false;
    }
    return survey->has_outbox && !survey->new_indexes && !survey->orphans->child;
}

static struct error *create_tables(const struct survey *survey, sqlite3 *handle) {
    size_t width = 1;
    for (size_t i = 0; i < survey->catalog.count; i++)
        width = MAX(width, survey->tables[i].needed.width);
    TRY(outbox_create(handle, survey->tag, width));
    TRY(outbox_create_saved(handle, survey->tag, width));
    return query_run(handle, "DELETE FROM main." SAVED_TABLE_NAME, NAMED(handle, survey->tag));
}

/* The seal is a trigger that never fires, and is created after all the others. Any trigger of ours
 * that comes after it in the schema must have been recreated from its text by a migration. The
 * seal's body records two schema versions: the one after it is created, and the one at which this
 * work began. */
static struct error *seal(sqlite3 *handle, const char *tag, int64_t began) {
    int64_t version;
    TRY(query_run(handle, "DROP TRIGGER IF EXISTS main.moontail_%s_seal", tag));
    TRY(query_integer(handle, &version, "PRAGMA main.schema_version"));
    return query_run(handle,
                     "CREATE TRIGGER moontail_%s_seal AFTER UPDATE OF name ON " SAVED_TABLE_NAME
                     " BEGIN SELECT %lld, %lld; END",
                     tag, NAMED(handle, tag), (long long)version + 1, (long long)began);
}

struct error *survey_sealed_version(sqlite3 *handle, const char *tag, int64_t *version) {
    return query_integer(
        handle, version,
        "SELECT " SEAL_ENDED " FROM main.sqlite_schema WHERE name = 'moontail_%s_seal'", tag);
}

struct error *survey_sealed_steps(sqlite3 *handle, int64_t since, int64_t *steps) {
    return query_integer(handle, steps,
                         "SELECT sum(" SEAL_ENDED " - " SEAL_BEGAN ") FROM main.sqlite_schema"
                         "  WHERE name GLOB 'moontail_*_seal' AND tbl_name GLOB '*moontail_saved_*'"
                         "    AND " SEAL_BEGAN " >= %lld",
                         (long long)since);
}

static struct error *note_trigger(sqlite3_stmt *row, void *before_triggers) {
    cJSON_AddStringToObject(before_triggers, store_text(row, 0), store_text(row, 1));
    return NULL;
}

/* SQLite fires the newest trigger first, and the application's BEFORE triggers have to fire before
 * ours. So after ours are created, those are dropped and created again from their own text. */
static struct error *install(sqlite3 *handle, const char *table, struct buffer *script) {
    TRY(sqlite_exec(handle, buffer_text(script)));
    cJSON *before_triggers = cJSON_CreateObject();
    struct error *error =
        query_each(handle, note_trigger, before_triggers,
                   "SELECT name, sql FROM main.sqlite_schema WHERE tbl_name = %Q COLLATE NOCASE"
                   "  AND type = 'trigger' AND name NOT GLOB 'moontail_*' AND "
                   "trigger_is_before(sql) ORDER BY rowid",
                   table);
    CONFIG_EACH (trigger, before_triggers) {
        if (!error)
            error = query_run(handle, "DROP TRIGGER main.\"%w\"", trigger->string);
        if (!error)
            error = sqlite_exec(handle, trigger->valuestring);
    }
    cJSON_Delete(before_triggers);
    return error;
}

struct error *survey_apply(const struct survey *survey, sqlite3 *handle) {
    const struct catalog *catalog = &survey->catalog;
    int64_t began;
    TRY(query_integer(handle, &began, "PRAGMA main.schema_version"));
    /* A renamed table keeps triggers whose names another now needs, so all are dropped first. */
    CONFIG_EACH (stray, survey->orphans) {
        TRY(outbox_drop_triggers(handle, survey->tag, stray->valuestring));
    }
    for (size_t i = 0; i < catalog->count; i++) {
        if (survey->tables[i].count && !survey->tables[i].is_current)
            TRY(outbox_drop_triggers(handle, survey->tag, catalog->tables[i]->relation->table));
    }
    TRY(create_tables(survey, handle));
    for (size_t i = 0; i < catalog->count; i++) {
        struct table_triggers *found = &survey->tables[i];
        if (!found->is_current)
            TRY(install(handle, catalog->tables[i]->relation->table, &found->needed.script));
    }
    return seal(handle, survey->tag, began);
}

void survey_free(struct survey *survey) {
    for (size_t i = 0; i < survey->catalog.count; i++) {
        buffer_free(&survey->tables[i].needed.script);
        free(survey->tables[i].old_name);
        free(survey->tables[i].old_sql);
    }
    catalog_free(&survey->catalog);
    cJSON_Delete(survey->orphans);
    free(survey->tables);
    *survey = (struct survey){0};
}
