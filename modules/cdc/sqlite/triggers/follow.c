#include "modules/cdc/sqlite/triggers/follow.h"

#include "modules/cdc/sqlite/triggers/gate.h"
#include "modules/cdc/sqlite/triggers/install.h"

enum { PATIENCE_MS = 500 };

struct following {
    struct relay *relay;
    struct survey survey;
    int64_t version;
};

static struct error *look(sqlite3 *handle, struct following *following) {
    const struct sqlite_source *source = following->relay->source;
    int64_t version;
    TRY(query_integer(handle, &version, "PRAGMA main.schema_version"));
    if (following->survey.tag && version == following->version)
        return NULL;
    following->version = version;
    survey_free(&following->survey);
    return survey_take(&following->survey, handle, source->tag, source->tables);
}

/* Sets `*why` if changes to a table may have been missed since the relay last found all in order.
 */
static struct error *find_miss(const struct following *following, size_t index, const char **why) {
    const struct relay *relay = following->relay;
    const struct table *table = following->survey.catalog.tables[index];
    const char *name = table->relation->table;
    enum trigger_state state = following->survey.states[index];
    if (state == TRIGGERS_CURRENT)
        return NULL;
    int64_t written;
    int64_t has_rows;
    TRY(query_integer(relay->handle, &written,
                      "SELECT 1 FROM main." OUTBOX_PREFIX
                      "%s WHERE seq >= %lld AND name = %Q LIMIT 1",
                      relay->source->tag, (long long)relay->position, name));
    TRY(query_integer(relay->handle, &has_rows, "SELECT 1 FROM main.\"%w\" NOT INDEXED LIMIT 1",
                      name));
    bool is_known = journal_relation(relay->capture->journal, "main", name);
    if (state != TRIGGERS_STALE && (is_known || written))
        *why = "was rebuilt or lost its triggers";
    else if (!is_known && has_rows && !(state == TRIGGERS_STALE && written))
        *why = "got rows before it had triggers";
    else if (written)
        *why = "was written around a change of its columns, unique indexes or triggers";
    return NULL;
}

/* With the schema as it was, tables lack triggers only because the settings have changed. */
static struct error *put_gap(const struct following *following) {
    const struct relay *relay = following->relay;
    if (relay->position == 0 || following->version == relay->mark.schema_version)
        return NULL;
    struct buffer reason = {0};
    struct error *error = NULL;
    for (size_t i = 0; i < following->survey.catalog.count && !error; i++) {
        const char *why = NULL;
        error = find_miss(following, i, &why);
        if (why)
            buffer_printf(&reason, "%sthe table %s %s", reason.size ? "; " : "",
                          following->survey.catalog.tables[i]->relation->table, why);
    }
    if (!error && reason.size)
        error = outbox_put_gap(relay->handle, relay->source->tag, buffer_text(&reason));
    buffer_free(&reason);
    return error;
}

static struct error *regenerate(sqlite3 *handle, void *data) {
    struct following *following = data;
    TRY(look(handle, following));
    TRY(put_gap(following));
    TRY(survey_apply(&following->survey, handle));
    return query_integer(handle, &following->version, "PRAGMA main.schema_version");
}

/* A dropped table takes its triggers with it, and shows only in the count. */
static bool is_in_order(const struct following *following) {
    const struct relay *relay = following->relay;
    return relay->position && survey_is_current(&following->survey) &&
           journal_relations(relay->capture->journal)->count == following->survey.catalog.count;
}

struct error *follow_schema(struct relay *relay) {
    struct following following = {.relay = relay};
    TRY(sqlite_exec(relay->handle, "BEGIN"));
    struct error *error = query_finish(relay->handle, look(relay->handle, &following));
    if (!error && !is_in_order(&following))
        error = gate_write(relay->handle, relay->capture->interrupt, PATIENCE_MS, true, regenerate,
                           &following);
    if (!error)
        relay->mark.schema_version = following.version;
    survey_free(&following.survey);
    return error;
}
