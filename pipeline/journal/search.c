/* Finds an event by its commit time or its position. The time and position that are stored beside
 * each chunk serve only to skip it, so if they fail their checksum, the chunk is read instead. */
#include <sys/param.h>

#include "pipeline/event/cursor.h"
#include "pipeline/journal/archive.h"

enum rising { RISING_POSITION = CHUNK_POSITION, RISING_TIME = CHUNK_TIME };

/* How far ahead of the host's clock a client's "now" may be. */
enum { NOW_TOLERANCE_US = 1000000 };

struct search {
    enum rising by;
    int64_t least;           /* it finds the first event with at least this value */
    int64_t most;            /* a value above this one is wrong, and says nothing */
    uint64_t rises_after;    /* up to this sequence, the values of chunks may fall */
    uint64_t at;             /* how far it has looked */
    uint64_t after;          /* the last event that is known to lie before the one sought */
    struct transaction next; /* of the event found, without its context */
};

static struct error *pass_chunk(const struct store_row *row, void *data) {
    struct search *search = data;
    if (!row_integer(row, CHUNK_INTACT) || row_integer(row, (int)search->by) >= search->least)
        return &store_enough;
    search->at = search->after = (uint64_t)row_integer(row, CHUNK_LAST);
    return NULL;
}

static struct error *skip_chunks(struct archive *archive, struct search *search) {
    TRY(archive_each_chunk(archive, search->at, search->rises_after, INT64_MAX, pass_chunk,
                           search));
    if (search->at < search->rises_after)
        return NULL;
    for (uint64_t high = archive->journal->head; search->at < high;) {
        uint64_t middle = search->at + (high - search->at) / 2;
        TRY(archive_each_chunk(archive, middle, high, 1, pass_chunk, search));
        if (search->at <= middle)
            high = middle;
    }
    return NULL;
}

static bool find_in_chunk(struct search *search, struct chunk *chunk) {
    struct chunk_cursor cursor;
    for (chunk_cursor_init(&cursor, chunk); chunk_next(&cursor);) {
        const struct transaction *transaction = &cursor.event.transaction;
        int64_t value =
            search->by == RISING_TIME ? transaction->time_us : (int64_t)transaction->position;
        if (cursor.event.sequence <= search->at || value > search->most)
            continue;
        if (value >= search->least) {
            search->next = *transaction;
            return true;
        }
        search->after = cursor.event.sequence;
    }
    search->at = chunk_last_sequence(chunk);
    return false;
}

static struct error *find(struct archive *archive, struct search *search) {
    search->at = search->after;
    search->next = (struct transaction){0};
    for (bool found = false; !found;) {
        TRY(skip_chunks(archive, search));
        if (search->at >= archive->journal->head)
            break;
        struct chunk *chunk;
        TRY(archive_load(archive, search->at, &chunk));
        found = find_in_chunk(search, chunk);
        chunk_release(chunk);
    }
    return NULL;
}

struct error *archive_find_time(struct archive *archive, int64_t time_us, uint64_t *after) {
    int64_t now_us = clock_wall_us();
    if (time_us > now_us + NOW_TOLERANCE_US) {
        char asked[CLOCK_TEXT_SIZE], now[CLOCK_TEXT_SIZE];
        return error_new(ERROR_INVALID, "%s is in the future; the host's time is %s",
                         clock_format(asked, time_us, CLOCK_TRIMMED).data,
                         clock_format(now, now_us, CLOCK_MILLIS).data);
    }
    struct pruned pruned;
    TRY(archive_read_pruned(archive, &pruned));
    bool may_have_expired = pruned.sequence && pruned.time_us >= time_us;
    struct search search = {.by = RISING_TIME,
                            .least = time_us,
                            .most = now_us + CLOCK_SKEW_US,
                            .rises_after = archive->journal->times_rise_after,
                            .after = pruned.sequence};
    if (may_have_expired && pruned.time_us <= search.most)
        return journal_expired(archive->journal);
    TRY(find(archive, &search));
    *after = search.after;
    return may_have_expired && *after == pruned.sequence ? journal_expired(archive->journal) : NULL;
}

struct error *archive_verify(struct archive *archive, const struct transaction *transaction,
                             bool *differs) {
    TRY(archive_connect(archive));
    /* Positions rise only since the last gap, and the gap itself has none. */
    uint64_t start = archive->journal->head >> SEQUENCE_GAP_SHIFT << SEQUENCE_GAP_SHIFT;
    uint64_t tail = archive->journal->tail;
    struct search search = {
        .by = RISING_POSITION, .least = 1, .most = INT64_MAX, .after = MAX(start, tail)};
    TRY(find(archive, &search));
    *differs = false;
    if (!search.next.position || search.next.position > transaction->position)
        return NULL;
    search.least = (int64_t)transaction->position;
    TRY(find(archive, &search));
    *differs = search.next.position != transaction->position ||
               search.next.time_us != transaction->time_us;
    return NULL;
}
