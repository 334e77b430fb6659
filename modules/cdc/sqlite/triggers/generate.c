#include "modules/cdc/sqlite/triggers/generate.h"

#include "modules/cdc/sqlite/triggers/reentrant.h"

/* RENAME COLUMN edits the triggers to match, so the comment is what then shows them out of date. */
static void put_inserting(struct generator *g) {
    struct buffer shape = {0};
    relation_encode_plain(g->table->relation, &shape);
    put_head(g, "insert", "AFTER INSERT");
    PUT(g, " BEGIN /* shape %08x */", outbox_hash(buffer_slice(&shape)));
    buffer_free(&shape);
    put_image(g, OUTBOX_INSERT, NEW_ROW);
    PUT(g, "\nEND;");
}

static void put_updating_and_deleting(struct generator *g) {
    put_head(g, "update", "AFTER UPDATE");
    PUT(g, " BEGIN");
    put_image(g, OUTBOX_OLD, OLD_ROW);
    put_image(g, OUTBOX_UPDATE, NEW_ROW);
    PUT(g, "\nEND;");

    put_head(g, "delete", "AFTER DELETE");
    PUT(g, " BEGIN");
    put_image(g, OUTBOX_DELETE, OLD_ROW);
    PUT(g, "\nEND;");
}

/* No write to the table is under way but this one, so whatever it has saved is left over. */
static void put_saving(struct generator *g, bool is_update) {
    put_head(g, is_update ? "saveupdate" : "saveinsert",
             is_update ? "BEFORE UPDATE" : "BEFORE INSERT");
    put_any_colliding(g, is_update);
    PUT(g, " BEGIN\n  DELETE FROM %s WHERE role = %d AND time <> " NOW " OR name = %Q;",
        g->saved.name, PLAIN_ROLE, g->name);
    for (size_t i = 0; i < g->uniques.count; i++) {
        put_save(g, PLAIN_ROLE, TABLE_ROW, 0);
        put_from_colliding(g, i, is_update);
        PUT(g, " AND NOT EXISTS (SELECT 1");
        put_from_saved(g);
        PUT(g, " AND ");
        put_same_key(g, TABLE_ROW, g->saved);
        PUT(g, ");");
    }
    if (is_update)
        put_mentions(g);
    PUT(g, "\nEND;");
}

/* The saved rows that are gone from the table, or whose key the new row has taken. */
static void put_from_displaced(struct generator *g, bool is_update) {
    put_from_saved(g);
    if (is_update) {
        PUT(g, " AND NOT ");
        put_same_key(g, OLD_ROW, g->saved);
    }
    PUT(g, " AND (");
    put_same_key(g, NEW_ROW, g->saved);
    PUT(g, " OR NOT ");
    put_open_exists(g, g->saved);
    PUT(g, "));");
}

static void put_reporting(struct generator *g, bool is_update) {
    put_head(g, is_update ? "displaceupdate" : "displaceinsert",
             is_update ? "AFTER UPDATE" : "AFTER INSERT");
    put_any_saved(g);
    PUT(g, " BEGIN");
    put_report(g, OUTBOX_DELETE, g->saved);
    put_from_displaced(g, is_update);
    PUT(g, "\n  DELETE");
    put_from_saved(g);
    PUT(g, ";\nEND;");
}

/* A row whose delete triggers fire, as they do with recursive_triggers, is reported by those. */
static void put_forgetting(struct generator *g) {
    put_head(g, "forget", "BEFORE DELETE");
    put_any_saved(g);
    PUT(g, " BEGIN\n  DELETE");
    put_from_saved(g);
    PUT(g, " AND ");
    put_same_key(g, OLD_ROW, g->saved);
    PUT(g, ";\nEND;");
}

static void put_triggers(struct generator *g) {
    put_inserting(g);
    if (g->is_reentrant) {
        reentrant_put_triggers(g);
        return;
    }
    put_updating_and_deleting(g);
    put_reporting(g, false);
    put_reporting(g, true);
    put_saving(g, false);
    put_saving(g, true);
    put_forgetting(g);
}

static struct generator generator_for(const char *tag, const struct table *table) {
    return (struct generator){
        .out = sqlite3_str_new(NULL), .tag = tag, .table = table, .name = table->relation->table};
}

static void take_script(struct generator *g, struct buffer *script) {
    buffer_put(script, sqlite3_str_value(g->out), sqlite3_str_length(g->out));
    sqlite3_str_reset(g->out);
}

void triggers_put_adoption(const char *tag, const struct table *table, struct buffer *script) {
    struct generator g = generator_for(tag, table);
    put_report(&g, OUTBOX_INSERT, TABLE_ROW);
    PUT(&g, " FROM main.\"%w\" AS " ROW_ALIAS ";", g.name);
    take_script(&g, script);
    sqlite3_free(sqlite3_str_finish(g.out));
}

struct error *triggers_generate(sqlite3 *handle, const char *tag, const struct table *table,
                                bool is_reentrant, struct triggers *triggers) {
    struct generator g = generator_for(tag, table);
    char *saved = text_format(SAVED_PREFIX "%s", tag);
    g.is_reentrant = is_reentrant;
    g.saved = (struct row){saved, IN_SAVED};
    struct error *error = uniques_load(&g.uniques, handle, table, NEW_ROW.name);
    if (!error && is_reentrant)
        error = uniques_load(&g.coming, handle, table, COMING_ALIAS);
    triggers->saved_width = table->relation->column_count + (is_reentrant ? key_size(&g) : 0);
    size_t limit = sqlite3_limit(handle, SQLITE_LIMIT_COLUMN, -1);
    if (!error && triggers->saved_width + OUTBOX_FIXED_COLUMNS > limit)
        error = catalog_refuse(g.name, "it has more columns than an outbox row can hold");
    if (!error)
        put_triggers(&g);
    take_script(&g, &triggers->script);
    if (!error && is_reentrant)
        reentrant_put_catching_up(&g);
    take_script(&g, &triggers->catching_up);
    sqlite3_free(sqlite3_str_finish(g.out));
    uniques_free(&g.uniques);
    uniques_free(&g.coming);
    free(saved);
    return error;
}

void triggers_free(struct triggers *triggers) {
    buffer_free(&triggers->script);
    buffer_free(&triggers->catching_up);
}
