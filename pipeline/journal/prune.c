/* The size of a journal's file, and the removal of its oldest chunks. */
#include <sys/param.h>
#include <sys/stat.h>

#include "pipeline/journal/archive.h"
#include "runtime/base/fault.h"

enum { SUM_PERIOD_MS = 3600000, FIRST_SUM_CHUNKS = 100000 };
enum { PRUNE_BYTES = 8 << 20, PRUNE_CHUNKS = 10000, LARGEST_SHRINK_BYTES = 16 << 20 };

struct error *archive_read_pruned(struct archive *archive, struct pruned *pruned) {
    int64_t found[3];
    TRY(archive_read_row(archive, "its record of what has expired", found,
                         "SELECT 1, last_sequence, last_time FROM pruned "
                         "WHERE checksum = checksum(last_sequence, last_time)"));
    *pruned = (struct pruned){(uint64_t)found[1], found[2]};
    return NULL;
}

/* Postgres cannot tell how much of a table is in use without reading it. So a leader that starts
 * counts only so many chunks, and retention counts them all now and then. In between, each flush
 * and each removal adjusts the figure. */
static struct error *sum_remote_chunks(struct archive *archive, int64_t most) {
    int64_t totals[2] = {0};
    uint64_t before = archive->journal->bytes;
    TRY(store_each(archive->store, row_read_integers, totals,
                   "SELECT sum(size), count(*) "
                   "FROM (SELECT length(data) AS size FROM chunks LIMIT ?) AS sizes",
                   "i", most));
    archive->journal->bytes += (uint64_t)(totals[0] + totals[1] * CHUNK_OVERHEAD_BYTES) - before;
    return NULL;
}

struct error *archive_measure(struct archive *archive) {
    struct pruned pruned;
    TRY(archive_read_pruned(archive, &pruned));
    archive->journal->tail = pruned.sequence;
    if (store_is_remote(archive->store))
        return archive->journal->identity ? NULL : sum_remote_chunks(archive, FIRST_SUM_CHUNKS);
    int64_t bytes = 0;
    TRY(store_each(archive->store, row_read_integers, &bytes,
                   "SELECT (page_count - freelist_count) * page_size "
                   "FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
                   ""));
    archive->journal->bytes = (uint64_t)bytes;
    return NULL;
}

static uint64_t file_bytes(const struct journal *journal) {
    struct stat file;
    return !journal->remote_id && stat(journal->path, &file) == 0 ? (uint64_t)file.st_size : 0;
}

uint64_t journal_capacity(const struct journal *journal) {
    struct disk disk = journal_disk(journal);
    return file_bytes(journal) + disk.available - MIN(disk.available, disk.reserved);
}

struct pruning {
    const struct retention *retention;
    int64_t now_us; /* by the journal's clock */
    uint64_t journal_bytes;
    uint64_t freed_bytes;
    size_t chunks;
    struct pruned pruned;
};

/* Decides whether pruning takes this chunk. Its age is unknown if its columns are damaged, or if an
 * earlier release stamped it by a wall clock that was ahead. Such a chunk is removed together with
 * the next one that is due. */
static struct error *consider_chunk(const struct store_row *row, void *data) {
    struct pruning *pruning = data;
    const struct retention *retention = pruning->retention;
    int64_t chunk[CHUNK_SIZE + 1];
    row_read_integers(row, chunk);
    if (!chunk[CHUNK_INTACT])
        return NULL;
    bool too_old = chunk[CHUNK_STORED_TIME] < pruning->now_us - retention->longest_us;
    bool too_many = pruning->journal_bytes > retention->max_bytes + pruning->freed_bytes &&
                    (uint64_t)chunk[CHUNK_LAST] <= retention->consumed;
    if (!too_old && !too_many)
        return chunk[CHUNK_STORED_TIME] > pruning->now_us ? NULL : &store_enough;
    struct pruned *pruned = &pruning->pruned;
    pruned->sequence = (uint64_t)chunk[CHUNK_LAST];
    if (chunk[CHUNK_TIME] > pruned->time_us ||
        journal_time_is_wrong(pruned->time_us, chunk[CHUNK_TIME]))
        pruned->time_us = chunk[CHUNK_TIME];
    pruning->freed_bytes += (uint64_t)chunk[CHUNK_SIZE];
    bool has_enough = ++pruning->chunks >= PRUNE_CHUNKS || pruning->freed_bytes >= PRUNE_BYTES;
    return has_enough ? &store_enough : NULL;
}

static struct error *remove_chunks(struct store *store, void *data) {
    const struct pruned *pruned = data;
    if (FAULT(journal_before_prune))
        return error_new(ERROR_UNAVAILABLE, "fault point journal_before_prune");
    TRY(store_run(store, "DELETE FROM chunks WHERE last_sequence <= ?", "i",
                  (int64_t)pruned->sequence));
    return store_run(
        store, "UPDATE pruned SET last_sequence = ?1, last_time = ?2, checksum = checksum(?1, ?2)",
        "ii", (int64_t)pruned->sequence, pruned->time_us);
}

/* Freed pages stay in the file, where the state store cannot use them. So on a disk that is nearly
 * full, a journal that has little left in it is rewritten. */
static struct error *shrink(struct archive *archive) {
    struct disk disk = journal_disk(archive->journal);
    uint64_t bytes = archive->journal->bytes;
    if (disk.available >= disk.reserved || bytes > MIN(disk.available / 2, LARGEST_SHRINK_BYTES) ||
        file_bytes(archive->journal) < 2 * bytes + disk.reserved / 4)
        return NULL;
    return store_script(archive->store,
                        "PRAGMA temp_store = MEMORY; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
}

struct error *archive_prune(struct archive *archive, const struct retention *retention,
                            bool *more) {
    *more = false;
    TRY(archive_measure(archive));
    if (store_is_remote(archive->store) && clock_monotonic_ms() >= archive->next_sum_ms) {
        TRY(sum_remote_chunks(archive, INT64_MAX));
        archive->next_sum_ms = clock_monotonic_ms() + SUM_PERIOD_MS;
    }
    struct pruning pruning = {.retention = retention,
                              .now_us = journal_clock(archive->journal),
                              .journal_bytes = archive->journal->bytes};
    TRY(archive_read_pruned(archive, &pruning.pruned));
    TRY(archive_each_chunk(archive, pruning.pruned.sequence, archive->journal->head, INT64_MAX,
                           consider_chunk, &pruning));
    if (!pruning.chunks)
        return shrink(archive);
    TRY(store_transact(archive->store, remove_chunks, &pruning.pruned));
    uint64_t freed = pruning.freed_bytes + pruning.chunks * CHUNK_OVERHEAD_BYTES;
    uint64_t bytes = archive->journal->bytes;
    archive->journal->bytes -= MIN(freed, bytes);
    *more = pruning.chunks == PRUNE_CHUNKS || pruning.freed_bytes >= PRUNE_BYTES;
    TRY(archive_measure(archive));
    return *more ? NULL : shrink(archive);
}

struct error *archive_find_age(struct archive *archive, uint64_t after, int64_t *age_us) {
    int64_t now_us = journal_clock(archive->journal), stored_us = now_us;
    TRY(store_each(archive->store, row_read_integers, &stored_us,
                   "SELECT stored_time FROM chunks WHERE last_sequence > ? AND last_sequence <= ? "
                   "AND stored_time <= ? AND " CHUNK_IS_INTACT " ORDER BY last_sequence LIMIT 1",
                   "iii", (int64_t)after, (int64_t)archive->journal->head, now_us));
    *age_us = now_us - stored_us;
    return NULL;
}
