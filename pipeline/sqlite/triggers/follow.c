#include "pipeline/sqlite/triggers/follow.h"

#include <sys/param.h>

#include "pipeline/event/mask.h"
#include "pipeline/sqlite/triggers/gate.h"
#include "pipeline/sqlite/triggers/trace.h"

enum { MAX_WAIT_MS = 500, MOST_ADOPTED_ROWS = 100000 };

struct following {
    struct relay *relay;
    struct survey survey;
    struct trace trace;
    int64_t version;
    int64_t other_objects;
    /* The outbox row of the last catalog that the relay has yet to read, or 0. */
    int64_t unread_catalog;
};

static const cJSON *mask_of(const struct relay *relay) {
    return config_get(relay->source->entry->config, "mask");
}

/* Counts the changes of the schema's version that have a harmless explanation. A `tail` uses one
 * statement for each of its tables and triggers, as it starts and as it ends. Another source that
 * has replaced its triggers records its count in its seal. A known table that has no triggers now
 * was dropped, which is one more. */
static int64_t count_other_steps(const struct following *following, int64_t sealed_steps) {
    const struct relay *relay = following->relay;
    const struct survey *survey = &following->survey;
    int64_t before = relay->other_objects, now = following->other_objects;
    int64_t steps = before < 0 || (now && now < before) ? 0 : llabs(now - before);
    steps = MAX(steps, sealed_steps);
    for (size_t i = 0; i < survey->catalog.count; i++) {
        const char *name = survey->catalog.tables[i]->relation->table;
        steps +=
            !survey->tables[i].count && journal_relation(relay->capture->journal, "main", name);
    }
    return steps;
}

static struct error *look(sqlite3 *handle, struct following *following) {
    const struct relay *relay = following->relay;
    const struct sqlite_source *source = relay->source;
    int64_t version;
    TRY(query_integer(handle, &version, "PRAGMA main.schema_version"));
    if (following->survey.tag && version == following->version)
        return NULL;
    following->version = version;
    trace_free(&following->trace);
    survey_free(&following->survey);
    TRY(survey_take(&following->survey, handle, source->tag, source->tables));
    if (following->survey.has_outbox)
        TRY(query_integer(handle, &following->unread_catalog,
                          "SELECT seq FROM main." OUTBOX_TABLE_NAME
                          " WHERE seq >= %lld AND kind < %d"
                          "  ORDER BY seq DESC LIMIT 1",
                          NAMED(handle, source->tag), (long long)relay->position, OUTBOX_INSERT));
    TRY(query_integer(handle, &following->other_objects,
                      "SELECT count(*) FROM main.sqlite_schema"
                      "  WHERE " IS_MOONTAILS("name") " AND NOT instr(name, '_%s')",
                      source->tag));
    /* If a host stopped before it read its own catalog, the note has the schema version from before
     * it replaced the triggers. The seal has the version after that. */
    int64_t sealed = 0;
    if (following->unread_catalog)
        TRY(survey_sealed_version(handle, source->tag, &sealed));
    int64_t known = MAX(sealed, relay->mark.schema_version), sealed_steps = 0;
    if (version > known)
        TRY(survey_sealed_steps(handle, known, &sealed_steps));
    following->trace = (struct trace){
        .handle = handle,
        .survey = &following->survey,
        .first_row = MAX(relay->position, following->unread_catalog),
        .other_steps = count_other_steps(following, sealed_steps),
        .steps = relay->position ? llabs(version - known) : 0,
    };
    return trace_schema(&following->trace);
}

/* A new table may have got rows before it had triggers. They are copied to the outbox as inserts,
 * which tells a consumer more than a backfill does. That is not done if there are very many, or if
 * the source has a mask, since they may be copies of masked values. */
static struct error *plan_adoption(const struct following *following, size_t index,
                                   sqlite3_str *script) {
    const struct relay *relay = following->relay;
    struct table *table = following->survey.catalog.tables[index];
    const char *name = table->relation->table;
    int64_t rows;
    TRY(query_integer(relay->handle, &rows,
                      "SELECT count(*) FROM (SELECT 1 FROM main.\"%w\" NOT INDEXED LIMIT %d)", name,
                      MOST_ADOPTED_ROWS + 1));
    table->had_rows = rows > 0;
    if (!rows || !following->trace.steps)
        return NULL;
    bool was_known;
    TRY(journal_has_known(relay->capture->journal, "main", name, &was_known));
    if (was_known)
        return NULL;
    if (rows > MOST_ADOPTED_ROWS || mask_of(relay)) {
        lineage_doubt(&following->trace.lineages[index], ROWS_UNKNOWN,
                      "it got rows before it had triggers");
        return NULL;
    }
    table->had_rows = false;
    sqlite3_str_appendf(script, "INSERT INTO main." OUTBOX_TABLE_NAME " (kind, time, name",
                        NAMED(relay->handle, relay->source->tag));
    for (size_t i = 0; i < table->relation->column_count; i++)
        sqlite3_str_appendf(script, ", c%d", (int)i + 1);
    sqlite3_str_appendf(script, ") SELECT %d, julianday('now'), %Q, * FROM main.\"%w\";",
                        OUTBOX_INSERT, name, name);
    return NULL;
}

static struct error *put_catalog(const struct following *following, sqlite3 *handle) {
    const struct survey *survey = &following->survey;
    sqlite3_str *adoptions = sqlite3_str_new(NULL);
    struct error *error = NULL;
    for (size_t i = 0; i < survey->catalog.count && !error; i++) {
        if (!survey->tables[i].count)
            error = plan_adoption(following, i, adoptions);
    }
    struct buffer record = {0};
    lineages_put_record(&record, &survey->catalog, following->trace.lineages);
    if (!error)
        error = outbox_put_opening(handle, survey->tag, buffer_slice(&record));
    if (!error && sqlite3_str_length(adoptions))
        error = sqlite_exec(handle, sqlite3_str_value(adoptions));
    buffer_free(&record);
    sqlite3_free(sqlite3_str_finish(adoptions));
    return error;
}

static struct error *regenerate(sqlite3 *handle, void *data) {
    struct following *following = data;
    TRY(look(handle, following));
    TRY(trace_writes(&following->trace));
    TRY(survey_apply(&following->survey, handle));
    if (!following->survey.has_outbox && following->relay->position)
        TRY(relay_resume_outbox(following->relay));
    TRY(put_catalog(following, handle));
    return query_integer(handle, &following->version, "PRAGMA main.schema_version");
}

/* Whether the journal's tables are masked otherwise than the settings now say. A new catalog in the
 * outbox is then needed, since that is where the mask changes. */
static bool keeps_old_mask(const struct relay *relay) {
    const struct relations *known = journal_relations(relay->capture->journal);
    bool keeps = false;
    for (size_t i = 0; i < known->count && !keeps; i++) {
        struct relation *wanted = relation_copy(known->items[i]);
        for (size_t j = 0; j < wanted->column_count; j++)
            wanted->columns[j].masked = false;
        mask_mark_present(mask_of(relay), wanted);
        for (size_t j = 0; j < wanted->column_count; j++)
            keeps |= wanted->columns[j].masked != known->items[i]->columns[j].masked;
        relation_release(wanted);
    }
    return keeps;
}

/* Whether nothing needs to be written to the database. The number of tables is compared too,
 * because a dropped table takes its triggers with it and leaves no other sign. */
static bool is_up_to_date(const struct following *following) {
    const struct relay *relay = following->relay;
    return relay->position && survey_is_current(&following->survey) &&
           !following->trace.has_doubt && !following->unread_catalog && !keeps_old_mask(relay) &&
           journal_relations(relay->capture->journal)->count == following->survey.catalog.count;
}

/* A connection that read the schema while the outbox was missing cannot prepare any write until it
 * reads the schema again, so this makes the scripts' connection do that. If a script holds it now,
 * this gives up, since the script's own statements are likely to do it. */
static void refresh_shared_connection(const struct relay *relay) {
    sqlite3 *shared;
    struct error *error = sqlite_database_borrow(relay->source->database, relay->capture->interrupt,
                                                 MAX_WAIT_MS, &shared);
    if (!error) {
        error = sqlite_exec(shared, "SELECT 1 FROM main.sqlite_schema LIMIT 1");
        sqlite_database_return(relay->source->database);
    }
    error_free(error);
}

struct error *follow_schema(struct relay *relay) {
    struct following following = {.relay = relay};
    TRY(sqlite_exec(relay->handle, "BEGIN"));
    struct error *error = query_finish(relay->handle, look(relay->handle, &following));
    if (!error && !is_up_to_date(&following))
        error = gate_write(relay->handle, relay->capture->interrupt, MAX_WAIT_MS, true, regenerate,
                           &following);
    if (!error) {
        relay->mark.schema_version = following.version;
        relay->other_objects = following.other_objects;
    }
    if (!error && relay->position && !following.survey.has_outbox)
        refresh_shared_connection(relay);
    trace_free(&following.trace);
    survey_free(&following.survey);
    return error;
}
