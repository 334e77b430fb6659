#include "pipeline/sqlite/replay.h"

#include "runtime/base/clock.h"
#include "runtime/log/log.h"

static struct error *damaged(const struct replay *replay) {
    return capture_gap("the outbox is damaged at row %llu",
                       (unsigned long long)replay->transaction.position);
}

static struct journal_writer *in_transaction(struct replay *replay) {
    if (!replay->begun)
        journal_begin(replay->capture->journal, &replay->transaction);
    replay->begun = true;
    return replay->capture->journal;
}

struct error *replay_report_tables(const struct replay *replay) {
    const struct relations *known = journal_relations(replay->capture->journal);
    struct relations copies = {0};
    for (size_t i = 0; i < known->count; i++) {
        struct relation *copy = relation_copy(known->items[i]);
        relations_add(&copies, copy);
        relation_release(copy);
    }
    return capture_tables(replay->capture, &copies);
}

/* Reports the new tables to the source before readers can see their events. In the middle of a
 * backlog the tables may not fit the mask yet, so that error is ignored here, and the check is made
 * again at the end of the round. */
static void note_redefinition(struct replay *replay) {
    replay->table = NULL;
    replay->redefined = true;
    error_free(replay_report_tables(replay));
}

static struct error *apply_catalog(struct replay *replay, struct slice payload, bool has_lineages) {
    struct catalog_record record;
    struct error *error = NULL;
    if (!catalog_record_read(&record, payload, has_lineages))
        error = damaged(replay);
    if (!replay->redefiner.is_new_journal)
        in_transaction(replay);
    if (!error)
        error = redefine_tables(&replay->redefiner, &record);
    catalog_record_free(&record);
    if (!error)
        note_redefinition(replay);
    return error;
}

static struct error *use_table(struct replay *replay, struct slice name) {
    if (replay->table && slice_equal(name, slice_of(replay->table->name)))
        return NULL;
    replay->table = map_put(&replay->tables, name, sizeof *replay->table);
    if (!replay->table->name)
        replay->table->name = text_copy_n(name.data, name.size);
    replay->relation = journal_relation(replay->capture->journal, "main", replay->table->name);
    return replay->relation ? NULL : damaged(replay);
}

/* Records that a change to the current table may have been missed. The table's first miss in a
 * round becomes a schema event at once, so that a crash cannot lose it. The backfill that it causes
 * repairs only what came before it, so if more rows follow, the round ends with another such
 * event. */
static struct error *miss(struct replay *replay, struct slice reason) {
    struct replayed_table *table = replay->table;
    buffer_clear(&table->old);
    if (!slice_equal(reason, slice_of(BLOB_WAS_WRITTEN)) &&
        !slice_equal(reason, slice_of(BLOBS_WERE_UNCHECKED)))
        blob_sums_forget(replay->redefiner.sums, replay->relation);
    table->needs_final_event = table->missed != NULL;
    if (table->missed)
        return NULL;
    table->missed = text_copy_n(reason.data, reason.size);
    log_warn(replay->redefiner.source_id, "changes may be missing for the table %s: %s",
             table->name, table->missed);
    replay->table = NULL;
    return redefine_as_unknown(in_transaction(replay), replay->relation, reason);
}

static struct error *miss_all(struct replay *replay, struct slice reason) {
    log_warn(replay->redefiner.source_id, "changes may be missing for every table: %.*s",
             (int)reason.size, reason.data);
    struct relations tables = {0};
    relations_add_all(&tables, journal_relations(replay->capture->journal));
    struct error *error = NULL;
    for (size_t i = 0; i < tables.count && !error; i++) {
        blob_sums_forget(replay->redefiner.sums, tables.items[i]);
        error = redefine_as_unknown(in_transaction(replay), tables.items[i], reason);
    }
    relations_free(&tables);
    replay->table = NULL;
    return error;
}

static void follow_in_sums(const struct replay *replay, int sign, const struct row_image *image) {
    blob_sums_follow(replay->redefiner.sums, replay->relation,
                     (int64_t)replay->transaction.position, sign, image);
}

static struct error *apply_image(struct replay *replay, enum outbox_kind kind,
                                 const struct row_image *image) {
    struct slice row = image->values;
    struct replayed_table *table = replay->table;
    if (!table)
        return damaged(replay);
    struct event event = {.op = OP_INSERT, .relation = replay->relation, .after = row};
    if (kind == OUTBOX_OLD) {
        buffer_clear(&table->old);
        buffer_put(&table->old, row.data, row.size);
        table->old_rowid = image->rowid;
        return NULL;
    } else if (kind == OUTBOX_DELETE) {
        event = (struct event){.op = OP_DELETE, .relation = replay->relation, .before = row};
    } else if (kind == OUTBOX_REPORTED || table->is_reported) {
        table->is_reported = kind == OUTBOX_REPORTED;
        return NULL;
    } else if (kind == OUTBOX_UPDATE) {
        if (!table->old.size)
            return miss(replay, slice_of("another write came in the middle of an update"));
        event.op = OP_UPDATE;
        event.before = buffer_slice(&table->old);
        table->old.size = 0;
        follow_in_sums(replay, -1, &(struct row_image){event.before, table->old_rowid});
    }
    follow_in_sums(replay, kind == OUTBOX_DELETE ? -1 : 1, image);
    table->needs_final_event = table->missed != NULL;
    return journal_append(in_transaction(replay), &event);
}

static struct error *apply_record(void *data, enum outbox_kind kind, struct slice payload) {
    struct replay *replay = data;
    switch (kind) {
    case OUTBOX_INSERT:
    case OUTBOX_DELETE:
    case OUTBOX_OLD:
    case OUTBOX_UPDATE:
        return apply_image(replay, kind, &(struct row_image){.values = payload});
    case OUTBOX_TABLE:
        return use_table(replay, payload);
    case OUTBOX_CONTEXT:
        journal_context(in_transaction(replay), payload);
        return NULL;
    case OUTBOX_BARE_CATALOG:
    case OUTBOX_CATALOG:
        return apply_catalog(replay, payload, kind == OUTBOX_CATALOG);
    default:
        return damaged(replay);
    }
}

static struct value first_value(const struct outbox_row *row) {
    struct bytes in = bytes_of(row->values);
    return value_read(&in);
}

/* The pieces of 0.1.0 have no checksum. */
static struct error *apply_piece(struct replay *replay, const struct outbox_row *row) {
    struct value piece = first_value(row);
    if (piece.tag != VALUE_BYTES ||
        (row->name.tag != VALUE_NULL &&
         row->name.integer != outbox_checksum(row->kind, row->time_us, piece.bytes)))
        return damaged(replay);
    buffer_put(&replay->records, piece.bytes.data, piece.bytes.size);
    TRY(records_consume(&replay->records, apply_record, replay));
    return row->kind & OUTBOX_LAST && replay->records.size ? damaged(replay) : NULL;
}

/* Takes as many values as the table has columns: the outbox is as wide as the widest table. */
static struct error *apply_trigger_row(struct replay *replay, const struct outbox_row *row) {
    if (row->name.tag != VALUE_TEXT)
        return damaged(replay);
    TRY(use_table(replay, row->name.bytes));
    struct bytes in = bytes_of(row->values);
    for (size_t i = 0; i < replay->relation->column_count; i++)
        value_read(&in);
    if (in.failed || (row->kind > OUTBOX_UPDATE && row->kind != OUTBOX_REPORTED))
        return damaged(replay);
    struct row_image image = {.values = {row->values.data, row->values.size - bytes_left(&in)}};
    image.rowid = value_read(&in);
    return apply_image(replay, row->kind, &image);
}

static struct error *apply_missed(struct replay *replay, const struct outbox_row *row) {
    struct value reason = first_value(row);
    if (reason.tag != VALUE_TEXT)
        return damaged(replay);
    if (row->name.tag != VALUE_TEXT)
        return miss_all(replay, reason.bytes);
    TRY(use_table(replay, row->name.bytes));
    return miss(replay, reason.bytes);
}

static struct error *apply_row(struct replay *replay, const struct outbox_row *row) {
    if (row->kind < OUTBOX_INSERT)
        return apply_piece(replay, row);
    if (row->kind == OUTBOX_MISSED)
        return apply_missed(replay, row);
    if (row->kind == OUTBOX_GAP && row->name.tag == VALUE_TEXT)
        return miss_all(replay, row->name.bytes);
    return row->kind == OUTBOX_RESUME ? NULL : apply_trigger_row(replay, row);
}

static struct error *commit(struct replay *replay, int64_t end) {
    blob_sums_store(replay->redefiner.sums);
    TRY(journal_commit(in_transaction(replay), end));
    replay->begun = false;
    replay->transaction.position = 0;
    return NULL;
}

/* Triggers cannot see where a transaction ends, so each change that they report is committed as a
 * transaction of its own. An OUTBOX_OLD row is not committed, so that after a restart it is read
 * again together with its update. */
struct error *replay_row(struct replay *replay, const struct outbox_row *row) {
    if (replay_between_transactions(replay))
        replay->transaction.position = row->seq;
    replay->transaction.time_us = row->time_us ? row->time_us : replay->transaction.time_us;
    TRY(apply_row(replay, row));
    if (replay_is_update_prefix(row))
        replay->transaction.position = 0;
    else if (row->kind >= OUTBOX_INSERT || row->kind & OUTBOX_LAST)
        return commit(replay, row->seq + 1);
    return NULL;
}

static void forget_tables(struct replay *replay) {
    MAP_EACH (struct replayed_table, table, &replay->tables) {
        free(table->name);
        free(table->missed);
        buffer_free(&table->old);
    }
    map_clear(&replay->tables);
    replay->table = NULL;
}

/* The events that are made here have no outbox row of their own, so their transaction takes the
 * position of the last row. */
struct error *replay_end_round(struct replay *replay, int64_t end) {
    if (!replay_between_transactions(replay))
        return damaged(replay);
    replay->transaction = (struct transaction){.position = end - 1, .time_us = clock_wall_us()};
    MAP_EACH (const struct replayed_table, table, &replay->tables) {
        struct relation *relation =
            table->needs_final_event
                ? journal_relation(replay->capture->journal, "main", table->name)
                : NULL;
        if (relation)
            TRY(redefine_as_unknown(in_transaction(replay), relation, slice_of(table->missed)));
    }
    forget_tables(replay);
    if (redefine_is_due(&replay->redefiner)) {
        in_transaction(replay);
        TRY(redefine_drop_gone(&replay->redefiner));
        note_redefinition(replay);
    }
    return commit(replay, end);
}

void replay_free(struct replay *replay) {
    forget_tables(replay);
    cJSON_Delete(replay->redefiner.awaited);
    buffer_free(&replay->records);
}
