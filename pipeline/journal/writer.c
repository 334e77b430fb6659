/* Events pass through three stages: the open transaction, committed events, and chunks that wait
 * for a flush. A transaction that is larger than a chunk is stored as it comes, beyond the head.
 * Readers do not look there, and if it never commits, the next rewind removes it. */
#include <openssl/rand.h>
#include <sys/param.h>

#include "pipeline/event/cursor.h"
#include "pipeline/event/mask.h"
#include "pipeline/journal/writer_private.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum { FLUSH_BYTES = 2 << 20, CONTEXT_BYTES = 4096, LAZY_BYTES = 1 << 20, LAZY_MS = 5000 };

/* Queues the events of `builder`, the last of which has `last_sequence`. */
static void seal(struct journal_writer *writer, struct chunk_builder *builder,
                 uint64_t last_sequence, uint64_t position, int64_t time_us) {
    if (!builder->chunk.count)
        return;
    struct chunk *chunk = chunk_finish(builder, last_sequence - builder->chunk.count + 1);
    flusher_add_chunk(&writer->flusher, chunk, writer->sealed_through, position, time_us);
    writer->sealed_through = last_sequence;
    writer->state_changed = true;
}

static void seal_committed(struct journal_writer *writer) {
    seal(writer, &writer->committed, writer->state.head, writer->committed_position,
         writer->state.head_time);
}

void journal_queue_relation(struct journal_writer *writer, struct relation *relation,
                            bool dropped) {
    uint64_t uncommitted = writer->in_transaction ? writer->ordinal + 1 : 0;
    flusher_add_relation(&writer->flusher, relation, writer->state.head + uncommitted, dropped);
    writer->state_changed = true;
}

static struct error *flush(struct journal_writer *writer, bool in_background) {
    seal_committed(writer);
    if (!writer->state_changed)
        return flusher_wait(&writer->flusher);
    writer->state_changed = false;
    writer->file.journal->table_count = writer->tables.count;
    return flusher_flush(&writer->flusher, &writer->state, in_background);
}

struct error *journal_flush(struct journal_writer *writer) {
    return flush(writer, false);
}

struct error *journal_start_flush(struct journal_writer *writer) {
    return flush(writer, true);
}

static struct error *flush_if_full(struct journal_writer *writer) {
    return writer->flusher.queued_bytes >= FLUSH_BYTES ? journal_start_flush(writer) : NULL;
}

bool journal_has_unflushed(const struct journal_writer *writer) {
    return writer->state.head != writer->file.journal->head;
}

uint64_t journal_durable_position(const struct journal_writer *writer) {
    return writer->file.journal->position;
}

int64_t journal_position_delay_ms(const struct journal_writer *writer, uint64_t position) {
    const struct journal *journal = writer->file.journal;
    return journal->remote_id && position < journal->position + LAZY_BYTES ? LAZY_MS : 0;
}

static void set_text(struct journal_writer *writer, char **field, const char *text) {
    char *copy = text_copy(text);
    free(*field);
    *field = copy;
    writer->state_changed = true;
}

const char *journal_note(const struct journal_writer *writer) {
    return writer->state.note;
}

void journal_set_note(struct journal_writer *writer, const char *note) {
    if (!writer->state.note || strcmp(writer->state.note, note) != 0)
        set_text(writer, &writer->state.note, note);
}

void journal_begin(struct journal_writer *writer, const struct transaction *transaction) {
    writer->in_transaction = true;
    writer->transaction = *transaction;
    writer->ordinal = 0;
    journal_context(writer, transaction->context);
}

void journal_context(struct journal_writer *writer, struct slice context) {
    buffer_clear(&writer->context);
    if (context.size > CONTEXT_BYTES) {
        log_warn(
            writer->source_id,
            "ignored a context of %zu bytes, so the changes after it have none; the limit is %d",
            context.size, CONTEXT_BYTES);
    } else {
        buffer_put(&writer->context, context.data, context.size);
    }
    writer->transaction.context = buffer_slice(&writer->context);
    writer->needs_header = true;
}

struct error *journal_append(struct journal_writer *writer, const struct event *event) {
    const struct transaction *transaction = &writer->transaction;
    if (writer->needs_header)
        chunk_put_transaction(&writer->open, transaction, writer->ordinal);
    struct event masked = *event;
    mask_event(&masked, &writer->scratch);
    chunk_put_event(&writer->open, &masked);
    writer->ordinal++;
    writer->needs_header = writer->open.chunk.records.size >= CHUNK_BYTES;
    if (!writer->needs_header)
        return NULL;
    seal_committed(writer);
    seal(writer, &writer->open, writer->state.head + writer->ordinal, transaction->position,
         MAX(writer->state.head_time, transaction->time_us));
    return flush_if_full(writer);
}

void journal_advance(struct journal_writer *writer, uint64_t position) {
    if (position > writer->state.position) {
        writer->state.position = position;
        writer->state_changed = true;
    }
}

/* The head's time is the latest commit time so far. It never falls, so a search can bisect by it.
 * The exception is a time that a wrong clock put in the future, which would hide all later ones. It
 * is dropped, and `times_rise_after` records where. */
static void advance_time(struct journal_writer *writer, uint64_t head, int64_t time_us) {
    struct journal_state *state = &writer->state;
    if (journal_time_is_wrong(state->head_time, time_us)) {
        seal_committed(writer);
        state->times_rise_after = head;
        state->head_time = time_us;
    }
    state->head_time = MAX(state->head_time, time_us);
}

struct error *journal_commit(struct journal_writer *writer, uint64_t position) {
    writer->in_transaction = false;
    journal_advance(writer, position);
    if (!writer->ordinal)
        return NULL;
    advance_time(writer, writer->state.head + writer->ordinal, writer->transaction.time_us);
    writer->state.head += writer->ordinal;
    writer->state_changed = true;
    writer->committed_position = writer->transaction.position;
    chunk_builder_move(&writer->committed, &writer->open);
    if (writer->committed.chunk.records.size >= CHUNK_BYTES)
        seal_committed(writer);
    return flush_if_full(writer);
}

static void put_gap(struct journal_writer *writer, const char *reason) {
    seal_committed(writer);
    advance_time(writer, writer->state.head, clock_wall_us());
    struct transaction now = {.time_us = writer->state.head_time};
    chunk_put_transaction(&writer->committed, &now, 0);
    chunk_put_event(&writer->committed, &(struct event){.op = OP_GAP, .after = slice_of(reason)});
    writer->state.head += ((uint64_t)1 << SEQUENCE_GAP_SHIFT) + 1;
    writer->state.last_gap = writer->state.head;
    writer->committed_position = 0;
    seal_committed(writer);
}

struct error *journal_gap(struct journal_writer *writer, const char *reason) {
    log_error(writer->source_id, "changes may be missing: %s", reason);
    put_gap(writer, reason);
    return flush_if_full(writer);
}

struct error *journal_halt(struct journal_writer *writer, const char *reason) {
    put_gap(writer, reason);
    set_text(writer, &writer->state.gap, reason);
    return journal_flush(writer);
}

struct error *journal_reset(struct journal_writer *writer) {
    set_text(writer, &writer->state.gap, NULL);
    set_text(writer, &writer->state.note, NULL);
    writer->state.position = 0;
    return journal_flush(writer);
}

struct error *journal_refuse(struct journal_writer *writer, const char *change) {
    set_text(writer, &writer->state.refused, change);
    return journal_flush(writer);
}

struct error *journal_accept(struct journal_writer *writer) {
    struct journal_state *state = &writer->state;
    if (!state->refused)
        return error_new(ERROR_CONFLICT, "no change to a masked table waits to be accepted");
    char *accepted = text_format("%s%s\n", state->accepted ? state->accepted : "", state->refused);
    set_text(writer, &state->accepted, accepted);
    free(accepted);
    return journal_refuse(writer, NULL);
}

struct error *journal_verify(struct journal_writer *writer, const struct transaction *transaction,
                             bool *differs) {
    TRY(flusher_wait(&writer->flusher));
    return archive_verify(&writer->file, transaction, differs);
}

void journal_writer_init(struct journal_writer *writer, struct journal *journal,
                         const char *source_id, const cJSON *mask) {
    *writer =
        (struct journal_writer){.source_id = source_id, .mask = mask, .file.journal = journal};
    writer->flusher.file = &writer->file;
}

void journal_writer_close(struct journal_writer *writer) {
    flusher_free(&writer->flusher);
    chunk_builder_free(&writer->open);
    chunk_builder_free(&writer->committed);
    journal_state_free(&writer->state);
    journal_free_tables(writer);
    buffer_free(&writer->context);
    buffer_free(&writer->scratch);
    archive_close(&writer->file);
    journal_writer_init(writer, writer->file.journal, writer->source_id, writer->mask);
}

static struct error *take_state(const struct store_row *row, void *data) {
    struct journal_writer *writer = data;
    if (state_unpack(&writer->file.codec, row_bytes(row, 0), &writer->state))
        return NULL;
    return archive_fails_checks(&writer->file, "its position");
}

static struct error *start_journal(struct journal_writer *writer) {
    int64_t used = 0;
    TRY(store_each(writer->file.store, row_read_integers, &used,
                   "SELECT EXISTS (SELECT 1 FROM chunks) OR EXISTS (SELECT 1 FROM relations) "
                   "OR EXISTS (SELECT 1 FROM epochs WHERE length(data) > 0)",
                   ""));
    if (used)
        return store_damaged(writer->file.store, "its position is missing");
    while (!writer->state.identity)
        RAND_bytes((unsigned char *)&writer->state.identity, sizeof writer->state.identity);
    TRY(archive_begin_run(&writer->file, &writer->state));
    writer->state_changed = true;
    return journal_flush(writer);
}

struct error *journal_rewind(struct journal_writer *writer) {
    journal_writer_close(writer);
    TRY(archive_connect(&writer->file));
    struct store *store = writer->file.store;
    TRY(journal_migrate(store));
    TRY(store_each(store, take_state, writer, "SELECT data FROM state", ""));
    struct journal *journal = writer->file.journal;
    if (journal->identity &&
        (writer->state.identity != journal->identity || writer->state.head < journal->head))
        return error_with_code(
            error_new(ERROR_CONFLICT,
                      "%s was removed or replaced while the host was running; "
                      "restart the host",
                      journal->remote_id ? "the journal at state_url" : journal->path),
            "DAMAGED");
    if (!writer->state.identity)
        TRY(start_journal(writer));
    TRY(flusher_recover(&writer->flusher, writer->state.head));
    TRY(archive_measure(&writer->file));
    if (!journal->identity)
        TRY(archive_begin_run(&writer->file, &writer->state));
    TRY(journal_load_tables(writer));
    journal->table_count = writer->tables.count;
    writer->sealed_through = writer->state.head;
    journal_publish(journal, &writer->state);
    return NULL;
}
