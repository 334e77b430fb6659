#include "modules/cdc/sqlite/triggers/generate.h"

#include "modules/cdc/sqlite/outbox.h"
#include "modules/cdc/sqlite/triggers/unique.h"

/* SQLite keeps it the same all through a statement. */
#define NOW "julianday('now')"

struct generator {
    sqlite3_str *out;
    const char *tag;
    const struct table *table;
    const char *name;
    struct uniques uniques;
    bool cascades_back; /* a foreign key's action can change the row whose update caused it */
};

#define PUT(generator, ...) sqlite3_str_appendf((generator)->out, __VA_ARGS__)

/* A row is named by OLD, NEW or ROW_ALIAS; NULL is the saved one. */
static void put_value(struct generator *g, const char *row, size_t column) {
    const struct field *field = &g->table->fields[column];
    const char *name = g->table->relation->columns[column].name;
    if (!row)
        PUT(g, SAVED_PREFIX "%s.c%d", g->tag, (int)column + 1);
    else if (field->is_generated && field->is_real) /* a whole one would be stored as an integer */
        PUT(g, "CASE typeof(%s.\"%w\") WHEN 'real' THEN %s.\"%w\" * 1.0 ELSE %s.\"%w\" END", row,
            name, row, name, row, name);
    else
        PUT(g, "%s.\"%w\"", row, name);
}

static void put_values(struct generator *g, const char *row) {
    for (size_t i = 0; i < g->table->relation->column_count; i++) {
        PUT(g, ", ");
        put_value(g, row, i);
    }
}

static void put_slots(struct generator *g) {
    for (size_t i = 0; i < g->table->relation->column_count; i++)
        PUT(g, ", c%d", (int)i + 1);
}

static void put_rowid(struct generator *g, const char *row) {
    if (!g->table->rowid)
        PUT(g, "NULL");
    else if (row)
        PUT(g, "%s.%s", row, g->table->rowid);
    else
        PUT(g, SAVED_PREFIX "%s.id", g->tag);
}

/* Whether two rows have the same key. */
static void put_same(struct generator *g, const char *left, const char *right) {
    PUT(g, "(");
    if (g->table->rowid) {
        put_rowid(g, left);
        PUT(g, " = ");
        put_rowid(g, right);
    }
    for (size_t i = 0; i < g->uniques.key_count; i++) {
        PUT(g, i ? " AND " : "");
        put_value(g, left, g->uniques.key[i].column);
        PUT(g, " COLLATE \"%w\" = ", g->uniques.key[i].collation);
        put_value(g, right, g->uniques.key[i].column);
    }
    PUT(g, ")");
}

static void put_head(struct generator *g, const char *role, const char *when) {
    PUT(g, "CREATE TRIGGER \"moontail_%s_%s_%w\" %s ON \"%w\"", g->tag, role, g->name, when,
        g->name);
}

static void put_outbox_insert(struct generator *g) {
    PUT(g, "\n  INSERT INTO " OUTBOX_PREFIX "%s (kind, time, name", g->tag);
    put_slots(g);
    PUT(g, ")");
}

static void put_image(struct generator *g, enum outbox_kind kind, const char *row) {
    put_outbox_insert(g);
    PUT(g, " VALUES (%d, %s, %Q", kind, kind == OUTBOX_OLD ? "0" : NOW, g->name);
    put_values(g, row);
    PUT(g, ");");
}

/* RENAME COLUMN edits the triggers to match, so the comment is what then shows them out of date. */
static void put_recording(struct generator *g) {
    struct buffer shape = {0};
    relation_encode(g->table->relation, &shape);
    put_head(g, "insert", "AFTER INSERT");
    PUT(g, " BEGIN /* shape %08x */", outbox_hash(buffer_slice(&shape)));
    buffer_free(&shape);
    put_image(g, OUTBOX_INSERT, "NEW");
    PUT(g, "\nEND;");

    put_head(g, "update", "AFTER UPDATE");
    PUT(g, " BEGIN");
    put_image(g, OUTBOX_OLD, "OLD");
    put_image(g, OUTBOX_UPDATE, "NEW");
    PUT(g, "\nEND;");

    put_head(g, "delete", "AFTER DELETE");
    PUT(g, " BEGIN");
    put_image(g, OUTBOX_DELETE, "OLD");
    PUT(g, "\nEND;");
}

static void put_where_saved(struct generator *g) {
    PUT(g, " WHERE name = %Q AND time = " NOW, g->name);
}

static void put_from_saved(struct generator *g) {
    PUT(g, " FROM " SAVED_PREFIX "%s", g->tag);
    put_where_saved(g);
}

static void put_from_colliding(struct generator *g, size_t unique, bool is_update) {
    PUT(g, " FROM \"%w\" AS " ROW_ALIAS " WHERE %s", g->name, g->uniques.collisions[unique]);
    if (is_update) {
        PUT(g, " AND NOT ");
        put_same(g, ROW_ALIAS, "OLD");
    }
}

/* Before an update, SQLite computes generated columns only from those that a trigger mentions. */
static void put_mentions(struct generator *g) {
    for (size_t i = 0; i < g->table->relation->column_count; i++) {
        if (g->table->fields[i].is_generated) {
            PUT(g, "\n  SELECT 0");
            put_values(g, "NEW");
            PUT(g, ";");
            return;
        }
    }
}

/* An insert leaves an update's saved rows, and the reverse: one may run inside the other. */
static void put_saving(struct generator *g, bool is_update) {
    put_head(g, is_update ? "saveupdate" : "saveinsert",
             is_update ? "BEFORE UPDATE" : "BEFORE INSERT");
    for (size_t i = 0; i < g->uniques.count; i++) {
        PUT(g, "\n%s EXISTS (SELECT 1", i ? "OR" : "WHEN");
        put_from_colliding(g, i, is_update);
        PUT(g, ")");
    }
    PUT(g, " BEGIN\n  DELETE FROM " SAVED_PREFIX "%s", g->tag);
    PUT(g, " WHERE time <> " NOW " OR name = %Q AND for_update = %d;", g->name, is_update);
    for (size_t i = 0; i < g->uniques.count; i++) {
        PUT(g, "\n  INSERT INTO " SAVED_PREFIX "%s (for_update, time, name, id", g->tag);
        put_slots(g);
        PUT(g, ") SELECT %d, " NOW ", %Q, ", is_update, g->name);
        put_rowid(g, ROW_ALIAS);
        put_values(g, ROW_ALIAS);
        put_from_colliding(g, i, is_update);
        PUT(g, " AND NOT EXISTS (SELECT 1");
        put_from_saved(g);
        PUT(g, " AND ");
        put_same(g, ROW_ALIAS, NULL);
        PUT(g, ");");
    }
    put_mentions(g);
    PUT(g, "\nEND;");
}

static void put_when_saved(struct generator *g) {
    PUT(g, "\nWHEN EXISTS (SELECT 1");
    put_from_saved(g);
    PUT(g, ") BEGIN");
}

enum write { WRITE_INSERT, WRITE_UPDATE, WRITE_DELETE };

/* The saved rows that are gone from the table, or whose key the new row has taken. */
static void put_from_displaced(struct generator *g, enum write write) {
    put_from_saved(g);
    if (write == WRITE_UPDATE) {
        PUT(g, " AND NOT ");
        put_same(g, "OLD", NULL);
    }
    PUT(g, " AND (");
    if (write != WRITE_DELETE) {
        put_same(g, "NEW", NULL);
        PUT(g, " OR ");
    }
    PUT(g, "NOT EXISTS (SELECT 1 FROM \"%w\" AS " ROW_ALIAS " WHERE ", g->name);
    put_same(g, ROW_ALIAS, NULL);
    PUT(g, "));");
}

/* A row's stored values, to compare as a whole. NULL is the saved or the outbox row at hand. */
static void put_stored(struct generator *g, const char *row) {
    PUT(g, "(0");
    for (size_t i = 0; i < g->table->relation->column_count; i++) {
        if (g->table->fields[i].is_generated)
            continue;
        if (row)
            PUT(g, ", %s.\"%w\" COLLATE BINARY", row, g->table->relation->columns[i].name);
        else
            PUT(g, ", c%d", (int)i + 1);
    }
    PUT(g, ")");
}

static void put_and_identical(struct generator *g, const char *left, const char *right) {
    PUT(g, " AND ");
    put_stored(g, left);
    PUT(g, " IS ");
    put_stored(g, right);
}

static void put_follow_update(struct generator *g) {
    PUT(g, "\n  UPDATE " SAVED_PREFIX "%s SET (id", g->tag);
    put_slots(g);
    PUT(g, ") = (");
    put_rowid(g, "NEW");
    put_values(g, "NEW");
    PUT(g, ")");
    put_where_saved(g);
    PUT(g, " AND ");
    put_same(g, "OLD", NULL);
    if (g->cascades_back) /* the row at hand may have just displaced the saved one */
        put_and_identical(g, NULL, "OLD");
    PUT(g, ";");
}

/* A displaced row's cascade may delete the row being updated, and then no update follows. */
static void put_reporting(struct generator *g, enum write write) {
    static const char *const roles[] = {"displaceinsert", "displaceupdate", "displacedelete"};
    static const char *const times[] = {"AFTER INSERT", "AFTER UPDATE", "AFTER DELETE"};
    put_head(g, roles[write], times[write]);
    put_when_saved(g);
    put_outbox_insert(g);
    PUT(g, " SELECT %d, time, name", OUTBOX_DELETE);
    put_slots(g);
    put_from_displaced(g, write);
    PUT(g, "\n  DELETE");
    put_from_displaced(g, write);
    if (write == WRITE_UPDATE)
        put_follow_update(g);
    PUT(g, "\nEND;");
}

/* A row whose delete triggers fire, as they do with recursive_triggers, is reported by those. */
static void put_forgetting(struct generator *g) {
    put_head(g, "forget", "BEFORE DELETE");
    put_when_saved(g);
    PUT(g, "\n  DELETE");
    put_from_saved(g);
    PUT(g, " AND ");
    put_same(g, "OLD", NULL);
    PUT(g, ";\nEND;");
}

/* A foreign key's action runs before AFTER triggers. If it has changed the updated row again, what
 * it put in the outbox from then on is held under negative numbers while the update is recorded. */
static void put_holding(struct generator *g) {
    put_head(g, "hold", "AFTER UPDATE");
    PUT(g, "\nWHEN NOT EXISTS (SELECT 1 FROM \"%w\" AS " ROW_ALIAS " WHERE ", g->name);
    put_same(g, ROW_ALIAS, "NEW");
    put_and_identical(g, ROW_ALIAS, "NEW");
    PUT(g, ") BEGIN\n  UPDATE " OUTBOX_PREFIX "%s SET seq = -seq WHERE seq >= ", g->tag);
    PUT(g, "(SELECT seq FROM " OUTBOX_PREFIX "%s WHERE kind IN (%d, %d) AND name = %Q", g->tag,
        OUTBOX_OLD, OUTBOX_DELETE, g->name);
    put_and_identical(g, NULL, "NEW");
    PUT(g, " ORDER BY seq DESC LIMIT 1);\nEND;");
}

static void put_releasing(struct generator *g) {
    put_head(g, "release", "AFTER UPDATE");
    PUT(g, "\nWHEN EXISTS (SELECT 1 FROM " OUTBOX_PREFIX "%s WHERE seq < 0) BEGIN", g->tag);
    PUT(g, "\n  UPDATE " OUTBOX_PREFIX "%s SET seq = 1 - seq", g->tag);
    PUT(g, " + (SELECT max(seq) FROM " OUTBOX_PREFIX "%s)", g->tag);
    PUT(g, " + (SELECT max(seq) FROM " OUTBOX_PREFIX "%s WHERE seq < 0) WHERE seq < 0;\nEND;",
        g->tag);
}

/* The way back is from the table itself, from one that it refers to, or through a trigger. */
static struct error *find_cascade(struct generator *g, sqlite3 *handle) {
    int64_t found = 0;
    struct error *error = query_integer(
        handle, &found,
        "SELECT 1 FROM (SELECT \"table\" AS child FROM pragma_foreign_key_list(%Q, 'main')"
        "               UNION SELECT tbl_name FROM main.sqlite_schema"
        "               WHERE type = 'trigger' AND name NOT GLOB 'moontail_*'),"
        "  pragma_foreign_key_list(child, 'main') "
        "WHERE \"table\" = %Q COLLATE NOCASE "
        "  AND (on_update NOT IN ('NO ACTION', 'RESTRICT') OR on_delete = 'CASCADE') LIMIT "
        "1",
        g->name, g->name);
    g->cascades_back = found;
    return error;
}

static void take_script(struct generator *g, struct buffer *script) {
    buffer_put(script, sqlite3_str_value(g->out), sqlite3_str_length(g->out));
    sqlite3_free(sqlite3_str_finish(g->out));
}

void triggers_put_adoption(const char *tag, const struct table *table, struct buffer *script) {
    struct generator g = {
        .out = sqlite3_str_new(NULL), .tag = tag, .table = table, .name = table->relation->table};
    put_outbox_insert(&g);
    PUT(&g, " SELECT %d, " NOW ", %Q", OUTBOX_INSERT, g.name);
    put_values(&g, ROW_ALIAS);
    PUT(&g, " FROM main.\"%w\" AS " ROW_ALIAS ";", g.name);
    take_script(&g, script);
}

struct error *triggers_generate(sqlite3 *handle, const char *tag, const struct table *table,
                                struct buffer *script) {
    struct generator g = {.tag = tag, .table = table, .name = table->relation->table};
    size_t limit = sqlite3_limit(handle, SQLITE_LIMIT_COLUMN, -1);
    if (table->relation->column_count + OUTBOX_FIXED_COLUMNS > limit)
        return catalog_refuse(g.name, "it has more columns than an outbox row can hold");
    struct error *error = uniques_load(&g.uniques, handle, table);
    if (!error)
        error = find_cascade(&g, handle);
    if (!error) {
        g.out = sqlite3_str_new(NULL);
        if (g.cascades_back)
            put_releasing(&g);
        put_recording(&g);
        put_reporting(&g, WRITE_INSERT);
        put_reporting(&g, WRITE_UPDATE);
        if (g.cascades_back) {
            put_reporting(&g, WRITE_DELETE);
            put_holding(&g);
        }
        put_saving(&g, false);
        put_saving(&g, true);
        put_forgetting(&g);
        take_script(&g, script);
    }
    uniques_free(&g.uniques);
    return error;
}
