#include "modules/cdc/journal/flusher.h"

#include "runtime/base/clock.h"
#include "runtime/base/fault.h"

/* A row of `chunks` or of `relations`. */
struct row {
    struct list link;
    uint64_t sequence;
    struct buffer packed; /* empty until it is compressed, and once it is stored */
    size_t stored_bytes;

    struct chunk *chunk;
    uint64_t after;
    uint64_t position;
    int64_t time_us;

    struct relation *relation;
    bool dropped;
};

static void queue(struct flusher *flusher, struct row row) {
    struct row *queued = memory_alloc(sizeof *queued);
    *queued = row;
    list_append(&flusher->queued, &queued->link);
}

void flusher_add_chunk(struct flusher *flusher, struct chunk *chunk, uint64_t after,
                       uint64_t position, int64_t time_us) {
    queue(flusher, (struct row){.sequence = chunk_last_sequence(chunk),
                                .chunk = chunk,
                                .after = after,
                                .position = position,
                                .time_us = time_us});
    flusher->queued_bytes += chunk->records.size;
}

void flusher_add_relation(struct flusher *flusher, struct relation *relation, uint64_t sequence,
                          bool dropped) {
    queue(flusher, (struct row){.sequence = sequence,
                                .relation = relation_retain(relation),
                                .dropped = dropped});
}

static void free_rows(struct list *rows) {
    for (struct list *link; (link = list_pop(rows));) {
        struct row *row = CONTAINER_OF(link, struct row, link);
        chunk_release(row->chunk);
        relation_release(row->relation);
        buffer_free(&row->packed);
        free(row);
    }
}

static void pack(struct codec *codec, struct row *row) {
    if (row->packed.size)
        return;
    if (row->chunk)
        chunk_pack(codec, row->chunk, &row->packed);
    else if (!row->dropped)
        relation_pack(codec, row->relation, &row->packed);
}

static struct error *insert_row(struct archive *file, struct row *row) {
    pack(&file->codec, row);
    struct slice packed = buffer_slice(&row->packed);
    struct error *error =
        row->chunk
            ? store_run(file->store, "INSERT INTO chunks VALUES (?, ?, ?, ?, ?)", "iiiib",
                        (int64_t)row->sequence, (int64_t)row->position, row->time_us,
                        clock_wall_us(), packed)
            : store_run(file->store,
                        "INSERT INTO relations VALUES (?, ?, json_array(?, ?), nullif(?, x''))",
                        "iittb", (int64_t)row->relation->id, (int64_t)row->sequence,
                        row->relation->schema, row->relation->table, packed);
    row->stored_bytes = packed.size;
    buffer_free(&row->packed);
    return error;
}

static struct error *store_rows(struct store *store, void *data) {
    struct flusher *flusher = data;
    if (FAULT(journal_before_insert))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_before_insert");
    LIST_EACH (link, &flusher->rows)
        TRY(insert_row(flusher->file, CONTAINER_OF(link, struct row, link)));
    TRY(store_run(store, "REPLACE INTO state VALUES (1, ?)", "b",
                  buffer_slice(&flusher->packed_state)));
    if (FAULT(journal_before_commit))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_before_commit");
    return NULL;
}

static struct error *store_and_publish(struct flusher *flusher) {
    TRY(error_wrap(store_transact(flusher->file->store, store_rows, flusher),
                   "cannot write the journal"));
    if (FAULT(journal_after_commit))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_after_commit");
    struct journal *journal = flusher->file->journal;
    LIST_EACH (link, &flusher->rows) {
        const struct row *row = CONTAINER_OF(link, struct row, link);
        journal->bytes += row->stored_bytes;
        if (row->chunk && row->sequence <= flusher->state.head)
            journal_cache(journal, row->after, row->chunk);
    }
    journal_publish(journal, &flusher->state);
    return NULL;
}

static void *run_flush(void *data) {
    struct flusher *flusher = data;
    flusher->error = store_and_publish(flusher);
    free_rows(&flusher->rows);
    flusher->is_busy = false;
    return NULL;
}

struct error *flusher_wait(struct flusher *flusher) {
    if (flusher->has_thread)
        pthread_join(flusher->thread, NULL);
    flusher->has_thread = false;
    return error_copy(flusher->error);
}

struct error *flusher_flush(struct flusher *flusher, const struct journal_state *state,
                            bool in_background) {
    /* Time that would go on waiting for the last flush goes on compressing for this one. */
    LIST_EACH (link, &flusher->queued) {
        if (flusher->is_busy)
            pack(&flusher->spare_codec, CONTAINER_OF(link, struct row, link));
    }
    TRY(flusher_wait(flusher));
    flusher->is_busy = true;
    list_move(&flusher->rows, &flusher->queued);
    flusher->queued_bytes = 0;
    flusher->state = *state;
    flusher->packed_state.size = 0;
    state_pack(&flusher->file->codec, state, &flusher->packed_state);
    flusher->has_thread =
        in_background && pthread_create(&flusher->thread, NULL, run_flush, flusher) == 0;
    if (flusher->has_thread)
        return NULL;
    run_flush(flusher);
    return flusher_wait(flusher);
}

void flusher_free(struct flusher *flusher) {
    error_free(flusher_wait(flusher));
    error_free(flusher->error);
    free_rows(&flusher->queued);
    buffer_free(&flusher->packed_state);
    codec_free(&flusher->spare_codec);
}
