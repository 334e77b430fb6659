#include "modules/cdc/journal/archive.h"

#include "modules/cdc/event/cursor.h"
#include "runtime/base/fault.h"

enum { PRUNE_BYTES = 8 << 20, PRUNE_CHUNKS = 10000 };

struct error *archive_connect(struct archive *archive) {
    return archive->store ? NULL : store_open(archive->journal->path, &archive->store);
}

void archive_close(struct archive *archive) {
    for (size_t id = 0; id < archive->relation_slots; id++)
        relation_release(archive->relations[id]);
    free(archive->relations);
    codec_free(&archive->codec);
    store_close(archive->store);
    *archive = (struct archive){.journal = archive->journal};
}

struct error *journal_expired(const struct journal *journal) {
    char text[CURSOR_TEXT_SIZE];
    cursor_format(text, (struct cursor){.journal = journal->identity, .sequence = journal->tail});
    struct error *error = error_new(
        ERROR_NOT_FOUND,
        "retention has removed events after this cursor; take a new snapshot, or resume from the "
        "earliest cursor, %s",
        text);
    return error_with(error_with_code(error, "CURSOR_EXPIRED"), "earliest_cursor", text);
}

struct load {
    struct archive *archive;
    uint64_t after;
    struct chunk_builder builder;
    uint64_t first_sequence;
    struct relation *relation; /* the one being read */
    struct error *error;       /* why it could not be */
};

static struct error *take_relation(sqlite3_stmt *row, void *data) {
    struct load *load = data;
    load->relation = relation_unpack(&load->archive->codec, store_bytes(row, 0));
    return NULL;
}

static struct relation *find_relation(void *data, uint64_t id) {
    struct load *load = data;
    struct archive *archive = load->archive;
    if (id < archive->relation_slots && archive->relations[id])
        return archive->relations[id];
    load->relation = NULL;
    load->error = store_each(archive->store, take_relation, load,
                             "SELECT data FROM relations WHERE id = ?", "i", (int64_t)id);
    if (!load->relation || load->relation->id != id) {
        relation_release(load->relation);
        return NULL;
    }
    if (id >= archive->relation_slots) {
        archive->relations = memory_resize(archive->relations, id + 1, sizeof(struct relation *));
        while (archive->relation_slots <= id)
            archive->relations[archive->relation_slots++] = NULL;
    }
    return archive->relations[id] = load->relation;
}

/* Stands for "enough rows" on its way out of store_each. */
static struct error enough;

static struct error *unless_enough(struct error *error) {
    return error == &enough ? NULL : error;
}

static struct error *join_chunk(sqlite3_stmt *row, void *data) {
    struct load *load = data;
    const struct chunk *joined = &load->builder.chunk;
    uint64_t last = (uint64_t)sqlite3_column_int64(row, 0);
    uint64_t count = joined->count;
    if (count && last >> SEQUENCE_GAP_SHIFT != load->first_sequence >> SEQUENCE_GAP_SHIFT)
        return &enough;
    uint64_t first;
    bool whole = chunk_unpack(&load->archive->codec, store_bytes(row, 1), find_relation, load,
                              &load->builder, &first);
    TRY(load->error);
    if (!count)
        load->first_sequence = first;
    if (!whole || first != load->first_sequence + count ||
        last != load->first_sequence + joined->count - 1)
        return store_damaged(load->archive->store, "a chunk of events fails its checks");
    return joined->records.size >= CHUNK_BYTES / 2 ? &enough : NULL;
}

static struct error *read_chunks(struct load *load) {
    struct archive *archive = load->archive;
    TRY(archive_connect(archive));
    TRY(unless_enough(store_each(archive->store, join_chunk, load,
                                 "SELECT last_sequence, data FROM chunks "
                                 "WHERE last_sequence > ? AND last_sequence <= ? "
                                 "ORDER BY last_sequence",
                                 "ii", (int64_t)load->after, (int64_t)archive->journal->head)));
    if (load->builder.chunk.count && sequence_distance(load->after, load->first_sequence) <= 1)
        return NULL;
    TRY(archive_measure(archive));
    return load->after < archive->journal->tail
               ? journal_expired(archive->journal)
               : store_damaged(archive->store, "a chunk of events is missing");
}

struct error *archive_load(struct archive *archive, uint64_t after, struct chunk **chunk) {
    if ((*chunk = journal_cached(archive->journal, after)))
        return NULL;
    struct load load = {.archive = archive, .after = after};
    struct error *error = read_chunks(&load);
    if (error) {
        chunk_builder_free(&load.builder);
        return error;
    }
    *chunk = chunk_finish(&load.builder, load.first_sequence);
    journal_cache(archive->journal, after < load.first_sequence ? after : load.first_sequence - 1,
                  *chunk);
    return NULL;
}

enum rising { RISING_POSITION = 1, RISING_TIME = 2 };

static int64_t rising_value(const struct event *event, enum rising by) {
    return by == RISING_TIME ? event->transaction.time_us : (int64_t)event->transaction.position;
}

/* Bisects for the end of the last chunk past `*after` whose value is below `least`. */
static struct error *skip_chunks(struct archive *archive, enum rising by, int64_t least,
                                 uint64_t *after) {
    TRY(archive_connect(archive));
    for (uint64_t high = archive->journal->head; *after < high;) {
        uint64_t middle = *after + (high - *after) / 2;
        int64_t chunk[3] = {0};
        TRY(store_each(archive->store, store_read_integers, chunk,
                       "SELECT last_sequence, last_position, last_time FROM chunks "
                       "WHERE last_sequence > ? ORDER BY last_sequence LIMIT 1",
                       "i", (int64_t)middle));
        if (chunk[0] && (uint64_t)chunk[0] <= high && chunk[by] < least)
            *after = (uint64_t)chunk[0];
        else
            high = middle;
    }
    return NULL;
}

/* Moves `*after` past the events whose value is below `least`. `*next` becomes the transaction of
 * the event that follows, without its context, if there is one. */
static struct error *skip_events(struct archive *archive, enum rising by, int64_t least,
                                 uint64_t *after, struct transaction *next) {
    TRY(skip_chunks(archive, by, least, after));
    for (bool found = false; !found && *after < archive->journal->head;) {
        struct chunk *chunk;
        TRY(archive_load(archive, *after, &chunk));
        struct chunk_cursor cursor;
        chunk_cursor_init(&cursor, chunk);
        while (!found && chunk_next(&cursor))
            found = cursor.event.sequence > *after && rising_value(&cursor.event, by) >= least;
        if (!found)
            *after = chunk_last_sequence(chunk);
        else if (cursor.event.sequence > chunk->first_sequence)
            *after = cursor.event.sequence - 1;
        if (found)
            *next = cursor.event.transaction;
        chunk_release(chunk);
    }
    return NULL;
}

struct error *archive_find_time(struct archive *archive, int64_t time_us, uint64_t *after) {
    TRY(archive_connect(archive));
    int64_t pruned[2] = {0};
    TRY(store_each(archive->store, store_read_integers, pruned,
                   "SELECT last_sequence, last_time FROM pruned", ""));
    if (pruned[0] && pruned[1] >= time_us)
        return journal_expired(archive->journal);
    *after = (uint64_t)pruned[0];
    return skip_events(archive, RISING_TIME, time_us, after, &(struct transaction){0});
}

struct error *archive_verify(struct archive *archive, const struct transaction *transaction,
                             bool *differs) {
    /* Positions rise only since the last gap, and the gap itself has none. */
    uint64_t start = archive->journal->head >> SEQUENCE_GAP_SHIFT << SEQUENCE_GAP_SHIFT;
    if (start < archive->journal->tail)
        start = archive->journal->tail;
    struct transaction next = {0};
    TRY(skip_events(archive, RISING_POSITION, 1, &start, &next));
    *differs = false;
    if (!next.position || next.position > transaction->position)
        return NULL;
    next.position = 0;
    TRY(skip_events(archive, RISING_POSITION, (int64_t)transaction->position, &start, &next));
    *differs = next.position != transaction->position || next.time_us != transaction->time_us;
    return NULL;
}

struct error *archive_measure(struct archive *archive) {
    TRY(archive_connect(archive));
    int64_t found[2] = {0};
    TRY(store_each(archive->store, store_read_integers, found,
                   "SELECT last_sequence, (page_count - freelist_count) * page_size FROM pruned, "
                   "pragma_page_count, pragma_freelist_count, pragma_page_size",
                   ""));
    archive->journal->tail = (uint64_t)found[0];
    archive->journal->bytes = (uint64_t)found[1];
    return NULL;
}

struct pruning {
    const struct retention *retention;
    uint64_t journal_bytes;
    uint64_t freed_bytes;
    size_t chunks;
    int64_t last_sequence;
    int64_t last_time;
};

static struct error *consider_chunk(sqlite3_stmt *row, void *data) {
    struct pruning *pruning = data;
    const struct retention *retention = pruning->retention;
    int64_t chunk[4];
    store_read_integers(row, chunk);
    bool too_old = chunk[2] < retention->stored_before_us;
    bool too_many = pruning->journal_bytes > retention->max_bytes + pruning->freed_bytes &&
                    (uint64_t)chunk[0] <= retention->consumed;
    if (!too_old && !too_many)
        return &enough;
    pruning->last_sequence = chunk[0];
    pruning->last_time = chunk[1];
    pruning->freed_bytes += (uint64_t)chunk[3];
    return ++pruning->chunks < PRUNE_CHUNKS && pruning->freed_bytes < PRUNE_BYTES ? NULL : &enough;
}

static struct error *remove_chunks(struct store *store, void *data) {
    const struct pruning *pruning = data;
    if (FAULT(journal_before_prune))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_before_prune");
    TRY(store_run(store, "DELETE FROM chunks WHERE last_sequence <= ?", "i",
                  pruning->last_sequence));
    return store_run(store, "UPDATE pruned SET last_sequence = ?, last_time = ?", "ii",
                     pruning->last_sequence, pruning->last_time);
}

struct error *archive_prune(struct archive *archive, const struct retention *retention,
                            bool *more) {
    *more = false;
    TRY(archive_measure(archive));
    struct pruning pruning = {.retention = retention, .journal_bytes = archive->journal->bytes};
    TRY(unless_enough(store_each(archive->store, consider_chunk, &pruning,
                                 "SELECT last_sequence, last_time, stored_time, length(data) "
                                 "FROM chunks WHERE last_sequence <= ? ORDER BY last_sequence",
                                 "i", (int64_t)archive->journal->head)));
    if (!pruning.chunks)
        return NULL;
    TRY(store_transact(archive->store, remove_chunks, &pruning));
    *more = pruning.chunks == PRUNE_CHUNKS || pruning.freed_bytes >= PRUNE_BYTES;
    return archive_measure(archive);
}
