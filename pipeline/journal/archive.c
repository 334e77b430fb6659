#include "pipeline/journal/archive.h"

#include <sys/param.h>

#include "pipeline/event/cursor.h"
#include "runtime/store/postgres.h"

enum { SPARE_RELATIONS = 256, FIRST_PAGE_ROWS = 8, MOST_PAGE_ROWS = 1024 };

struct error *archive_connect(struct archive *archive) {
    if (!archive->store && archive->journal->remote_id)
        archive->store = remote_open(archive->journal->remote_id);
    return archive->store ? NULL : store_open(archive->journal->path, &archive->store);
}

struct error *journal_migrate(struct store *store) {
    static const char *const folders[] = {"pipeline/journal/migrations/", NULL};
    return store_migrate(store, folders);
}

void archive_close(struct archive *archive) {
    MAP_EACH (struct relation *, cached, &archive->relations)
        relation_release(*cached);
    map_clear(&archive->relations);
    codec_free(&archive->codec);
    store_close(archive->store);
    *archive = (struct archive){.journal = archive->journal};
}

struct error *archive_fails_checks(const struct archive *archive, const char *what) {
    char *cause = text_format("%s fails its checks", what);
    struct error *error = store_damaged(archive->store, cause);
    free(cause);
    return error;
}

struct error *archive_read_row(struct archive *archive, const char *what, int64_t *columns,
                               const char *sql) {
    TRY(archive_connect(archive));
    columns[0] = 0;
    TRY(store_each(archive->store, row_read_integers, columns, sql, ""));
    return columns[0] ? NULL : archive_fails_checks(archive, what);
}

struct page {
    row_fn *each;
    void *data;
    int64_t last, rows;
    bool has_enough;
};

static struct error *visit_chunk(const struct store_row *row, void *data) {
    struct page *page = data;
    page->last = row_integer(row, CHUNK_LAST);
    page->rows++;
    struct error *error = page->each(row, page->data);
    page->has_enough = error == &store_enough;
    return error;
}

/* Reads in pages that grow. Most callers stop after a few rows, and Postgres would send every row
 * of a single large query. */
struct error *archive_each_chunk(struct archive *archive, uint64_t after, uint64_t through,
                                 int64_t most, row_fn *each, void *data) {
    struct page page = {.each = each, .data = data, .last = (int64_t)after};
    for (int64_t asked = 0; page.rows == asked && asked < most && !page.has_enough;) {
        int64_t size = MIN(MIN(asked + FIRST_PAGE_ROWS, MOST_PAGE_ROWS), most - asked);
        asked += size;
        TRY(store_each(archive->store, visit_chunk, &page,
                       "SELECT last_sequence, " CHUNK_IS_INTACT ", last_position, last_time, "
                       "stored_time, length(data) FROM chunks "
                       "WHERE last_sequence > ? AND last_sequence <= ? "
                       "ORDER BY last_sequence LIMIT ?",
                       "iii", page.last, (int64_t)through, size));
    }
    return NULL;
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

static struct error *take_relation(const struct store_row *row, void *data) {
    struct load *load = data;
    load->relation = relation_unpack(&load->archive->codec, row_bytes(row, 0));
    return NULL;
}

/* Takes `relation`. The cache is bounded by the number of the source's tables, so it does not grow
 * with the versions that they have had. When it is full, the oldest entry makes room. */
static void cache_relation(struct archive *archive, struct relation *relation) {
    struct map *cache = &archive->relations;
    if (map_count(cache) >= 3 * archive->journal->table_count + SPARE_RELATIONS) {
        struct relation **oldest = map_first(cache);
        relation_release(*oldest);
        map_remove(cache, oldest);
    }
    struct relation **cached = map_put_number(cache, relation->id, sizeof(struct relation *));
    *cached = relation;
}

static struct relation *find_relation(void *data, uint64_t id) {
    struct load *load = data;
    struct archive *archive = load->archive;
    struct relation **cached = map_find_number(&archive->relations, id);
    if (cached)
        return *cached;
    load->relation = NULL;
    load->error = store_each(archive->store, take_relation, load,
                             "SELECT data FROM relations WHERE id = ?", "i", (int64_t)id);
    if (!load->relation || load->relation->id != id) {
        relation_release(load->relation);
        return NULL;
    }
    cache_relation(archive, load->relation);
    return load->relation;
}

static struct error *join_chunk(const struct store_row *row, void *data) {
    struct load *load = data;
    const struct chunk *joined = &load->builder.chunk;
    uint64_t last = (uint64_t)row_integer(row, 0);
    uint64_t count = joined->count;
    if (count && last >> SEQUENCE_GAP_SHIFT != load->first_sequence >> SEQUENCE_GAP_SHIFT)
        return &store_enough;
    uint64_t first;
    bool whole = chunk_unpack(&load->archive->codec, row_bytes(row, 1), find_relation, load,
                              &load->builder, &first);
    TRY(load->error);
    if (!count)
        load->first_sequence = first;
    if (!whole || first != load->first_sequence + count ||
        last != load->first_sequence + joined->count - 1)
        return archive_fails_checks(load->archive, "a chunk of events");
    bool has_enough =
        joined->records.size >= CHUNK_BYTES / 2 ||
        (joined->ops & OP_BIT(OP_SCHEMA) && joined->relations.count >= SPARE_RELATIONS);
    return has_enough ? &store_enough : NULL;
}

#define CHUNKS_AFTER                                                                               \
    "SELECT last_sequence, data FROM chunks WHERE last_sequence > ? AND last_sequence <= ? "       \
    "ORDER BY last_sequence"
/* Postgres sends a whole result, so it is asked for about as much as one load joins. */
#define FEW_CHUNKS_AFTER                                                                           \
    "SELECT last_sequence, data FROM (SELECT *, sum(length(data)) OVER (ORDER BY last_sequence) "  \
    "- length(data) AS bytes_before FROM (" CHUNKS_AFTER " LIMIT 256) AS next) AS sized "          \
    "WHERE bytes_before < 32768 ORDER BY last_sequence"

static struct error *read_chunks(struct load *load) {
    struct archive *archive = load->archive;
    TRY(archive_connect(archive));
    TRY(store_each(archive->store, join_chunk, load,
                   store_is_remote(archive->store) ? FEW_CHUNKS_AFTER : CHUNKS_AFTER, "ii",
                   (int64_t)load->after, (int64_t)archive->journal->head));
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
