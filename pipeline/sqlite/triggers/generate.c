#include "pipeline/sqlite/triggers/generate.h"

#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/triggers/template.h"
#include "pipeline/sqlite/triggers/unique.h"
#include "runtime/json/parser.h"

#define TEMPLATES "pipeline/sqlite/triggers/"
#define PUT(generator, ...) sqlite3_str_appendf((generator)->text, __VA_ARGS__)

enum { CAPTURE_TRIGGERS = 8, NESTED_TRIGGERS = 4 };

struct generator {
    sqlite3 *handle;
    const struct table *table;
    const struct relation *relation;
    struct uniques uniques;
    cJSON *members;    /* for the templates */
    sqlite3_str *text; /* of the next member */
};

/* A row that has the table's columns, or one of the saved table, which has slots. */
struct row {
    const char *name;
    bool is_saved;
};

static void add_to(struct generator *g, cJSON *object, const char *name) {
    cJSON_AddStringToObject(object, name,
                            sqlite3_str_length(g->text) ? sqlite3_str_value(g->text) : "");
    sqlite3_str_reset(g->text);
}

static void add(struct generator *g, const char *name) {
    add_to(g, g->members, name);
}

/* Whether the key is the table's only unique constraint. Its columns cannot be dropped, so the
 * conditions then need no stand-ins (rows.h). That matters because an application compiles the
 * stand-ins again with each statement that it prepares. */
static bool is_only_key_unique(const struct generator *g) {
    for (size_t i = 0; i < g->relation->column_count; i++) {
        const struct column *column = &g->relation->columns[i];
        if (g->uniques.columns[i] && (!column->key || rows_renames(column->name)))
            return false;
    }
    return g->uniques.count == 1;
}

static void add_names(struct generator *g, const char *tag) {
    cJSON_AddStringToObject(g->members, "tag", tag);
    PUT(g, OUTBOX_TABLE_NAME, NAMED(g->handle, tag));
    add(g, "outbox");
    PUT(g, SAVED_TABLE_NAME, NAMED(g->handle, tag));
    add(g, "saved");
    PUT(g, "%w", g->relation->table);
    add(g, "suffix");
    PUT(g, "\"%w\"", g->relation->table);
    add(g, "table");
    PUT(g, "%Q", g->relation->table);
    add(g, "name");
    rows_put_source(g->text, g->table);
    add(g, "rows");
    PUT(g, "\"%w\" AS " ROW_ALIAS, g->relation->table);
    add(g, "bare_rows");
    PUT(g, "%s", json_get_text(g->members, is_only_key_unique(g) ? "bare_rows" : "rows"));
    add(g, "unique_rows");
}

/* Each @ in `text` stands for that column of ROW_ALIAS. */
static void put_with_column(struct generator *g, const char *text, size_t index) {
    for (; *text; text++) {
        if (*text == '@')
            rows_put_column(g->text, g->table, index);
        else
            sqlite3_str_appendchar(g->text, 1, *text);
    }
}

/* A generated REAL that is a whole number would otherwise be stored as an integer. */
static void put_value(struct generator *g, size_t index) {
    if (index == g->relation->column_count) {
        PUT(g, ROW_ALIAS ".%s", g->table->rowid);
        return;
    }
    bool is_real = g->table->fields[index].is_generated && g->table->fields[index].is_real;
    put_with_column(g, is_real ? "CASE typeof(@) WHEN 'real' THEN @ * 1.0 ELSE @ END" : "@", index);
}

static void put_slot(struct generator *g, size_t index) {
    PUT(g, "c%d", (int)index + 1);
}

static void put_new_value(struct generator *g, size_t index) {
    rows_put_trigger_value(g->text, g->table, "NEW", index);
}

static void add_list(struct generator *g, const char *name, size_t count,
                     void (*put)(struct generator *g, size_t index)) {
    for (size_t i = 0; i < count; i++) {
        PUT(g, i ? ", " : "");
        put(g, i);
    }
    add(g, name);
}

static void put_key_part(struct generator *g, struct row row, size_t part) {
    if (!g->table->rowid && strcmp(row.name, ROW_ALIAS) == 0) {
        put_with_column(g, "@", g->uniques.key[part].column);
        return;
    }
    PUT(g, "%s.", row.name);
    if (g->table->rowid)
        PUT(g, "%s", row.is_saved ? "id" : g->table->rowid);
    else if (row.is_saved)
        put_slot(g, g->uniques.key[part].column);
    else
        PUT(g, "\"%w\"", g->relation->columns[g->uniques.key[part].column].name);
}

static void add_same_key(struct generator *g, const char *name, struct row left, struct row right) {
    for (size_t i = 0; i < (g->table->rowid ? 1 : g->uniques.key_count); i++) {
        PUT(g, i ? " AND " : "(");
        put_key_part(g, left, i);
        if (!g->table->rowid)
            PUT(g, " COLLATE \"%w\"", g->uniques.key[i].collation);
        PUT(g, " = ");
        put_key_part(g, right, i);
    }
    PUT(g, ")");
    add(g, name);
}

static void add_conditions(struct generator *g) {
    const struct row row = {ROW_ALIAS, false}, old_row = {"OLD", false}, new_row = {"NEW", false};
    const struct row saved = {json_get_text(g->members, "saved"), true}, twin = {"twin", true};
    add_same_key(g, "row_is_old", row, old_row);
    add_same_key(g, "row_is_new", row, new_row);
    add_same_key(g, "row_is_saved", row, saved);
    add_same_key(g, "stored_is_saved", (struct row){"stored", false}, saved);
    add_same_key(g, "saved_is_old", saved, old_row);
    add_same_key(g, "saved_is_new", saved, new_row);
    PUT(g, "twin.name = %s.name AND ", saved.name);
    add_same_key(g, "twin_is_saved", twin, saved);
    /* A row that collides in two indexes is saved twice. */
    PUT(g, "twin.rowid < %s.rowid AND twin.role = %s.role AND %s", saved.name, saved.name,
        json_get_text(g->members, "twin_is_saved"));
    add(g, "twin_is_earlier");

    cJSON *collisions = cJSON_AddArrayToObject(g->members, "collisions");
    for (size_t i = 0; i < g->uniques.count; i++) {
        cJSON *item = cJSON_CreateObject();
        cJSON_AddStringToObject(item, "collision", g->uniques.collisions[i]);
        cJSON_AddStringToObject(
            item, "probed",
            json_get_text(g->members, g->table->rowid && !i ? "bare_rows" : "unique_rows"));
        cJSON_AddItemToArray(collisions, item);
    }
}

static void add_keys(struct generator *g) {
    const char *rowid = g->table->rowid;
    PUT(g, rowid ? ROW_ALIAS ".%s" : "NULL", rowid);
    add(g, "rowid");
    PUT(g, rowid ? "id" : "");
    for (size_t i = 0; i < g->uniques.key_count; i++) {
        PUT(g, i ? ", " : "");
        put_slot(g, g->uniques.key[i].column);
    }
    add(g, "key_slots");
    PUT(g, rowid ? "NEW.%s" : "", rowid);
    for (size_t i = 0; i < g->uniques.key_count; i++) {
        PUT(g, i ? ", " : "");
        rows_put_new_value(g->text, g->table, g->uniques.key[i].column);
    }
    add(g, "new_key");
}

static bool has_generated_unique(const struct generator *g) {
    for (size_t i = 0; i < g->relation->column_count; i++)
        if (g->uniques.columns[i] && g->table->fields[i].is_generated)
            return true;
    return false;
}

/* Writes the OF list of an UPDATE trigger: the columns whose uniqueness is at least `least`. If a
 * unique column is generated, any update may change it, so the list is left out. */
static void add_update_of(struct generator *g, const char *name, enum uniqueness least) {
    if (least == NOT_UNIQUE || !has_generated_unique(g)) {
        for (size_t i = 0; i < g->relation->column_count; i++)
            if (g->uniques.columns[i] >= least)
                PUT(g, "%s \"%w\"", sqlite3_str_length(g->text) ? "," : " OF",
                    g->relation->columns[i].name);
        if (g->table->rowid && least != UNIQUE_COMPOUND)
            PUT(g, "%s rowid, _rowid_, oid", sqlite3_str_length(g->text) ? "," : " OF");
    }
    add(g, name);
}

/* Returns how many more triggers a reentrant table has. */
static int add_nesting(struct generator *g) {
    cJSON_AddItemToObject(
        g->members, "events",
        json_parse_own(
            "[{\"event\": \"INSERT\"}, {\"event\": \"UPDATE\"}, {\"event\": \"DELETE\"}]"));
    for (size_t i = 0; i < g->relation->column_count; i++) {
        if (!g->uniques.columns[i])
            continue;
        put_with_column(g, " AND @ COLLATE BINARY IS ", i);
        PUT(g, "%s.c%d", json_get_text(g->members, "saved"), (int)i + 1);
    }
    add(g, "unique_as_saved");

    bool has_compound = false;
    for (size_t i = 0; i < g->relation->column_count; i++) {
        if (g->uniques.columns[i] != UNIQUE_COMPOUND)
            continue;
        PUT(g, has_compound ? " OR " : "");
        put_with_column(g, "@ COLLATE BINARY IS NOT ", i);
        rows_put_trigger_value(g->text, g->table, "OLD", i);
        has_compound = true;
    }
    add(g, "compound_changed");
    add_update_of(g, "of_compound", UNIQUE_COMPOUND);
    cJSON_AddBoolToObject(g->members, "has_compound_unique", has_compound);
    return NESTED_TRIGGERS + has_compound;
}

static void fill_templates(struct generator *g, const char *tag, bool is_reentrant,
                           struct triggers *triggers) {
    add_names(g, tag);
    add_list(g, "slots", triggers->width, put_slot);
    add_list(g, "values", triggers->width, put_value);
    add_list(g, "new_values", g->relation->column_count, put_new_value);
    add_conditions(g);
    add_keys(g);
    add_update_of(g, "of_all", NOT_UNIQUE);
    add_update_of(g, "of_unique", UNIQUE_ALONE);
    cJSON_AddBoolToObject(g->members, "has_generated_unique", has_generated_unique(g));
    cJSON_AddBoolToObject(g->members, "nested", is_reentrant);
    int count = CAPTURE_TRIGGERS + (is_reentrant ? add_nesting(g) : 0);
    PUT(g, "%d", count);
    add(g, "count");
    triggers->rules = (uint32_t)g->uniques.hash + is_reentrant;
    PUT(g, "%u", triggers->rules);
    add(g, "rules");

    template_fill(&triggers->script, TEMPLATES "capture.sql", g->members);
    if (is_reentrant)
        template_fill(&triggers->script, TEMPLATES "nested.sql", g->members);
}

struct error *triggers_generate(sqlite3 *handle, const char *tag, const struct table *table,
                                bool is_reentrant, struct triggers *triggers) {
    size_t count = table->relation->column_count;
    size_t most = (size_t)sqlite3_limit(handle, SQLITE_LIMIT_COLUMN, -1) - OUTBOX_FIXED_COLUMNS;
    if (count > most)
        return catalog_refuse(table->relation->table,
                              "it has more columns than an outbox row can hold");
    triggers->width = count + (table->rowid && !table->key_is_rowid && count < most);
    struct generator g = {.handle = handle,
                          .table = table,
                          .relation = table->relation,
                          .members = cJSON_CreateObject(),
                          .text = sqlite3_str_new(NULL)};
    struct error *error = uniques_load(&g.uniques, handle, table);
    if (!error)
        fill_templates(&g, tag, is_reentrant, triggers);
    sqlite3_free(sqlite3_str_finish(g.text));
    cJSON_Delete(g.members);
    uniques_free(&g.uniques);
    return error;
}
