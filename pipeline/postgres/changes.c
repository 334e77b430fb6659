#include "pipeline/postgres/changes.h"

#include "data/postgres/binary.h"
#include "data/postgres/decode.h"
#include "pipeline/event/change.h"
#include "pipeline/event/message.h"
#include "pipeline/postgres/define.h"
#include "pipeline/postgres/watch.h"
#include "runtime/base/clock.h"

static struct error *diverged(uint64_t position) {
    char text[POSITION_TEXT_SIZE];
    return capture_gap("the server's history differs from the journal's at %s: it was restored "
                       "from a backup",
                       lsn_format(text, position).data);
}

static struct error *check_publication(const struct pg_session *session) {
    if (!session->lacks_publication)
        return NULL;
    return capture_gap(
        "Postgres skipped a change that was made while the publication %s did not exist",
        session->publication);
}

/* Whether the stream may go on to `position`, every commit before which has been sent. */
static struct error *pass(const struct pg_changes *changes, uint64_t position) {
    const struct pg_session *session = changes->session;
    TRY(check_publication(session));
    if (changes->awaited && position > changes->awaited)
        return diverged(changes->awaited);
    if (session->handover && position >= session->handover)
        return error_with_code(error_new(ERROR_UNAVAILABLE, "the publication changes here"),
                               PG_HANDED_OVER);
    return NULL;
}

struct error *pg_changes_advance(struct pg_changes *changes, uint64_t position) {
    struct pg_session *session = changes->session;
    if (changes->in_transaction || position <= session->received)
        return NULL;
    TRY(pass(changes, position));
    session->received = position;
    if (position > session->resumed)
        journal_advance(session->capture->journal, position);
    return NULL;
}

static struct error *begin(struct pg_changes *changes, const struct pgoutput_message *message) {
    TRY(pass(changes, message->commit_lsn));
    const struct pg_watch *watch = changes->session->watch;
    if (watch->due && message->commit_lsn >= watch->due) {
        TRY(pg_changes_advance(changes, message->commit_lsn));
        TRY(pg_watch_settle(changes->session->watch));
    }
    if (message->commit_lsn == changes->awaited)
        changes->awaited = 0;
    changes->transaction = (struct transaction){
        .position = message->commit_lsn, .xid = message->xid, .time_us = message->time_us};
    changes->in_transaction = true;
    changes->is_repeat = message->commit_lsn < changes->session->resumed;
    changes->has_events = false;
    if (!changes->is_repeat)
        journal_begin(changes->session->capture->journal, &changes->transaction);
    return NULL;
}

static struct error *commit(struct pg_changes *changes, const struct pgoutput_message *message) {
    struct pg_session *session = changes->session;
    const struct transaction *transaction = &changes->transaction;
    if (message->commit_lsn != transaction->position)
        return pg_malformed();
    TRY(check_publication(session));
    if (!changes->is_repeat) {
        pg_fingerprints_store(&session->fingerprints, session->capture->journal);
        TRY(journal_commit(session->capture->journal, message->end_lsn));
        if (changes->has_events)
            session->history.commit = transaction->position;
    } else if (changes->has_events && transaction->position >= session->history.comparable_from) {
        bool differs;
        TRY(journal_verify(session->capture->journal, transaction, &differs));
        if (differs)
            return diverged(transaction->position);
    }
    changes->in_transaction = false;
    session->received = message->end_lsn;
    return NULL;
}

static struct pg_fingerprint *fingerprint_of(const struct pg_changes *changes, Oid oid) {
    return pg_fingerprint_find(&changes->session->fingerprints, oid);
}

static void look_again_if(const struct pg_changes *changes, bool was_noted) {
    if (was_noted)
        pg_watch_invalidate(changes->session->watch, (uint32_t)changes->transaction.xid);
}

static void note(const struct pg_changes *changes, Oid oid, const char *name, cJSON *value) {
    look_again_if(changes, pg_fingerprint_note(&changes->session->fingerprints,
                                               fingerprint_of(changes, oid), name, value));
}

static void note_labels_in(struct pg_changes *changes, Oid oid, struct slice values) {
    for (struct bytes in = bytes_of(values); bytes_left(&in);) {
        struct value value = value_read(&in);
        if (value.tag == VALUE_ARRAY)
            note_labels_in(changes, oid, value.bytes);
        else if (value.tag == VALUE_TEXT)
            look_again_if(changes,
                          pg_fingerprint_note_label(&changes->session->fingerprints,
                                                    fingerprint_of(changes, oid), value.bytes));
    }
}

/* Notes the enum labels that a row carries. In the catalog, a label that was added, used and then
 * renamed looks like one that was only added, although consumers hold its old name. */
static void note_labels(struct pg_changes *changes, const struct pg_shape *shape,
                        struct slice row) {
    const struct relation *relation = shape->table.relation;
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < relation->column_count; i++) {
        struct slice value = value_take(&in);
        if (shape->table.columns[i].type->is_enum && !relation->columns[i].masked)
            note_labels_in(changes, shape->oid, value);
    }
}

static struct error *define(struct pg_changes *changes, struct pg_shape *shape) {
    TRY(pg_shape_define(&changes->shapes, shape, changes->session, &changes->transaction));
    shape->has_enums = false;
    for (size_t i = 0; i < shape->table.relation->column_count; i++)
        shape->has_enums |= shape->table.columns[i].type->is_enum;
    /* The catalog allowed binary values, but this change has a column that is newer, or gone. */
    if (!changes->session->is_binary || pg_table_can_be_binary(&shape->table))
        return NULL;
    changes->session->source->needs_text = true;
    return pg_change_of_pace();
}

/* Sets `*found` to NULL if the change is not for the journal. */
static struct error *find_table(struct pg_changes *changes, Oid oid, bool of_row,
                                struct pg_shape **found) {
    struct pg_session *session = changes->session;
    Oid partition = 0;
    struct pg_shape *shape = pg_shapes_find(&changes->shapes, oid, of_row, &partition);
    *found = NULL;
    if (!shape)
        return pg_malformed();
    if (shape->settlements != session->settlements)
        pg_shape_follow(shape, session);
    /* Under stale routes, another walsender may send other changes of a partitioned table. */
    const struct pg_table *table =
        pg_keeps_stale_routes(session) ? pg_catalog_find(&session->catalog, oid) : NULL;
    changes->has_events |= shape->named && !(table && table->partitioned);
    if (!shape->captured || changes->is_repeat)
        return NULL;
    if (!shape->table.relation)
        TRY(define(changes, shape));
    if (partition)
        look_again_if(changes, pg_fingerprint_note_write(&session->fingerprints,
                                                         fingerprint_of(changes, oid), partition));
    /* This transaction truncated the whole table and is now writing to a partition. If it then
     * truncates that partition alone, neither the stream nor the catalog will show it, so the table
     * must be read again. */
    if (partition && shape->truncated_at == changes->transaction.position)
        note(changes, oid, "refilled", cJSON_CreateTrue());
    *found = shape;
    return NULL;
}

/* `is_spent` says that the cell will not be read again. That is never so for an old row, since the
 * new row may take an unchanged value from it. */
static bool put_value(struct pg_changes *changes, const struct pg_type *type,
                      struct pgoutput_cell cell, bool is_spent) {
    struct pg_connection *link = changes->session->link;
    if (cell.kind == PGOUTPUT_BINARY)
        return changes->session->is_binary &&
               (is_spent ? pg_binary_decode_spent : pg_binary_decode)(link, type, cell.text,
                                                                      &changes->rows);
    (is_spent ? pg_decode_spent : pg_decode)(link, type, cell.text, &changes->rows);
    return true;
}

/* Postgres fills the columns outside the replica identity with NULLs that mean nothing. */
static bool put_old_row(struct pg_changes *changes, const struct pg_table *table,
                        struct slice row) {
    struct bytes in = bytes_of(row);
    size_t count = table->relation->column_count;
    if (bytes_u16(&in) != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        struct pgoutput_cell cell = pgoutput_cell(&in);
        bool is_null = cell.kind == PGOUTPUT_NULL && table->relation->columns[i].identity;
        if (!cell.text.data)
            value_put_tag(&changes->rows, is_null ? VALUE_NULL : VALUE_UNSENT);
        else if (!put_value(changes, table->columns[i].type, cell, false))
            return false;
    }
    return true;
}

static bool put_new_row(struct pg_changes *changes, const struct pg_table *table,
                        const struct pgoutput_message *message) {
    struct bytes in = bytes_of(message->new_row), old_in = bytes_of(message->old_row);
    size_t count = table->relation->column_count;
    if (bytes_u16(&in) != count)
        return false;
    bytes_u16(&old_in);
    changes->lacks_values = false;
    for (size_t i = 0; i < count; i++) {
        struct pgoutput_cell cell = pgoutput_cell(&in);
        if (message->old_row.data) {
            struct pgoutput_cell old = pgoutput_cell(&old_in);
            if (cell.kind == PGOUTPUT_UNCHANGED && old.text.data)
                cell = old;
        }
        changes->lacks_values |= cell.kind == PGOUTPUT_UNCHANGED;
        if (!cell.text.data)
            value_put_tag(&changes->rows,
                          cell.kind == PGOUTPUT_NULL ? VALUE_NULL : VALUE_UNCHANGED);
        else if (!put_value(changes, table->columns[i].type, cell, true))
            return false;
    }
    return !in.failed && bytes_left(&in) == 0;
}

static struct error *change_row(struct pg_changes *changes, const struct pgoutput_message *message,
                                enum op op, uint64_t lsn) {
    struct pg_shape *shape;
    TRY(find_table(changes, message->oid, true, &shape));
    if (!shape)
        return NULL;
    const struct pg_table *table = &shape->table;
    struct buffer *rows = &changes->rows;
    buffer_reserve(rows, 1); /* a row of no columns is still a row */
    if (message->old_row.data && !put_old_row(changes, table, message->old_row))
        return pg_malformed();
    size_t split = rows->size;
    if (message->new_row.data && !put_new_row(changes, table, message))
        return pg_malformed();
    struct event *event = &changes->row_event;
    event->op = op;
    event->relation = table->relation;
    event->lsn = lsn;
    event->is_spent = true;
    event->before = (struct slice){message->old_row.data ? rows->data : NULL, split};
    event->after =
        (struct slice){message->new_row.data ? rows->data + split : NULL, rows->size - split};
    /* An update that moves a row into the publication's row filter comes as an insert, but still
     * without the large values that it left alone. Only an update can say that it lacks values, and
     * no consumer has them yet, so the table is also read again. */
    if (op == OP_INSERT && changes->lacks_values) {
        event->op = OP_UPDATE;
        note(changes, shape->oid, "entered_filter", cJSON_CreateTrue());
    }
    if (shape->has_enums && event->after.data)
        note_labels(changes, shape, event->after);
    struct error *error = journal_append(changes->session->capture->journal, event);
    buffer_clear(rows);
    return error;
}

static struct error *truncate_tables(struct pg_changes *changes,
                                     const struct pgoutput_message *message, uint64_t lsn) {
    struct bytes in = bytes_of(message->items);
    for (uint32_t i = 0; i < message->count; i++) {
        struct pg_shape *shape;
        TRY(find_table(changes, bytes_u32(&in), false, &shape));
        if (!shape)
            continue;
        /* A TRUNCATE gives the table new files. The note keeps those from being taken for a
         * rewrite. */
        note(changes, shape->oid, "truncated_by",
             cJSON_CreateNumber((uint32_t)changes->transaction.xid));
        shape->truncated_at = changes->transaction.position;
        struct event event = {.op = OP_TRUNCATE, .relation = shape->table.relation, .lsn = lsn};
        TRY(journal_append(changes->session->capture->journal, &event));
    }
    return NULL;
}

/* The prefix `moontail` is for the transaction's context, and is no message to deliver. */
static struct error *take_logical_message(struct pg_changes *changes,
                                          const struct pgoutput_message *message) {
    struct pg_session *session = changes->session;
    if (changes->is_repeat)
        return NULL;
    if (strcmp(message->name, "moontail") == 0) {
        journal_context(session->capture->journal,
                        pg_to_utf8(&session->link->encoding, message->items));
        return NULL;
    }
    struct slice prefix = pg_to_utf8(&session->link->encoding, slice_of(message->name));
    message_encode(&(struct message){prefix, message->items, message->transactional},
                   &changes->rows);
    struct event event = {
        .op = OP_MESSAGE, .lsn = message->end_lsn, .change = buffer_slice(&changes->rows)};
    struct error *error = journal_append(session->capture->journal, &event);
    buffer_clear(&changes->rows);
    return error;
}

/* A message outside any transaction is stored as a transaction of its own. Postgres tells only
 * where its record ends, and the next commit may begin right there, so it takes the position one
 * byte earlier. Postgres gives it no time either. */
static struct error *take_lone_message(struct pg_changes *changes,
                                       const struct pgoutput_message *message) {
    if (message->end_lsn <= changes->session->received)
        return NULL;
    struct pgoutput_message bounds = {.commit_lsn = message->end_lsn - 1,
                                      .end_lsn = message->end_lsn,
                                      .time_us = clock_wall_us()};
    TRY(begin(changes, &bounds));
    TRY(take_logical_message(changes, message));
    return commit(changes, &bounds);
}

struct error *pg_changes_apply(struct pg_changes *changes, const struct pgoutput_message *message,
                               uint64_t lsn) {
    if (!changes->in_transaction) {
        if (message->kind == PGOUTPUT_BEGIN)
            return begin(changes, message);
        return message->kind == PGOUTPUT_MESSAGE ? take_lone_message(changes, message)
                                                 : pg_malformed();
    }
    switch (message->kind) {
    case PGOUTPUT_INSERT:
        return change_row(changes, message, OP_INSERT, lsn);
    case PGOUTPUT_UPDATE:
        return change_row(changes, message, OP_UPDATE, lsn);
    case PGOUTPUT_DELETE:
        return change_row(changes, message, OP_DELETE, lsn);
    case PGOUTPUT_TRUNCATE:
        return truncate_tables(changes, message, lsn);
    case PGOUTPUT_COMMIT:
        return commit(changes, message);
    case PGOUTPUT_RELATION:
    case PGOUTPUT_TYPE:
        pg_shapes_learn(&changes->shapes, changes->session, message);
        return NULL;
    case PGOUTPUT_MESSAGE:
        return take_logical_message(changes, message);
    case PGOUTPUT_ORIGIN:
        return NULL;
    default:
        return pg_malformed();
    }
}

void pg_changes_free(struct pg_changes *changes) {
    pg_shapes_free(&changes->shapes);
    buffer_free(&changes->rows);
}
