/* What a source sets up when it first opens its journal, and stores with its first flush: a new
 * epoch (epoch.h), and the journal's clock.
 *
 *   epochs = for each, varint sequence before its first event, varint id */
#include <sys/param.h>

#include "pipeline/event/epoch.h"
#include "pipeline/journal/archive.h"

/* The wall clock may have jumped since the time was stored, and the uptime may be that of another
 * boot. Each is believed only as far as the other agrees, so the journal's clock can lose time, but
 * cannot gain any. */
static struct error *resume_clock(struct archive *archive) {
    int64_t stored[4];
    TRY(archive_read_row(archive, "its clock", stored,
                         "SELECT 1, time, wall, uptime FROM clock "
                         "WHERE checksum = checksum(time, wall, uptime)"));
    int64_t uptime = clock_monotonic_us();
    int64_t passed = MIN(clock_wall_us() - stored[2], uptime - stored[3]);
    archive->journal->clock_offset = stored[1] + MAX(passed, 0) - uptime;
    return NULL;
}

struct error *archive_store_clock(struct archive *archive) {
    return store_run(
        archive->store,
        "UPDATE clock SET time = ?1, wall = ?2, uptime = ?3, checksum = checksum(?1, ?2, ?3)",
        "iii", journal_clock(archive->journal), clock_wall_us(), clock_monotonic_us());
}

struct beginning {
    struct journal *journal;
    const struct journal_state *state;
    bool begun;
};

static void keep_epoch(struct beginning *beginning, uint64_t after, uint64_t id) {
    struct journal *journal = beginning->journal;
    if (after < journal->tail) /* those before this one have expired */
        buffer_clear(&journal->epochs);
    bytes_put_varint(&journal->epochs, after);
    bytes_put_varint(&journal->epochs, id);
    epoch_begin(beginning->state->identity, after, id);
}

static struct error *take_epochs(const struct store_row *row, void *data) {
    struct beginning *beginning = data;
    struct journal *journal = beginning->journal;
    buffer_clear(&journal->epochs);
    uint64_t last = 0;
    for (struct bytes in = bytes_of(row_bytes(row, 0)); bytes_left(&in);) {
        uint64_t after = bytes_varint(&in);
        uint64_t id = bytes_varint(&in);
        if (after < beginning->state->head)
            keep_epoch(beginning, after, last = id);
    }
    keep_epoch(beginning, beginning->state->head, epoch_new_id(last));
    journal->run_is_stored = false;
    beginning->begun = true;
    return NULL;
}

struct error *archive_begin_run(struct archive *archive, const struct journal_state *state) {
    TRY(resume_clock(archive));
    struct beginning beginning = {archive->journal, state, false};
    TRY(store_each(archive->store, take_epochs, &beginning,
                   "SELECT data FROM epochs WHERE checksum = checksum(data)", ""));
    return beginning.begun ? NULL : archive_fails_checks(archive, "its list of epochs");
}

struct error *archive_store_run(struct archive *archive) {
    TRY(archive_store_clock(archive));
    return store_run(archive->store, "UPDATE epochs SET data = ?1, checksum = checksum(?1)", "b",
                     buffer_slice(&archive->journal->epochs));
}
