#include "modules/cdc/sqlite/replay.h"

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

static struct error *define_table(struct replay *replay, struct bytes *in,
                                  struct relations *defined) {
    bool had_rows = bytes_u8(in);
    struct relation *draft = relation_decode(bytes_sized(in));
    if (!draft)
        return damaged(replay);
    struct journal_writer *journal = replay->capture->journal;
    if (!replay->first_sight) {
        if (had_rows && !journal_relation(journal, draft->schema, draft->table))
            capture_warn(replay->capture,
                         "the table %s appeared with rows that no change carried; a snapshot "
                         "delivers them",
                         draft->table);
        in_transaction(replay);
    }
    struct relation *relation;
    TRY(journal_define(journal, draft, NULL, &relation));
    relations_add(defined, relation);
    relation_release(relation);
    return NULL;
}

static struct error *undefine_others(struct replay *replay, const struct relations *defined) {
    const struct relations *known = journal_relations(replay->capture->journal);
    if (known->count == defined->count)
        return NULL;
    struct relations gone = {0};
    for (size_t i = 0; i < known->count; i++) {
        if (!relations_find(defined, known->items[i]->schema, known->items[i]->table))
            relations_add(&gone, known->items[i]);
    }
    struct error *error = NULL;
    for (size_t i = 0; i < gone.count && !error; i++)
        error = journal_undefine(in_transaction(replay), gone.items[i]->schema,
                                 gone.items[i]->table, NULL);
    relations_free(&gone);
    return error;
}

static struct error *apply_catalog(struct replay *replay, struct slice payload) {
    struct relations defined = {0};
    struct error *error = NULL;
    replay->relation = NULL;
    for (struct bytes in = bytes_of(payload); bytes_left(&in) && !error;)
        error = define_table(replay, &in, &defined);
    if (!error)
        error = undefine_others(replay, &defined);
    relations_free(&defined);
    replay->first_sight = false;
    replay->saw_catalog = true;
    return error;
}

static struct error *use_table(struct replay *replay, struct slice name) {
    if (replay->relation && slice_equal(name, buffer_slice(&replay->name)))
        return NULL;
    buffer_clear(&replay->name);
    buffer_put(&replay->name, name.data, name.size);
    replay->relation =
        journal_relation(replay->capture->journal, "main", buffer_text(&replay->name));
    return replay->relation ? NULL : damaged(replay);
}

static struct error *apply_image(struct replay *replay, enum outbox_kind kind, struct slice row) {
    if (!replay->relation)
        return damaged(replay);
    struct event event = {.relation = replay->relation};
    if (kind == OUTBOX_OLD) {
        buffer_clear(&replay->old);
        buffer_put(&replay->old, row.data, row.size);
        return NULL;
    } else if (kind == OUTBOX_DELETE) {
        event.op = OP_DELETE;
        event.before = row;
    } else if (kind == OUTBOX_UPDATE) {
        event.op = OP_UPDATE;
        event.before = buffer_slice(&replay->old);
        event.after = row;
    } else {
        event.op = OP_INSERT;
        event.after = row;
    }
    return journal_append(in_transaction(replay), &event);
}

static struct error *apply_record(void *data, enum outbox_kind kind, struct slice payload) {
    struct replay *replay = data;
    switch (kind) {
    case OUTBOX_INSERT:
    case OUTBOX_DELETE:
    case OUTBOX_OLD:
    case OUTBOX_UPDATE:
        return apply_image(replay, kind, payload);
    case OUTBOX_TABLE:
        return use_table(replay, payload);
    case OUTBOX_CONTEXT:
        journal_context(in_transaction(replay), payload);
        return NULL;
    case OUTBOX_CATALOG:
        return apply_catalog(replay, payload);
    default:
        return damaged(replay);
    }
}

static struct error *apply_piece(struct replay *replay, struct slice values) {
    struct bytes in = bytes_of(values);
    struct value piece = value_read(&in);
    if (piece.tag != VALUE_BYTES)
        return damaged(replay);
    buffer_put(&replay->records, piece.bytes.data, piece.bytes.size);
    return records_consume(&replay->records, apply_record, replay);
}

/* Takes as many values as the table has columns: the outbox is as wide as the widest table. */
static struct error *apply_trigger_row(struct replay *replay, const struct outbox_row *row) {
    TRY(use_table(replay, row->name));
    struct bytes in = bytes_of(row->values);
    for (size_t i = 0; i < replay->relation->column_count; i++)
        value_read(&in);
    if (in.failed || row->kind > OUTBOX_UPDATE)
        return damaged(replay);
    return apply_image(replay, row->kind,
                       (struct slice){row->values.data, row->values.size - bytes_left(&in)});
}

static struct error *apply_gap(struct replay *replay, const struct outbox_row *row) {
    char *reason = text_copy_n(row->name.data, row->name.size);
    struct error *error = journal_gap(replay->capture->journal, reason);
    free(reason);
    if (!error)
        journal_advance(replay->capture->journal, row->seq + 1);
    return error;
}

/* Triggers cannot see where a transaction ends, so each of their changes is one of its own. */
struct error *replay_row(struct replay *replay, const struct outbox_row *row) {
    if (row->kind == OUTBOX_GAP)
        return apply_gap(replay, row);
    if (replay_between_transactions(replay))
        replay->transaction.position = row->seq;
    replay->transaction.time_us = row->time_us;

    if (row->kind < OUTBOX_INSERT) {
        TRY(apply_piece(replay, row->values));
        if (!(row->kind & OUTBOX_LAST))
            return NULL;
        if (replay->records.size)
            return damaged(replay);
    } else {
        TRY(apply_trigger_row(replay, row));
        if (row->kind == OUTBOX_OLD)
            return NULL;
    }
    TRY(journal_commit(in_transaction(replay), row->seq + 1));
    replay->begun = false;
    replay->transaction.position = 0;
    return NULL;
}

void replay_free(struct replay *replay) {
    buffer_free(&replay->records);
    buffer_free(&replay->old);
    buffer_free(&replay->name);
}
