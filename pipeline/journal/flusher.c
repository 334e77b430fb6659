#include "pipeline/journal/flusher.h"

#include "runtime/base/fault.h"

/* What a row adds to the table `totals`. */
#define RELATIONS_TOTAL                                                                            \
    "SELECT coalesce(sum(checksum(id, sequence, name, data) >> 32), 0) FROM relations"
#define FINGERPRINTS_TOTAL                                                                         \
    "SELECT coalesce(sum(checksum(table_id, data) >> 32), 0) FROM fingerprints"

/* A row of `chunks`, of `relations`, or else of `fingerprints`. */
struct row {
    struct list link;
    uint64_t sequence;
    struct buffer packed; /* empty until it is compressed, and once it is stored */

    struct chunk *chunk;
    uint64_t after;
    uint64_t position;
    int64_t time_us;

    struct relation *relation;
    bool dropped;

    uint64_t table_id;
};

static struct row *queue(struct flusher *flusher, struct row row) {
    struct row *queued = memory_alloc(sizeof *queued);
    *queued = row;
    list_append(&flusher->queued, &queued->link);
    return queued;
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

void flusher_set_fingerprint(struct flusher *flusher, uint64_t table_id, struct slice data) {
    struct row **row = map_put_number(&flusher->fingerprints, table_id, sizeof(struct row *));
    if (!*row)
        *row = queue(flusher, (struct row){.table_id = table_id});
    buffer_clear(&(*row)->packed);
    buffer_put(&(*row)->packed, data.data, data.size);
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
    else if (row->relation && !row->dropped)
        relation_pack(codec, row->relation, &row->packed);
    /* A huge chunk is never cached, and the store makes its own copy, so the uncompressed records
     * are freed early. */
    if (row->chunk && row->chunk->records.size >= HUGE_BYTES)
        buffer_free(&row->chunk->records);
}

static struct error *insert_chunk(struct archive *file, const struct row *row) {
    return store_run(file->store,
                     "INSERT INTO chunks VALUES (?1, ?2, ?3, ?4, ?5, checksum(?1, ?2, ?3, ?4))",
                     "iiiib", (int64_t)row->sequence, (int64_t)row->position, row->time_us,
                     journal_clock(file->journal), buffer_slice(&row->packed));
}

static struct error *insert_relation(struct store *store, const struct row *row) {
    const struct relation *relation = row->relation;
    TRY(store_run(store, "INSERT INTO relations VALUES (?, ?, json_array(?, ?), nullif(?, x''))",
                  "iittb", (int64_t)relation->id, (int64_t)row->sequence, relation->schema,
                  relation->table, buffer_slice(&row->packed)));
    return store_run(store,
                     "UPDATE totals SET relations = relations + (" RELATIONS_TOTAL " WHERE id = ?)",
                     "i", (int64_t)relation->id);
}

static struct error *count_fingerprint(struct store *store, int64_t sign, int64_t table_id) {
    return store_run(store,
                     "UPDATE totals SET fingerprints = fingerprints + ? * (" FINGERPRINTS_TOTAL
                     " WHERE table_id = ?)",
                     "ii", sign, table_id);
}

static struct error *replace_fingerprint(struct store *store, const struct row *row) {
    int64_t table_id = (int64_t)row->table_id;
    TRY(count_fingerprint(store, -1, table_id));
    if (!row->packed.size)
        return store_run(store, "DELETE FROM fingerprints WHERE table_id = ?", "i", table_id);
    TRY(store_run(store,
                  "INSERT INTO fingerprints VALUES (?, ?) "
                  "ON CONFLICT (table_id) DO UPDATE SET data = excluded.data",
                  "ib", table_id, buffer_slice(&row->packed)));
    return count_fingerprint(store, 1, table_id);
}

static struct error *insert_row(struct archive *file, struct row *row) {
    struct error *error = row->chunk      ? insert_chunk(file, row)
                          : row->relation ? insert_relation(file->store, row)
                                          : replace_fingerprint(file->store, row);
    buffer_free(&row->packed);
    return error;
}

static struct error *store_rows(struct store *store, void *data) {
    struct flusher *flusher = data;
    if (FAULT(journal_before_insert))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_before_insert");
    LIST_EACH (link, &flusher->rows)
        TRY(insert_row(flusher->file, CONTAINER_OF(link, struct row, link)));
    if (!flusher->file->journal->run_is_stored)
        TRY(archive_store_run(flusher->file));
    TRY(store_run(
        store,
        "INSERT INTO state VALUES (1, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data", "b",
        buffer_slice(&flusher->packed_state)));
    if (FAULT(journal_before_commit))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_before_commit");
    return NULL;
}

/* Refuses a flush that would fill the disk. Pruning needs some room, and so does storing the
 * checkpoints that allow pruning, so a journal that took all of it could never shrink. */
static struct error *check_room(struct journal *journal, uint64_t bytes) {
    if (!bytes)
        return NULL;
    bool fits = journal->bytes + bytes <= journal_capacity(journal);
    journal->refused_bytes = fits ? 0 : bytes;
    if (fits)
        return NULL;
    loop_post(journal->grew);
    return error_new(ERROR_UNAVAILABLE,
                     "the disk of %s is nearly full, so capture is paused, and the database keeps "
                     "its changes; free some space, or let the subscriptions catch up",
                     journal->path);
}

static struct error *store_and_publish(struct flusher *flusher) {
    struct journal *journal = flusher->file->journal;
    uint64_t bytes = 0;
    LIST_EACH (link, &flusher->rows) {
        struct row *row = CONTAINER_OF(link, struct row, link);
        pack(&flusher->file->codec, row);
        bytes += row->chunk ? row->packed.size + CHUNK_OVERHEAD_BYTES : 0;
    }
    TRY(check_room(journal, bytes));
    TRY(error_wrap(store_transact(flusher->file->store, store_rows, flusher),
                   "cannot write the journal"));
    if (FAULT(journal_after_commit))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_after_commit");
    journal->run_is_stored = true;
    journal->bytes += bytes;
    LIST_EACH (link, &flusher->rows) {
        const struct row *row = CONTAINER_OF(link, struct row, link);
        if (row->chunk && row->chunk->records.size && row->sequence <= flusher->state.head)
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
    /* While the previous flush is still running, this compresses the queued rows instead of just
     * waiting for it. */
    LIST_EACH (link, &flusher->queued) {
        if (flusher->is_busy)
            pack(&flusher->spare_codec, CONTAINER_OF(link, struct row, link));
    }
    TRY(flusher_wait(flusher));
    flusher->is_busy = true;
    list_move(&flusher->rows, &flusher->queued);
    map_clear(&flusher->fingerprints);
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

static struct error *drop_uncommitted(struct store *store, void *data) {
    int64_t head = *(int64_t *)data;
    TRY(store_run(store, "DELETE FROM chunks WHERE last_sequence > ?", "i", head));
    TRY(store_run(
        store,
        "UPDATE totals SET relations = relations - (" RELATIONS_TOTAL
        " WHERE sequence > ?1) WHERE EXISTS (SELECT 1 FROM relations WHERE sequence > ?1)",
        "i", head));
    return store_run(store, "DELETE FROM relations WHERE sequence > ?", "i", head);
}

struct error *flusher_recover(struct flusher *flusher, uint64_t head) {
    int64_t intact;
    TRY(archive_read_row(flusher->file, "a table's definition", &intact,
                         "SELECT 1 FROM totals WHERE relations = (" RELATIONS_TOTAL
                         ") AND fingerprints = (" FINGERPRINTS_TOTAL ")"));
    return store_transact(flusher->file->store, drop_uncommitted, &(int64_t){(int64_t)head});
}

void flusher_free(struct flusher *flusher) {
    error_free(flusher_wait(flusher));
    error_free(flusher->error);
    free_rows(&flusher->queued);
    map_clear(&flusher->fingerprints);
    buffer_free(&flusher->packed_state);
    codec_free(&flusher->spare_codec);
}
