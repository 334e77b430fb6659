#include "pipeline/sqlite/triggers/trace.h"

#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/triggers/recheck.h"
#include "pipeline/sqlite/triggers/rows.h"
#include "pipeline/sqlite/triggers/schema_sql.h"

/* Fragments of a format. RECENT_ROWS takes NAMED, the first row and a table's name. */
#define RECENT_ROWS "main." OUTBOX_TABLE_NAME " WHERE seq >= %lld AND name = %Q"
/* HOLDS_GONE takes the first row, and a list of the slots in which to look for COLUMN_GONE. */
#define HOLDS_GONE "seq >= %lld AND kind BETWEEN 4 AND 7 AND " COLUMN_GONE " IN (%s)"
#define WITHHOLD                                                                                   \
    "kind = 13, c1 = 'it was written after a column was renamed, before the host saw that'"

/* How many triggers 0.1.0 gave a table. */
enum { FIRST_PLAIN_TRIGGERS = 8, FIRST_NESTED_TRIGGERS = 14 };

/* The number that follows `words` in the comment that ends capture.sql's last trigger. */
static uint32_t recorded(const struct table_triggers *triggers, const char *words) {
    const char *found = NULL;
    for (const char *at = triggers->old_sql; (at = strstr(at, words)); at++)
        found = at;
    return found ? (uint32_t)strtoul(found + strlen(words), NULL, 10) : 0;
}

/* Works out one table's lineage from its triggers. Returns the least number of DDL statements that
 * can explain how the table has changed. */
static int64_t trace_table(const struct trace *trace, size_t index) {
    const struct table_triggers *triggers = &trace->survey->tables[index];
    const struct table *table = trace->survey->catalog.tables[index];
    struct lineage *lineage = &trace->lineages[index];
    if (!triggers->count || !triggers->is_sealed) {
        lineage->origin = ORIGIN_NEW;
        return !triggers->count;
    }
    if (!triggers->old_sql) {
        if (triggers->count != FIRST_PLAIN_TRIGGERS && triggers->count != FIRST_NESTED_TRIGGERS)
            lineage_doubt(lineage, ROWS_UNKNOWN, "some of its triggers were dropped");
        return 0;
    }
    const char *name = strstr(triggers->old_name, "_old_") + strlen("_old_");
    cJSON *columns = trigger_sql_updated_columns(triggers->old_sql);
    int64_t kept = (int64_t)lineage_trace(lineage, table, name, columns);
    int64_t steps = cJSON_GetArraySize(columns) + (int64_t)table->relation->column_count - 2 * kept;
    cJSON_Delete(columns);
    if (recorded(triggers, "/* one of ") != (uint32_t)triggers->count)
        lineage_doubt(lineage, ROWS_UNKNOWN, "some of its triggers were dropped");
    return steps + (strcmp(name, table->relation->table) != 0);
}

/* Whether a column holds other values than the triggers last reported. A table without a key cannot
 * be compared, so the answer for it is yes. */
static struct error *differs_from_outbox(const struct trace *trace, const struct table *table,
                                         const struct lineage *lineage, size_t index,
                                         bool *differs) {
    struct recheck recheck = {trace->survey->tag, trace->first_row, lineage->name, table->relation,
                              lineage->columns};
    *differs = true;
    return relation_key(table->relation, 1)
               ? recheck_column(trace->handle, &recheck, index, differs)
               : NULL;
}

/* Whether a column may have been dropped and added again. That would leave its default in every row
 * that was not written afterwards. So it did not happen if no row has the default, or if more than
 * `written` rows have another value. */
static struct error *may_be_reset(const struct trace *trace, const struct table *table,
                                  size_t index, int64_t written, bool *may_be) {
    const char *name = table->relation->table, *column = table->relation->columns[index].name;
    const char *fallback = table->fields[index].default_sql;
    fallback = fallback ? fallback : "NULL";
    struct error *error = query_exists(
        trace->handle, may_be,
        "SELECT 1 FROM (SELECT 1 FROM main.\"%w\" WHERE \"%w\" IS (%s\n) LIMIT 1) WHERE NOT EXISTS"
        "  (SELECT 1 FROM main.\"%w\" WHERE \"%w\" IS NOT (%s\n) LIMIT 1 OFFSET %lld)",
        name, column, fallback, name, column, fallback, (long long)written);
    if (!error_has_code(error, "SQLITE_ERROR"))
        return error;
    error_free(error); /* ADD COLUMN takes only a default that any connection can evaluate */
    return NULL;
}

/* ADD COLUMN puts a comma, a space and the column's definition in the table's text. */
static bool may_have_been_added(const struct table *table, const char *name) {
    for (const char *at = table->sql; (at = strstr(at, ", ")); at++) {
        const char *start = at + 2 + (at[2] && strchr("\"'`[", at[2]));
        if (sqlite3_strnicmp(start, name, (int)strcspn(name, "\"'`")) == 0)
            return true;
    }
    return false;
}

/* A column that is dropped and added again moves to the end of the table, which lineage_trace
 * notices. If it was the last column already, the schema looks the same, and only its values can
 * show it. */
static struct error *check_last_column(const struct trace *trace, size_t index) {
    const struct table *table = trace->survey->catalog.tables[index];
    struct lineage *lineage = &trace->lineages[index];
    if (lineage->origin != ORIGIN_TRACED || lineage->rows != ROWS_SAME)
        return NULL;
    size_t last = table->relation->column_count - 1;
    while (last && !lineage->columns[last])
        last--;
    if (!lineage->columns[last] || table->relation->columns[last].key ||
        table->fields[last].is_virtual ||
        !may_have_been_added(table, table->relation->columns[last].name))
        return NULL;
    int64_t written;
    bool may_differ;
    TRY(query_integer(
        trace->handle, &written, "SELECT count(*) FROM " RECENT_ROWS " AND kind IN (4, 7)",
        NAMED(trace->handle, trace->survey->tag), (long long)trace->first_row, lineage->name));
    TRY(may_be_reset(trace, table, last, written, &may_differ));
    if (!may_differ && written)
        TRY(differs_from_outbox(trace, table, lineage, last, &may_differ));
    if (may_differ)
        lineage_doubt(lineage, ROWS_REWRITTEN, "its last column may have been replaced");
    return NULL;
}

/* Adds to `list` one text that names every slot of the outbox: "c1,c2,...". */
static struct error *list_slots(const struct trace *trace, cJSON *list) {
    return query_each(trace->handle, query_add_text, list,
                      "SELECT group_concat(name) FROM pragma_table_info('" OUTBOX_TABLE_NAME
                      "', 'main') WHERE cid >= %d",
                      NAMED(trace->handle, trace->survey->tag), OUTBOX_FIXED_COLUMNS);
}

/* A unique index may have been created and dropped again. A REPLACE in between displaced rows
 * through it, and the triggers did not know to report them. */
static struct error *check_transient_index(const struct trace *trace, size_t index) {
    struct lineage *lineage = &trace->lineages[index];
    bool written = false;
    if (lineage->origin == ORIGIN_TRACED)
        TRY(query_exists(
            trace->handle, &written, "SELECT 1 FROM " RECENT_ROWS " AND kind IN (4, 7) LIMIT 1",
            NAMED(trace->handle, trace->survey->tag), (long long)trace->first_row, lineage->name));
    if (written)
        lineage_doubt(lineage, ROWS_UNKNOWN,
                      "it was written around changes of the schema that left no trace");
    return NULL;
}

/* The schema's version has moved by at least two more than the visible differences explain. Two
 * statements may have undone each other in the schema and still have changed rows, so this looks
 * for the signs of that. */
static struct error *check_undone(struct trace *trace) {
    cJSON *slots = cJSON_CreateArray();
    struct error *error = list_slots(trace, slots);
    if (!error)
        error =
            query_exists(trace->handle, &trace->has_doubt,
                         "SELECT 1 FROM main." OUTBOX_TABLE_NAME " WHERE " HOLDS_GONE " LIMIT 1",
                         NAMED(trace->handle, trace->survey->tag), (long long)trace->first_row,
                         slots->child->valuestring);
    cJSON_Delete(slots);
    for (size_t i = 0; i < trace->survey->catalog.count && !error; i++) {
        error = check_transient_index(trace, i);
        if (!error)
            error = check_last_column(trace, i);
    }
    return error;
}

struct error *trace_schema(struct trace *trace) {
    const struct survey *survey = trace->survey;
    trace->lineages = memory_alloc((survey->catalog.count + 1) * sizeof *trace->lineages);
    int64_t unexplained = trace->steps - trace->other_steps - survey->new_indexes;
    for (size_t i = 0; i < survey->catalog.count; i++)
        unexplained -= trace_table(trace, i);
    if (survey->has_outbox && unexplained >= 2)
        TRY(check_undone(trace));
    for (size_t i = 0; i < survey->catalog.count; i++) {
        if (!survey->has_outbox)
            lineage_doubt(&trace->lineages[i], ROWS_UNKNOWN, "moontail's outbox was dropped");
        trace->has_doubt |= trace->lineages[i].rows != ROWS_SAME;
    }
    return NULL;
}

static int count_of(const cJSON *names, const char *name) {
    int count = 0;
    CONFIG_EACH (item, names)
        count += sqlite3_stricmp(item->valuestring, name) == 0;
    return count;
}

/* Whether a column has been renamed to a name that another column had. The triggers read columns by
 * name, so they have reported its values in the other column's slot, with no COLUMN_GONE to show
 * it. */
static bool names_are_crossed(const struct table_triggers *triggers) {
    cJSON *now = trigger_sql_updated_columns(triggers->old_sql);
    cJSON *then = sql_aliases_of(triggers->old_sql, COLUMN_GONE);
    bool crossed = false;
    for (const cJSON *is = now->child, *was = then->child; is && was;
         is = is->next, was = was->next)
        crossed |= sqlite3_stricmp(is->valuestring, was->valuestring) != 0 &&
                   count_of(then, is->valuestring);
    cJSON_Delete(now);
    cJSON_Delete(then);
    return crossed;
}

/* Whether a name is in the list twice, as when a column is dropped and another is renamed to its
 * name. The list then does not show which of the two remains. */
static bool names_repeat(const cJSON *names) {
    CONFIG_EACH (name, names)
        if (count_of(names, name->valuestring) > 1)
            return true;
    return false;
}

/* A write after DROP COLUMN has COLUMN_GONE in that column's slot. This replaces it with NULL, so
 * that the write can still be reported. */
static struct error *clear_dropped(const struct trace *trace, const struct table *table,
                                   const struct lineage *lineage, uint32_t slots) {
    for (uint32_t slot = 1, column = 0; slot <= slots; slot++) {
        if (column < table->relation->column_count && lineage->columns[column] == slot)
            column++;
        else
            TRY(query_run(trace->handle,
                          "UPDATE main." OUTBOX_TABLE_NAME " SET c%u = NULL"
                          "  WHERE seq >= %lld AND name = %Q AND c%u = " COLUMN_GONE,
                          NAMED(trace->handle, trace->survey->tag), slot,
                          (long long)trace->first_row, lineage->name, slot));
    }
    return NULL;
}

static struct error *was_written(const struct trace *trace, const char *name, bool *written) {
    return query_exists(trace->handle, written, "SELECT 1 FROM " RECENT_ROWS " LIMIT 1",
                        NAMED(trace->handle, trace->survey->tag), (long long)trace->first_row,
                        name);
}

static struct error *trace_stale(const struct trace *trace, size_t index) {
    const struct table_triggers *triggers = &trace->survey->tables[index];
    const struct table *table = trace->survey->catalog.tables[index];
    struct lineage *lineage = &trace->lineages[index];
    cJSON *names = trigger_sql_updated_columns(triggers->old_sql);
    uint32_t slots = cJSON_GetArraySize(names);
    if (names_repeat(names))
        lineage_doubt(lineage, ROWS_UNKNOWN, "a column was renamed to the name of a dropped one");
    cJSON_Delete(names);

    bool written;
    TRY(was_written(trace, lineage->name, &written));
    if (!written)
        return NULL;
    if (!triggers->fires_in_order || recorded(triggers, "for the rules ") != triggers->needed.rules)
        lineage_doubt(lineage, ROWS_UNKNOWN,
                      "it was written around a change of its unique indexes or triggers");
    for (size_t i = 0; i < table->relation->column_count && lineage->rows != ROWS_UNKNOWN; i++) {
        bool has_values = false;
        if (!lineage->columns[i])
            TRY(differs_from_outbox(trace, table, lineage, i, &has_values));
        if (has_values)
            lineage_doubt(lineage, ROWS_UNKNOWN, "a new column was written before it had triggers");
    }
    if (!names_are_crossed(triggers))
        return clear_dropped(trace, table, lineage, slots);
    return query_run(
        trace->handle,
        "UPDATE main." OUTBOX_TABLE_NAME " SET " WITHHOLD " WHERE seq >= %lld AND name = %Q",
        NAMED(trace->handle, trace->survey->tag), (long long)trace->first_row, lineage->name);
}

/* The triggers of 0.1.0 do not record the definition that they were made for, so any write around a
 * change of the schema may have been missed. They also left a saved row with the role 9 when they
 * had deletes that only the host could report. */
static struct error *trace_legacy_triggers(const struct trace *trace, size_t index) {
    const char *name = trace->survey->catalog.tables[index]->relation->table;
    bool may_have_missed = false;
    if (trace->steps)
        TRY(was_written(trace, name, &may_have_missed));
    if (!may_have_missed)
        TRY(query_exists(trace->handle, &may_have_missed,
                         "SELECT 1 FROM main." SAVED_TABLE_NAME " WHERE role = 9 AND name = %Q",
                         NAMED(trace->handle, trace->survey->tag), name));
    if (may_have_missed)
        lineage_doubt(&trace->lineages[index], ROWS_UNKNOWN,
                      "it was written around a change of the schema");
    return NULL;
}

struct error *trace_writes(struct trace *trace) {
    const struct survey *survey = trace->survey;
    if (!survey->has_outbox)
        return NULL;
    for (size_t i = 0; i < survey->catalog.count; i++) {
        if (trace->lineages[i].origin == ORIGIN_BY_NAME)
            TRY(trace_legacy_triggers(trace, i));
        else if (trace->lineages[i].origin == ORIGIN_TRACED && !survey->tables[i].is_current)
            TRY(trace_stale(trace, i));
    }
    if (!trace->steps)
        return NULL;
    cJSON *slots = cJSON_CreateArray();
    struct error *error = list_slots(trace, slots);
    if (!error)
        error = query_run(trace->handle,
                          "UPDATE main." OUTBOX_TABLE_NAME " SET " WITHHOLD " WHERE " HOLDS_GONE,
                          NAMED(trace->handle, survey->tag), (long long)trace->first_row,
                          slots->child->valuestring);
    cJSON_Delete(slots);
    return error;
}

void trace_free(struct trace *trace) {
    if (trace->lineages)
        lineages_free(trace->lineages, trace->survey->catalog.count);
    *trace = (struct trace){0};
}
