/* A plan in the state store: a row of subscription_tables for each table.
 *
 *   changes = name, NUL, sized record; and so on. An empty record removes the row.
 *   record  = varint table id, varint named_at, byte is_unread, text need, scope due, byte stage
 *             and with a stage: scope run, varint backfill, sized relation, sized bookmark,
 *             varint rows
 *   scope   = varint flags, text where, text bounds
 *   text    = sized bytes, empty for NULL
 *
 * The row whose name is empty holds the plan's `shapes` in place of a record. */
#include "consumers/subscription/plan.h"
#include "runtime/base/bytes.h"

static void put_text(struct buffer *out, const char *text) {
    bytes_put_sized(out, slice_of(text ? text : ""));
}

static char *take_text(struct bytes *in) {
    struct slice text = bytes_sized(in);
    return text.size ? text_copy_n(text.data, text.size) : NULL;
}

static void put_scope(struct buffer *out, const struct scope *scope) {
    bytes_put_varint(out, scope->flags);
    put_text(out, scope->where);
    put_text(out, scope->bounds);
}

static struct scope take_scope(struct bytes *in) {
    struct scope scope = {.flags = (unsigned)bytes_varint(in)};
    scope.where = take_text(in);
    scope.bounds = take_text(in);
    return scope;
}

static void put_record(struct buffer *out, const struct planned_table *table) {
    bytes_put_varint(out, table->table_id);
    bytes_put_varint(out, table->named_at);
    buffer_put_byte(out, table->is_unread);
    put_text(out, table->need);
    put_scope(out, &table->due);
    buffer_put_byte(out, (int)table->stage);
    if (!table->stage)
        return;
    struct buffer relation = {0};
    relation_encode(table->relation, &relation);
    put_scope(out, &table->run);
    bytes_put_varint(out, table->backfill->id);
    bytes_put_sized(out, buffer_slice(&relation));
    bytes_put_sized(out, buffer_slice(&table->bookmark));
    bytes_put_varint(out, table->rows);
    buffer_free(&relation);
}

static void restore_run(struct plan *plan, struct planned_table *table, enum table_stage stage,
                        struct bytes *in) {
    plan_add_due(plan, table, take_scope(in));
    uint64_t id = bytes_varint(in);
    struct relation *relation = relation_decode(bytes_sized(in));
    if (!relation)
        return;
    plan_start_run(plan, table, plan_backfill(plan, id), relation);
    relation_release(relation);
    if (stage != STAGE_COPYING)
        plan_set_stage(plan, table, stage);
    struct slice bookmark = bytes_sized(in);
    buffer_put(&table->bookmark, bookmark.data, bookmark.size);
    table->rows = bytes_varint(in);
}

static void restore_table(struct plan *plan, const char *name, struct bytes in) {
    struct planned_table *table =
        plan_get(plan, &(struct relation){.name = (char *)name, .table_id = bytes_varint(&in)});
    table->named_at = bytes_varint(&in);
    table->is_unread = bytes_u8(&in);
    table->need = take_text(&in);
    plan->needs += table->need != NULL;
    struct scope due = take_scope(&in);
    enum table_stage stage = bytes_u8(&in);
    if (stage)
        restore_run(plan, table, stage, &in);
    if (due.flags)
        plan_add_due(plan, table, due);
    else
        scope_free(&due);
    list_remove(&table->changed_link);
}

void plan_restore(struct plan *plan, struct slice stored) {
    for (struct bytes in = bytes_of(stored); bytes_left(&in);) {
        const char *name = bytes_string(&in);
        struct slice record = bytes_sized(&in);
        if (record.size && !*name)
            plan->shapes = text_copy_n(record.data, record.size);
        else if (record.size)
            restore_table(plan, name, bytes_of(record));
        else
            plan_note_removal(plan, name);
    }
    plan->stored_commitments = plan->commitments;
}

static void put_change(struct buffer *out, const char *name, struct slice record) {
    buffer_put(out, name, strlen(name) + 1);
    bytes_put_sized(out, record);
}

void plan_note_removal(struct plan *plan, const char *name) {
    put_change(&plan->unsaved, name, (struct slice){0});
}

static void note_shapes(struct plan *plan) {
    put_change(&plan->unsaved, "", slice_of(plan->shapes ? plan->shapes : ""));
}

void plan_set_shapes(struct plan *plan, const char *shapes) {
    free(plan->shapes);
    plan->shapes = text_copy(shapes);
    note_shapes(plan);
}

struct buffer plan_take_changes(struct plan *plan) {
    struct buffer changes = plan->unsaved, record = {0};
    plan->unsaved = (struct buffer){0};
    for (struct list *link; (link = list_pop(&plan->changed));) {
        const struct planned_table *table = TABLE_OF(link, changed_link);
        buffer_clear(&record);
        put_record(&record, table);
        put_change(&changes, table->name, buffer_slice(&record));
    }
    buffer_free(&record);
    return changes;
}

/* Marks each table as changed again, and does not keep the bytes that failed to be stored.
 * Otherwise repeated failures would pile up old versions of the same table. */
void plan_return_changes(struct plan *plan, struct buffer *changes) {
    for (struct bytes in = bytes_of(buffer_slice(changes)); bytes_left(&in);) {
        const char *name = bytes_string(&in);
        struct planned_table *table = plan_find(plan, name);
        bytes_sized(&in);
        if (table)
            plan_touch(plan, table);
        else if (!*name)
            note_shapes(plan);
        else
            plan_note_removal(plan, name);
    }
    buffer_free(changes);
}

struct error *plan_store(struct store *store, const char *id, struct slice changes) {
    for (struct bytes in = bytes_of(changes); bytes_left(&in);) {
        const char *name = bytes_string(&in);
        struct slice record = bytes_sized(&in);
        TRY(record.size ? store_run(store,
                                    "INSERT INTO subscription_tables "
                                    "VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3)) "
                                    "ON CONFLICT (subscription, name) DO UPDATE "
                                    "SET record = excluded.record, checksum = excluded.checksum",
                                    "ttb", id, name, record)
                        : store_run(store,
                                    "DELETE FROM subscription_tables "
                                    "WHERE subscription = ? AND name = ?",
                                    "tt", id, name));
    }
    return NULL;
}

struct loading {
    struct buffer *stored;
    bool *damaged;
};

static struct error *read_table(const struct store_row *row, void *data) {
    const struct loading *loading = data;
    bool is_intact = row_integer(row, 2);
    put_change(loading->stored, row_text(row, 0),
               is_intact ? row_bytes(row, 1) : (struct slice){0});
    *loading->damaged |= !is_intact;
    return NULL;
}

struct error *plan_load(struct store *store, const char *id, struct buffer *stored, bool *damaged) {
    return store_each(store, read_table, &(struct loading){stored, damaged},
                      "SELECT name, record, checksum = checksum(subscription, name, record) "
                      "FROM subscription_tables WHERE subscription = ?",
                      "t", id);
}
