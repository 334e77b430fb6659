#include "modules/cdc/sqlite/triggers/reentrant.h"

/* Why a row is saved. Those below UPDATED stand for a row of the table. */
enum role {
    IN_INSERTS_WAY, /* until the next insert that collides, since each upsert leaves one */
    WATCHED,
    UPDATING, /* with the key that it is to get */
    UPDATED,  /* only while it is being reported */
    REPORTED, /* until its AFTER trigger, to tell that one so */
};

static const struct row OTHER = {"moontail_other", IN_SAVED};
static const struct row UPDATE = {"moontail_update", IN_SAVED};
static const struct row TARGET = {"moontail_update", IN_TARGET};

/* A write to `source` can lead to one to `target`: by a foreign key's action, or by a trigger whose
 * body has that name in it. A way back does not count if it starts with a trigger on INSERT or
 * AFTER UPDATE: those fire before the write has a row, or once it is reported. */
struct error *reentrant_find(sqlite3 *handle, cJSON *names) {
    return query_each(
        handle, query_add_text, names,
        "WITH RECURSIVE"
        "  places AS MATERIALIZED (SELECT name, upper(name) AS place FROM main.sqlite_schema"
        "    WHERE type IN ('table', 'view') AND name NOT GLOB 'moontail_*'),"
        "  triggers AS MATERIALIZED (SELECT upper(tbl_name) AS source,"
        "      substr(upper(sql), instr(upper(sql), 'BEGIN')) AS body,"
        "      trigger_event(sql) = 'DELETE'"
        "        OR trigger_event(sql) = 'UPDATE' AND trigger_is_before(sql) AS early"
        "    FROM main.sqlite_schema WHERE type = 'trigger' AND name NOT GLOB 'moontail_*'),"
        "  steps (source, target, early) AS MATERIALIZED ("
        "    SELECT upper(\"table\"), place, true FROM places, pragma_foreign_key_list(name, "
        "'main')"
        "    WHERE on_update GLOB '[CS]*' OR on_delete GLOB '[CS]*'"
        "    UNION SELECT source, place, early FROM triggers, places"
        "    WHERE place GLOB '*[]\"''`[*?]*'"
        "      OR instr(body, place) AND body GLOB '*[^A-Z0-9_]' || place || '[^A-Z0-9_]*'),"
        "  ways (origin, reached) AS (SELECT source, target FROM steps WHERE early"
        "    UNION SELECT origin, target FROM ways JOIN steps ON source = reached)"
        "SELECT name FROM ways JOIN places ON place = origin WHERE origin = reached");
}

static void put_from_updated(struct generator *g) {
    PUT(g, " FROM %s AS %s WHERE %s.role = %d", g->saved.name, UPDATE.name, UPDATE.name, UPDATED);
}

/* Whether a saved row has the old key of the UPDATED row, or its new one. */
static void put_is_updated(struct generator *g, struct row key) {
    PUT(g, "EXISTS (SELECT 1");
    put_from_updated(g);
    PUT(g, " AND ");
    put_same_key(g, key, g->saved);
    PUT(g, ")");
}

/* TABLE_ROW is the UPDATED row as it is now. */
static void put_from_updated_row(struct generator *g) {
    PUT(g, " FROM %s AS %s CROSS JOIN \"%w\" AS " ROW_ALIAS " WHERE %s.role = %d AND ",
        g->saved.name, UPDATE.name, g->name, UPDATE.name, UPDATED);
    put_same_key(g, TABLE_ROW, TARGET);
}

/* Leaves a parenthesis open, in which OTHER stands for the row with that key. */
static void put_open_other(struct generator *g, struct row key) {
    PUT(g, "EXISTS (SELECT 1 FROM %s AS %s WHERE %s.role < %d AND ", g->saved.name, OTHER.name,
        OTHER.name, UPDATED);
    put_is_current(g, OTHER);
    PUT(g, " AND ");
    put_same_key(g, OTHER, key);
}

static void put_is_newest(struct generator *g, struct row saved) {
    PUT(g, "NOT ");
    put_open_other(g, saved);
    PUT(g, " AND %s.rowid > %s.rowid)", OTHER.name, saved.name);
}

enum write { AN_INSERT, AN_UPDATE, A_DELETE };

/* The saved rows that are no longer in the table, or whose key the write has given to another. */
static void put_from_gone(struct generator *g, enum write write) {
    put_from_saved(g);
    PUT(g, " AND role < %d AND (NOT ", UPDATED);
    put_open_exists(g, g->saved);
    PUT(g, write == A_DELETE ? ")" : ") OR ");
    if (write == AN_INSERT)
        put_same_key(g, NEW_ROW, g->saved);
    if (write == AN_UPDATE) {
        put_is_updated(g, TARGET);
        PUT(g, ") AND (NOT ");
        put_is_updated(g, UPDATE);
    }
    PUT(g, ")");
}

static void put_report_gone(struct generator *g, enum write write) {
    put_report(g, OUTBOX_DELETE, g->saved);
    put_from_gone(g, write);
    PUT(g, " AND ");
    put_is_newest(g, g->saved);
    PUT(g, ";\n  DELETE");
    put_from_gone(g, write);
    PUT(g, ";");
}

/* A row at a key that another is to get is always saved: a move shows as a change there. */
static void put_is_awaited(struct generator *g, struct row row) {
    PUT(g, "EXISTS (SELECT 1 FROM %s AS %s WHERE %s.role = %d AND ", g->saved.name, OTHER.name,
        OTHER.name, UPDATING);
    put_is_current(g, OTHER);
    PUT(g, " AND ");
    put_same_key(g, (struct row){OTHER.name, IN_TARGET}, row);
    PUT(g, " AND NOT ");
    put_same_key(g, OTHER, row);
    PUT(g, ");");
}

/* Reports the UPDATED row, if there is one, after the rows that are gone. */
static void put_report_all(struct generator *g) {
    put_report_gone(g, AN_UPDATE);
    put_report(g, OUTBOX_OLD, UPDATE);
    put_from_updated(g);
    PUT(g, ";");
    put_report(g, OUTBOX_UPDATE, TABLE_ROW);
    put_from_updated_row(g);

    PUT(g, ";\n  UPDATE %s SET (", g->saved.name);
    put_saved_slots(g);
    PUT(g, ") = (SELECT ");
    put_saved_values(g, TABLE_ROW);
    put_from_updated_row(g);
    PUT(g, ") WHERE role < %d AND ", UPDATED);
    put_is_current(g, g->saved);
    PUT(g, " AND ");
    put_is_updated(g, UPDATE);
    PUT(g, ";");

    put_save(g, WATCHED, TABLE_ROW, 0);
    put_from_updated_row(g);
    PUT(g, " AND NOT ");
    put_same_key(g, UPDATE, TARGET);
    PUT(g, " AND ");
    put_is_awaited(g, TABLE_ROW);
    PUT(g, "\n  UPDATE %s SET role = %d WHERE role = %d;", g->saved.name, REPORTED, UPDATED);
}

/* An update has been made if its row is no longer as it was saved, and there is a row at its new
 * key. If a later write may have taken its row instead, that one must be new as well. */
static void put_find_updated(struct generator *g) {
    PUT(g, "\n  UPDATE %s SET role = %d WHERE rowid = (SELECT max(rowid) FROM %s AS %s",
        g->saved.name, UPDATED, g->saved.name, UPDATE.name);
    PUT(g, " WHERE role = %d AND ", UPDATING);
    put_is_current(g, UPDATE);
    PUT(g, " AND NOT ");
    put_open_exists(g, UPDATE);
    PUT(g, " AND (NOT ");
    put_same_key(g, UPDATE, TARGET);
    PUT(g, " OR ");
    put_same_values(g, TABLE_ROW, UPDATE);
    PUT(g, ")) AND ");
    put_open_exists(g, TARGET);
    PUT(g, " AND (");
    put_is_newest(g, UPDATE);
    PUT(g, " OR NOT ");
    put_open_other(g, TARGET);
    PUT(g, " AND ");
    put_same_values(g, TABLE_ROW, OTHER);
    PUT(g, "))));");
}

/* An insert that has displaced a row is under way, and its other rows must outlast inner ones. */
static void put_keep_inserts_rows(struct generator *g) {
    PUT(g, "\n  UPDATE %s SET role = %d WHERE role = %d AND ", g->saved.name, WATCHED,
        IN_INSERTS_WAY);
    put_is_current(g, g->saved);
    PUT(g, " AND EXISTS (SELECT 1");
    put_from_gone(g, A_DELETE);
    PUT(g, " AND role = %d);", IN_INSERTS_WAY);
}

static void put_catching_up(struct generator *g, const char *purpose, const char *when) {
    put_head(g, purpose, when);
    put_any_saved(g);
    PUT(g, " BEGIN");
    put_find_updated(g);
    put_keep_inserts_rows(g);
    put_report_all(g);
    PUT(g, "\nEND;");
}

/* Begins a trigger's body. The rows of skipped writes must not pile up, and none is skipped inside
 * a foreign key's action or a REPLACE, so the newest rows include those of every write under way.
 */
static void put_forget_old(struct generator *g) {
    const int nested_writes = 8;
    PUT(g, " BEGIN\n  DELETE FROM %s WHERE time <> " NOW " OR name = %Q AND", g->saved.name,
        g->name);
    PUT(g, " rowid < (SELECT max(rowid) FROM %s) - %d;", g->saved.name,
        nested_writes * ((int)g->uniques.count + 1));
}

static void put_save_colliding(struct generator *g, bool is_update) {
    for (size_t i = 0; i < g->uniques.count; i++) {
        put_save(g, is_update ? WATCHED : IN_INSERTS_WAY, TABLE_ROW, 0);
        put_from_colliding(g, i, is_update);
        PUT(g, ";");
    }
}

static void put_before_insert(struct generator *g) {
    put_head(g, "saveinsert", "BEFORE INSERT");
    put_any_colliding(g, false);
    put_forget_old(g);
    PUT(g, "\n  DELETE");
    put_from_saved(g);
    PUT(g, " AND role = %d;", IN_INSERTS_WAY);
    put_save_colliding(g, false);
    PUT(g, "\nEND;");
    put_catching_up(g, "catchinsert", "BEFORE INSERT");
}

static void put_new_key(struct generator *g) {
    for (size_t i = 0; i < key_size(g); i++) {
        PUT(g, ", ");
        if (g->table->rowid)
            put_key_part(g, NEW_ROW, i);
        else
            uniques_put_new_value(g->out, g->table, g->uniques.key[i].column);
    }
}

static void put_before_update(struct generator *g) {
    put_head(g, "saveupdate", "BEFORE UPDATE");
    put_forget_old(g);
    put_save(g, UPDATING, TABLE_ROW, key_size(g));
    put_new_key(g);
    put_from_key(g, OLD_ROW);
    PUT(g, ";");
    put_save_colliding(g, true);
    put_mentions(g);
    PUT(g, "\nEND;");
    put_catching_up(g, "catchupdate", "BEFORE UPDATE");
}

static void put_before_delete(struct generator *g) {
    put_head(g, "savedelete", "BEFORE DELETE");
    put_forget_old(g);
    put_save(g, WATCHED, TABLE_ROW, 0);
    put_from_key(g, OLD_ROW);
    PUT(g, ";\nEND;");
    put_catching_up(g, "catchdelete", "BEFORE DELETE");
}

static void put_after_insert(struct generator *g) {
    put_head(g, "displaceinsert", "AFTER INSERT");
    put_any_saved(g);
    PUT(g, " BEGIN");
    put_report_gone(g, AN_INSERT);
    put_save(g, WATCHED, NEW_ROW, 0);
    PUT(g, " WHERE ");
    put_is_awaited(g, NEW_ROW);
    PUT(g, "\nEND;");
}

/* The row that was saved for the update at hand. */
static void put_where_own(struct generator *g) {
    PUT(g, " WHERE rowid = (SELECT max(rowid)");
    put_from_saved(g);
    PUT(g, " AND role >= %d AND ", UPDATING);
    put_same_key(g, OLD_ROW, g->saved);
    PUT(g, ")");
}

static void put_report_own(struct generator *g, enum outbox_kind kind, struct row row) {
    put_report(g, kind, row);
    PUT(g, " FROM %s", g->saved.name);
    put_where_own(g);
    PUT(g, " AND role = %d;", UPDATING);
}

/* The second fires first. It is spared in the usual case, in which only one row is saved. */
static void put_after_update(struct generator *g) {
    put_head(g, "update", "AFTER UPDATE");
    PUT(g, " BEGIN");
    put_report_own(g, OUTBOX_OLD, g->saved);
    put_report_own(g, OUTBOX_UPDATE, NEW_ROW);
    PUT(g, "\n  DELETE FROM %s", g->saved.name);
    put_where_own(g);
    PUT(g, ";\nEND;");

    put_head(g, "displaceupdate", "AFTER UPDATE");
    PUT(g, "\nWHEN (SELECT count(*)");
    put_from_saved(g);
    PUT(g, ") > 1 BEGIN\n  UPDATE %s SET role = %d", g->saved.name, UPDATED);
    put_where_own(g);
    PUT(g, " AND role = %d;", UPDATING);
    put_report_all(g);
    PUT(g, "\nEND;");
}

static void put_after_delete(struct generator *g) {
    put_head(g, "delete", "AFTER DELETE");
    PUT(g, " BEGIN");
    put_report_gone(g, A_DELETE);
    PUT(g, "\nEND;");
}

void reentrant_put_triggers(struct generator *g) {
    put_after_insert(g);
    put_after_update(g);
    put_after_delete(g);
    put_before_insert(g);
    put_before_update(g);
    put_before_delete(g);
}
