#include "modules/cdc/sqlite/triggers/follow.h"

#include "modules/cdc/event/mask.h"
#include "modules/cdc/sqlite/triggers/gate.h"
#include "modules/cdc/sqlite/triggers/install.h"
#include "modules/cdc/sqlite/triggers/reentrant.h"

enum { PATIENCE_MS = 500, MOST_ADOPTED_ROWS = 100000 };

struct following {
    struct relay *relay;
    struct survey survey;
    int64_t version;
};

static const cJSON *mask_of(const struct relay *relay) {
    return config_get(relay->source->entry->config, "mask");
}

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
 * A new table's first rows are added to `adopted` instead, as inserts; but not under a mask, since
 * they may be copies of masked values. */
static struct error *find_miss(const struct following *following, size_t index,
                               struct buffer *adopted, const char **why) {
    const struct relay *relay = following->relay;
    struct table *table = following->survey.catalog.tables[index];
    const char *name = table->relation->table;
    enum trigger_state state = following->survey.states[index];
    if (state == TRIGGERS_CURRENT)
        return NULL;
    bool written;
    int64_t rows;
    TRY(query_exists(relay->handle, &written,
                     "SELECT 1 FROM main." OUTBOX_PREFIX
                     "%s WHERE seq >= %lld AND name = %Q LIMIT 1",
                     relay->source->tag, (long long)relay->position, name));
    TRY(query_integer(relay->handle, &rows,
                      "SELECT count(*) FROM (SELECT 1 FROM main.\"%w\" NOT INDEXED LIMIT %d)", name,
                      MOST_ADOPTED_ROWS + 1));
    bool is_known = journal_relation(relay->capture->journal, "main", name);
    bool was_known;
    TRY(journal_has_known(relay->capture->journal, "main", name, &was_known));
    bool is_new = state == TRIGGERS_MISSING && !was_known && !written;
    if (is_new && rows && rows <= MOST_ADOPTED_ROWS && !mask_of(relay)) {
        triggers_put_adoption(relay->source->tag, table, adopted);
        table->had_rows = false;
        capture_warn(relay->capture,
                     "the new table %s got rows before it had triggers; they arrive as inserts of "
                     "their present values",
                     name);
    } else if (state != TRIGGERS_STALE && (is_known || written))
        *why = "was rebuilt or lost its triggers";
    else if (!is_known && rows && !(state == TRIGGERS_STALE && written))
        *why = "got rows before it had triggers";
    else if (written)
        *why = "was written around a change of its columns, unique indexes or triggers";
    return NULL;
}

/* With the schema as it was, tables lack triggers only because the settings have changed. */
static struct error *put_gap(const struct following *following, struct buffer *adopted) {
    const struct relay *relay = following->relay;
    if (relay->position == 0 || following->version == relay->mark.schema_version)
        return NULL;
    struct buffer reason = {0};
    struct error *error = NULL;
    for (size_t i = 0; i < following->survey.catalog.count && !error; i++) {
        const char *why = NULL;
        error = find_miss(following, i, adopted, &why);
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
    struct buffer adopted = {0};
    struct error *error = put_gap(following, &adopted);
    if (!error)
        error = survey_apply(&following->survey, handle);
    if (!error)
        error = sqlite_exec(handle, buffer_text(&adopted));
    buffer_free(&adopted);
    TRY(error);
    return query_integer(handle, &following->version, "PRAGMA main.schema_version");
}

/* A mask that the settings no longer have ends at the next catalog in the outbox. */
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

/* A dropped table takes its triggers with it, and shows only in the count. */
static bool is_in_order(const struct following *following) {
    const struct relay *relay = following->relay;
    return relay->position && survey_is_current(&following->survey) && !keeps_old_mask(relay) &&
           journal_relations(relay->capture->journal)->count == following->survey.catalog.count;
}

struct error *follow_schema(struct relay *relay, bool *has_reentrant) {
    struct following following = {.relay = relay};
    TRY(sqlite_exec(relay->handle, "BEGIN"));
    struct error *error = query_finish(relay->handle, look(relay->handle, &following));
    if (!error && !is_in_order(&following))
        error = gate_write(relay->handle, relay->capture->interrupt, PATIENCE_MS, true, regenerate,
                           &following);
    if (!error)
        relay->mark.schema_version = following.version;
    *has_reentrant = following.survey.has_reentrant;
    survey_free(&following.survey);
    return error;
}

static struct error *catch_up(sqlite3 *handle, void *data) {
    struct following *following = data;
    TRY(look(handle, following));
    return survey_catch_up(&following->survey, handle);
}

struct error *follow_catch_up(struct relay *relay) {
    bool is_behind;
    struct error *error = reentrant_is_behind(relay->handle, relay->source->tag, &is_behind);
    if (error_has_code(error, "SQLITE_ERROR")) { /* the table is gone: the relay will see why */
        error_free(error);
        return NULL;
    }
    struct following following = {.relay = relay};
    if (!error && is_behind)
        error = gate_write(relay->handle, relay->capture->interrupt, PATIENCE_MS, true, catch_up,
                           &following);
    survey_free(&following.survey);
    return error;
}
