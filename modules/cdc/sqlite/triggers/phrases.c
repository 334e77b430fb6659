#include "modules/cdc/sqlite/triggers/phrases.h"

const struct row OLD_ROW = {"OLD", IN_TABLE};
const struct row NEW_ROW = {"NEW", IN_TABLE};
const struct row TABLE_ROW = {ROW_ALIAS, IN_TABLE};

static size_t column_count(const struct generator *g) {
    return g->table->relation->column_count;
}

static void put_value(struct generator *g, struct row row, size_t column) {
    const struct field *field = &g->table->fields[column];
    const char *name = g->table->relation->columns[column].name;
    if (row.place != IN_TABLE)
        PUT(g, "%s.c%d", row.name, (int)column + 1);
    else if (field->is_generated && field->is_real) /* a whole one would be stored as an integer */
        PUT(g, "CASE typeof(%s.\"%w\") WHEN 'real' THEN %s.\"%w\" * 1.0 ELSE %s.\"%w\" END",
            row.name, name, row.name, name, row.name, name);
    else
        PUT(g, "%s.\"%w\"", row.name, name);
}

size_t key_size(const struct generator *g) {
    return g->table->rowid ? 1 : g->uniques.key_count;
}

void put_key_part(struct generator *g, struct row row, size_t part) {
    if (row.place == IN_SAVED_KEY)
        PUT(g, "%s.c%d", row.name, (int)(column_count(g) + part) + 1);
    else if (g->table->rowid)
        PUT(g, "%s.%s", row.name, row.place == IN_TABLE ? g->table->rowid : "id");
    else
        put_value(g, row, g->uniques.key[part].column);
}

void put_values(struct generator *g, struct row row) {
    for (size_t i = 0; i < column_count(g); i++) {
        PUT(g, ", ");
        put_value(g, row, i);
    }
}

void put_slots(struct generator *g, size_t first, size_t count) {
    for (size_t i = first; i < first + count; i++)
        PUT(g, ", c%d", (int)i + 1);
}

void put_saved_values(struct generator *g, struct row row) {
    if (g->table->rowid)
        put_key_part(g, row, 0);
    else
        PUT(g, "NULL");
    put_values(g, row);
}

void put_saved_slots(struct generator *g) {
    PUT(g, "id");
    put_slots(g, 0, column_count(g));
}

void put_same_key(struct generator *g, struct row left, struct row right) {
    for (size_t i = 0; i < key_size(g); i++) {
        PUT(g, i ? " AND " : "(");
        put_key_part(g, left, i);
        if (!g->table->rowid)
            PUT(g, " COLLATE \"%w\"", g->uniques.key[i].collation);
        PUT(g, " = ");
        put_key_part(g, right, i);
    }
    PUT(g, ")");
}

static void put_stored(struct generator *g, struct row row) {
    PUT(g, "(0");
    for (size_t i = 0; i < column_count(g); i++) {
        if (g->table->fields[i].is_generated)
            continue;
        PUT(g, ", ");
        put_value(g, row, i);
        PUT(g, " COLLATE BINARY");
    }
    PUT(g, ")");
}

/* The plus keeps the planner from splitting this into a term for each column. */
void put_same_values(struct generator *g, struct row left, struct row right) {
    PUT(g, "+(");
    put_stored(g, left);
    PUT(g, " IS ");
    put_stored(g, right);
    PUT(g, ")");
}

void put_is_of_table(struct generator *g, struct row saved) {
    PUT(g, "%s.name = %Q", saved.name, g->name);
}

void put_open_exists(struct generator *g, struct row key) {
    PUT(g, "EXISTS (SELECT 1");
    put_from_key(g, key);
}

void put_from_key(struct generator *g, struct row key) {
    PUT(g, " FROM \"%w\" AS " ROW_ALIAS " WHERE ", g->name);
    put_same_key(g, TABLE_ROW, key);
}

void put_from_saved(struct generator *g) {
    PUT(g, " FROM %s WHERE ", g->saved.name);
    put_is_of_table(g, g->saved);
    if (!g->is_reentrant)
        PUT(g, " AND time = " NOW);
}

void put_from_colliding(struct generator *g, size_t unique, bool is_update) {
    PUT(g, " FROM \"%w\" AS " ROW_ALIAS " WHERE %s", g->name, g->uniques.collisions[unique]);
    if (is_update) {
        PUT(g, " AND NOT ");
        put_same_key(g, TABLE_ROW, OLD_ROW);
    }
}

void put_head(struct generator *g, const char *purpose, const char *when) {
    PUT(g, "CREATE TRIGGER \"moontail_%s_%s_%w\" %s ON \"%w\"", g->tag, purpose, g->name, when,
        g->name);
}

void put_any_saved(struct generator *g) {
    PUT(g, "\nWHEN EXISTS (SELECT 1");
    put_from_saved(g);
    PUT(g, ")");
}

void put_any_colliding(struct generator *g, bool is_update) {
    for (size_t i = 0; i < g->uniques.count; i++) {
        PUT(g, "\n%s EXISTS (SELECT 1", i ? "OR" : "WHEN");
        put_from_colliding(g, i, is_update);
        PUT(g, ")");
    }
}

static void put_outbox_row(struct generator *g, const char *verb, enum outbox_kind kind,
                           struct row row) {
    PUT(g, "\n  INSERT INTO " OUTBOX_PREFIX "%s (kind, time, name", g->tag);
    put_slots(g, 0, column_count(g));
    PUT(g, ") %s%d, %s, %Q", verb, kind, kind == OUTBOX_OLD ? "0" : NOW, g->name);
    put_values(g, row);
}

void put_image(struct generator *g, enum outbox_kind kind, struct row row) {
    put_outbox_row(g, "VALUES (", kind, row);
    PUT(g, ");");
}

void put_report(struct generator *g, enum outbox_kind kind, struct row row) {
    put_outbox_row(g, "SELECT ", kind, row);
}

void put_save(struct generator *g, int role, struct row row, size_t extra) {
    PUT(g, "\n  INSERT INTO %s (role, time, name, ", g->saved.name);
    put_saved_slots(g);
    put_slots(g, column_count(g), extra);
    PUT(g, ") SELECT %d, " NOW ", %Q, ", role, g->name);
    put_saved_values(g, row);
}

/* SQLite computes them only from the columns that a trigger mentions. */
void put_mentions(struct generator *g) {
    for (size_t i = 0; i < column_count(g); i++) {
        if (g->table->fields[i].is_generated) {
            PUT(g, "\n  SELECT 0");
            put_values(g, NEW_ROW);
            PUT(g, ";");
            return;
        }
    }
}
