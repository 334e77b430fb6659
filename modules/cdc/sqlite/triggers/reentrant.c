#include "modules/cdc/sqlite/triggers/reentrant.h"

/* Why a row is saved. Those below UPDATED stand for a row of the table. */
enum role {
    IN_INSERTS_WAY = PLAIN_ROLE + 1, /* until the next insert that collides: upserts leave them */
    WATCHED,
    UPDATING, /* with the key that it is to get */
    UPDATED,  /* only while it is being reported */
    REPORTED, /* until its AFTER trigger, to tell that one so */
    /* The NEW of a write that collides, until the next one; an update's with OLD's key. */
    INSERT_COLLIDING,
    UPDATE_COLLIDING,
    /* The same, once that write has displaced a row. */
    INSERT_DISPLACING,
    UPDATE_DISPLACING,
};

static const struct row OTHER = {"moontail_other", IN_SAVED};
static const struct row UPDATE = {"moontail_update", IN_SAVED};
static const struct row TARGET = {"moontail_update", IN_SAVED_KEY};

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

/* The saved rows in a role, each with the TABLE_ROW that has its `key`. */
static void put_from_joined(struct generator *g, struct row key, enum role role) {
    PUT(g, " FROM %s AS %s CROSS JOIN \"%w\" AS " ROW_ALIAS " WHERE %s.role = %d AND ",
        g->saved.name, key.name, g->name, key.name, role);
    put_same_key(g, TABLE_ROW, key);
}

static void put_from_updates_of(struct generator *g, struct row row) {
    put_from_saved(g);
    PUT(g, " AND role IN (%d, %d) AND ", UPDATING, REPORTED);
    put_same_key(g, row, g->saved);
}

/* Leaves a parenthesis open, in which OTHER stands for the row with that key. */
static void put_open_other(struct generator *g, struct row key) {
    PUT(g, "EXISTS (SELECT 1 FROM %s AS %s WHERE %s.role < %d AND ", g->saved.name, OTHER.name,
        OTHER.name, UPDATED);
    put_is_of_table(g, OTHER);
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
    put_is_of_table(g, OTHER);
    PUT(g, " AND ");
    put_same_key(g, (struct row){OTHER.name, IN_SAVED_KEY}, row);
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
    put_from_joined(g, TARGET, UPDATED);

    PUT(g, ";\n  UPDATE %s SET (", g->saved.name);
    put_saved_slots(g);
    PUT(g, ") = (SELECT ");
    put_saved_values(g, TABLE_ROW);
    put_from_joined(g, TARGET, UPDATED);
    PUT(g, ") WHERE role < %d AND ", UPDATED);
    put_is_of_table(g, g->saved);
    PUT(g, " AND ");
    put_is_updated(g, UPDATE);
    PUT(g, ";");

    put_save(g, WATCHED, TABLE_ROW, 0);
    put_from_joined(g, TARGET, UPDATED);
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
    put_is_of_table(g, UPDATE);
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

/* A write that has displaced a row is under way, and what it saved must outlast inner ones. */
static void put_keep_displacing(struct generator *g) {
    PUT(g, "\n  UPDATE %s SET role = CASE role WHEN %d THEN %d ELSE role + %d END", g->saved.name,
        IN_INSERTS_WAY, WATCHED, INSERT_DISPLACING - INSERT_COLLIDING);
    PUT(g, " WHERE role IN (%d, %d, %d) AND ", IN_INSERTS_WAY, INSERT_COLLIDING, UPDATE_COLLIDING);
    put_is_of_table(g, g->saved);
    PUT(g, " AND (SELECT min(role)");
    put_from_gone(g, AN_UPDATE);
    PUT(g, ") <= CASE role WHEN %d THEN %d ELSE %d END;", UPDATE_COLLIDING, UPDATING,
        IN_INSERTS_WAY);
}

static void put_forget_earlier(struct generator *g) {
    PUT(g, "\n  DELETE");
    put_from_saved(g);
    PUT(g, " AND time <> " NOW);
}

/* What earlier statements left is trusted only if it has to be: VACUUM may have changed rowids. */
void reentrant_put_catching_up(struct generator *g) {
    put_forget_earlier(g);
    PUT(g, " AND NOT EXISTS (SELECT 1");
    put_from_saved(g);
    PUT(g, " AND role = %d);", UPDATE_DISPLACING);
    put_find_updated(g);
    put_keep_displacing(g);
    put_report_all(g);
    put_forget_earlier(g);
    PUT(g, ";");
}

struct error *reentrant_is_behind(sqlite3 *handle, const char *tag, bool *is_behind) {
    return query_exists(handle, is_behind, "SELECT 1 FROM main." SAVED_PREFIX "%s WHERE role = %d",
                        tag, UPDATE_DISPLACING);
}

static void put_catching_up(struct generator *g, const char *purpose, const char *when) {
    put_head(g, purpose, when);
    put_any_saved(g);
    PUT(g, " BEGIN");
    reentrant_put_catching_up(g);
    PUT(g, "\nEND;");
}

/* Begins a trigger's body. The rows of skipped writes must not pile up. No write is skipped inside
 * a foreign key's action or a REPLACE, so the newest rows include those of all that are under way.
 */
static void put_forget_old(struct generator *g) {
    const int nested_writes = 8;
    PUT(g, " BEGIN\n  DELETE");
    put_from_saved(g);
    PUT(g, " AND rowid <= (SELECT rowid");
    put_from_saved(g);
    PUT(g, " ORDER BY rowid DESC LIMIT 1 OFFSET %d);", nested_writes * ((int)g->uniques.count + 2));
}

static void put_key(struct generator *g, struct row row) {
    for (size_t i = 0; i < key_size(g); i++) {
        PUT(g, ", ");
        put_key_part(g, row, i);
    }
}

static void put_save_colliding(struct generator *g, bool is_update) {
    for (size_t i = 0; i < g->uniques.count; i++) {
        put_save(g, is_update ? WATCHED : IN_INSERTS_WAY, TABLE_ROW, 0);
        put_from_colliding(g, i, is_update);
        PUT(g, ";");
    }
    enum role role = is_update ? UPDATE_COLLIDING : INSERT_COLLIDING;
    put_save(g, role, NEW_ROW, is_update ? key_size(g) : 0);
    if (is_update)
        put_key(g, OLD_ROW);
    PUT(g, " WHERE (SELECT role FROM %s ORDER BY rowid DESC LIMIT 1) < %d;\n  DELETE",
        g->saved.name, UPDATING);
    put_from_saved(g);
    PUT(g, " AND role = %d AND rowid < (SELECT max(rowid) FROM %s WHERE role = %d);", role,
        g->saved.name, role);
}

typedef void rows_fn(struct generator *g);

/* Saves the rows that collide with those that `put_rows` selects. */
static void put_watch_colliding(struct generator *g, rows_fn *put_rows) {
    for (size_t i = 0; i < g->uniques.count; i++) {
        put_save(g, WATCHED, TABLE_ROW, 0);
        PUT(g, " FROM \"%w\" AS " ROW_ALIAS " WHERE ", g->name);
        for (size_t part = 0; part < key_size(g); part++) {
            PUT(g, part ? ", " : "(");
            put_key_part(g, TABLE_ROW, part);
        }
        for (size_t part = 0; part < key_size(g); part++) {
            PUT(g, part ? ", (SELECT " : ") IN (SELECT (SELECT ");
            put_key_part(g, TABLE_ROW, part);
            PUT(g, " FROM \"%w\" AS " ROW_ALIAS " WHERE %s)", g->name, g->coming.collisions[i]);
        }
        PUT(g, " FROM (");
        put_rows(g);
        PUT(g, ") AS " COMING_ALIAS ") AND NOT ");
        put_open_other(g, TABLE_ROW);
        PUT(g, ");");
    }
}

static void put_select_rowid(struct generator *g, struct row row) {
    PUT(g, "SELECT ");
    put_key_part(g, row, 0);
    PUT(g, " AS %s", g->table->rowid ? g->table->rowid : "moontail_unused");
}

static void put_displacing_rows(struct generator *g) {
    put_select_rowid(g, g->saved);
    for (size_t i = 0; i < g->table->relation->column_count; i++)
        PUT(g, ", c%d AS \"%w\"", (int)i + 1, g->table->relation->columns[i].name);
    put_from_saved(g);
    PUT(g, " AND role >= %d", INSERT_DISPLACING);
}

/* An update whose row has gone goes on with any other that has taken its key. */
static void put_save_successor(struct generator *g) {
    const struct row origin = {OTHER.name, IN_SAVED_KEY};
    put_save(g, UPDATING, TABLE_ROW, key_size(g));
    put_key(g, OTHER);
    put_from_joined(g, origin, UPDATE_DISPLACING);
    PUT(g, " AND ");
    put_is_of_table(g, OTHER);
    PUT(g, " AND NOT EXISTS (SELECT 1");
    put_from_updates_of(g, TABLE_ROW);
    PUT(g, ");");
}

/* An inner write may put a row in the way of an outer one. */
static void put_watching(struct generator *g, const char *purpose, const char *when) {
    put_head(g, purpose, when);
    PUT(g, "\nWHEN EXISTS (SELECT 1");
    put_from_saved(g);
    PUT(g, " AND role >= %d) BEGIN", INSERT_DISPLACING);
    put_save_successor(g);
    put_watch_colliding(g, put_displacing_rows);
    PUT(g, "\nEND;");
}

/* After the BEFORE triggers, SQLite reads again the columns that the update does not set. */
static void put_reloaded_row(struct generator *g) {
    put_select_rowid(g, NEW_ROW);
    for (size_t i = 0; i < g->table->relation->column_count; i++) {
        const char *name = g->table->relation->columns[i].name;
        PUT(g, ", CASE WHEN NEW.\"%w\" IS OLD.\"%w\" COLLATE BINARY", name, name);
        PUT(g, " THEN " ROW_ALIAS ".\"%w\" ELSE NEW.\"%w\" END AS \"%w\"", name, name, name);
    }
    put_from_key(g, OLD_ROW);
}

static void put_reloading(struct generator *g) {
    put_head(g, "watchreload", "BEFORE UPDATE");
    PUT(g, "\nWHEN ");
    put_open_exists(g, OLD_ROW);
    PUT(g, " AND NOT ");
    put_same_values(g, TABLE_ROW, OLD_ROW);
    PUT(g, ") BEGIN");
    put_watch_colliding(g, put_reloaded_row);
    PUT(g, "\nEND;");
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
            uniques_put_new_value(g->out, g->table, NEW_ROW.name, g->uniques.key[i].column);
    }
}

static void put_before_update(struct generator *g) {
    put_reloading(g);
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

/* Compares with the row that was saved for the update at hand. */
static void put_where_own(struct generator *g, const char *comparison) {
    PUT(g, " WHERE rowid %s (SELECT max(rowid)", comparison);
    put_from_updates_of(g, OLD_ROW);
    PUT(g, ")");
}

static void put_report_own(struct generator *g, enum outbox_kind kind, struct row row) {
    put_report(g, kind, row);
    PUT(g, " FROM %s", g->saved.name);
    put_where_own(g, "=");
    PUT(g, " AND role = %d;", UPDATING);
}

/* The second fires first. It is spared in the usual case, in which only one row is saved. */
static void put_after_update(struct generator *g) {
    put_head(g, "update", "AFTER UPDATE");
    PUT(g, " BEGIN");
    put_report_own(g, OUTBOX_OLD, g->saved);
    put_report_own(g, OUTBOX_UPDATE, NEW_ROW);
    PUT(g, "\n  DELETE FROM %s", g->saved.name);
    put_where_own(g, ">=");
    PUT(g, " AND role >= %d;\nEND;", UPDATING);

    put_head(g, "displaceupdate", "AFTER UPDATE");
    PUT(g, "\nWHEN (SELECT count(*)");
    put_from_saved(g);
    PUT(g, ") > 1 BEGIN\n  UPDATE %s SET role = %d", g->saved.name, UPDATED);
    put_where_own(g, "=");
    PUT(g, " AND role = %d;", UPDATING);
    put_report_all(g);
    PUT(g, "\nEND;");
}

static void put_after_delete(struct generator *g) {
    put_head(g, "delete", "AFTER DELETE");
    PUT(g, " BEGIN");
    put_keep_displacing(g);
    put_report_gone(g, A_DELETE);
    PUT(g, "\nEND;");
}

/* Of those for one event, the last fires first. */
void reentrant_put_triggers(struct generator *g) {
    put_watching(g, "watchinsert", "AFTER INSERT");
    put_watching(g, "watchupdate", "AFTER UPDATE");
    put_after_insert(g);
    put_after_update(g);
    put_after_delete(g);
    put_before_insert(g);
    put_before_update(g);
    put_before_delete(g);
}
