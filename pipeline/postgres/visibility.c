#include "pipeline/postgres/visibility.h"

#include <pthread.h>
#include <sys/param.h>

#include "pipeline/postgres/copy.h"
#include "pipeline/postgres/standby.h"
#include "pipeline/source/scan_driver.h"
#include "runtime/base/clock.h"
#include "runtime/base/embedded.h"
#include "runtime/base/fault.h"

#define AWAITS_VISIBILITY "a commit to become visible, as when a synchronous standby is behind"

enum { PAGE_HEADER_BYTES = 24, SEGMENT_HEADER_BYTES = 40 };

/* The fields of PG_OBSERVE after those of PG_WAL_END. */
enum { OBSERVED_FLUSH = 3, OBSERVED_SNAPSHOT };

enum {
    KEPT_COMMITS = 16384,
    /* An xid that seems further ahead of a snapshot than this is an old one that has wrapped. */
    MOST_XIDS_AHEAD = 1 << 20,
    CUTOFF_ATTEMPTS = 30,
    POLL_MS = 2,
    FLUSH_WAIT_MS = 100,
};

struct commit {
    uint32_t xid;
    uint64_t position;
    uint64_t head; /* the journal's, before it had this commit */
};

struct pg_visibility {
    pthread_mutex_t lock;
    struct commit commits[KEPT_COMMITS]; /* the newest, by their numbers modulo the size */
    uint64_t count;
    uint64_t unproved;
    uint64_t proved_sequence;

    /* A commit is "proved" once some session has been seen to see it. When a stream starts or the
     * ring overflows, commits are forgotten without proof, and a new epoch begins. The server is
     * then asked which transactions could be such commits, and the `candidates` keep their xids
     * until none is left. */
    uint64_t epoch;
    enum { FORGOTTEN_UNCHECKED, FORGOTTEN_MAY_BE_INVISIBLE, FORGOTTEN_VISIBLE } forgotten;
    struct buffer candidates;

    /* While no more than this many transactions have ended, every commit is below `seen_below`. */
    uint64_t ended;
    uint64_t seen_below;
    uint64_t requested_flush;
};

/* As pg_current_snapshot gives it. */
struct xid_snapshot {
    uint64_t xmax;
    uint32_t *running;
    size_t count;
};

static int compare_xids(const void *a, const void *b) {
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

/* "xmin:xmax:running,running". The caller frees `running`. */
static struct xid_snapshot snapshot_of(const PGresult *observed) {
    char *at = strchr(pg_text(observed, 0, OBSERVED_SNAPSHOT), ':');
    struct xid_snapshot snapshot = {.xmax = strtoull(at + 1, &at, 10)};
    snapshot.running = memory_alloc((strlen(at) + 1) * sizeof *snapshot.running);
    while (at[0] && at[1])
        snapshot.running[snapshot.count++] = (uint32_t)strtoull(at + 1, &at, 10);
    qsort(snapshot.running, snapshot.count, sizeof *snapshot.running, compare_xids);
    return snapshot;
}

static bool sees(const struct xid_snapshot *snapshot, uint32_t xid) {
    return xid - (uint32_t)snapshot->xmax >= MOST_XIDS_AHEAD &&
           !bsearch(&xid, snapshot->running, snapshot->count, sizeof xid, compare_xids);
}

/* A standby shows a commit before it streams it. Its snapshots do not list what is running. */
static bool is_standby(const PGresult *observed) {
    return !pg_text(observed, 0, OBSERVED_FLUSH);
}

/* At the start of a page, the position is past a header that the stream never reports. */
uint64_t pg_wal_end(const PGresult *result) {
    uint64_t end = pg_lsn(pg_text(result, 0, 0));
    if (end % (uint64_t)pg_integer(result, 0, 2) == SEGMENT_HEADER_BYTES)
        return end - SEGMENT_HEADER_BYTES;
    if (end % (uint64_t)pg_integer(result, 0, 1) == PAGE_HEADER_BYTES)
        return end - PAGE_HEADER_BYTES;
    return end;
}

struct pg_visibility *pg_visibility_create(void) {
    struct pg_visibility *visibility = memory_alloc(sizeof *visibility);
    pthread_mutex_init(&visibility->lock, NULL);
    return visibility;
}

void pg_visibility_destroy(struct pg_visibility *visibility) {
    pthread_mutex_destroy(&visibility->lock);
    buffer_free(&visibility->candidates);
    free(visibility);
}

static struct pg_visibility *lock(const struct pg_source *source) {
    pthread_mutex_lock(&source->visibility->lock);
    return source->visibility;
}

static void unlock(struct pg_visibility *visibility) {
    pthread_mutex_unlock(&visibility->lock);
}

static void forget_before(struct pg_visibility *visibility, uint64_t number) {
    visibility->unproved = number;
    visibility->forgotten = FORGOTTEN_UNCHECKED;
    visibility->epoch++;
}

void pg_visibility_forget(struct pg_source *source) {
    struct pg_visibility *visibility = lock(source);
    forget_before(visibility, visibility->count);
    visibility->ended = visibility->requested_flush = 0;
    unlock(visibility);
}

void pg_visibility_note(struct pg_source *source, uint32_t xid, uint64_t position) {
    struct pg_visibility *visibility = lock(source);
    visibility->commits[visibility->count++ % KEPT_COMMITS] =
        (struct commit){xid, position, source_head(source_of(source->entry))};
    if (visibility->count - visibility->unproved == KEPT_COMMITS)
        forget_before(visibility, visibility->count - KEPT_COMMITS / 2);
    unlock(visibility);
}

/* Every answer lists all the commits that are still invisible, among other transactions. So only
 * the xids that were in every answer so far remain candidates. */
static void narrow_candidates(struct pg_visibility *visibility, const PGresult *answer) {
    struct buffer kept = {0};
    const struct buffer *earlier = &visibility->candidates;
    for (int row = 0; row < PQntuples(answer); row++) {
        uint32_t xid = (uint32_t)pg_integer(answer, row, 0);
        if (visibility->forgotten == FORGOTTEN_UNCHECKED ||
            (earlier->size && memmem(earlier->data, earlier->size, &xid, sizeof xid)))
            buffer_put(&kept, &xid, sizeof xid);
    }
    buffer_free(&visibility->candidates);
    visibility->candidates = kept;
    visibility->forgotten = kept.size ? FORGOTTEN_MAY_BE_INVISIBLE : FORGOTTEN_VISIBLE;
}

/* The head is read first, so that every commit up to it has been noted. */
struct error *pg_probe_begin(struct pg_source *source, struct pg_connection *connection,
                             struct pg_probe *probe) {
    probe->head = source_head(source_of(source->entry));
    struct pg_visibility *visibility = lock(source);
    probe->unproved = visibility->unproved;
    probe->epoch = visibility->epoch;
    bool is_certain = visibility->forgotten == FORGOTTEN_VISIBLE;
    unlock(visibility);
    if (is_certain)
        return NULL;
    PGresult *answer;
    TRY(pg_query(connection, &answer,
                 embedded_find("pipeline/postgres/queries/unacknowledged.sql")->data,
                 PG_PARAMETERS(source->publication)));
    lock(source);
    if (visibility->epoch == probe->epoch && visibility->forgotten != FORGOTTEN_VISIBLE)
        narrow_candidates(visibility, answer);
    is_certain = visibility->epoch == probe->epoch && visibility->forgotten == FORGOTTEN_VISIBLE;
    unlock(visibility);
    PQclear(answer);
    return is_certain ? NULL : scan_busy(AWAITS_VISIBILITY);
}

static bool remembers(const struct pg_visibility *visibility, const struct pg_probe *probe) {
    return visibility->count - probe->unproved <= KEPT_COMMITS;
}

static const struct commit *commit_at(const struct pg_visibility *visibility, uint64_t number) {
    return &visibility->commits[number % KEPT_COMMITS];
}

/* The number of the first commit from `number` on that the snapshot sees, or does not see. */
static uint64_t find_commit(const struct pg_visibility *visibility, uint64_t number,
                            const struct xid_snapshot *snapshot, bool seen) {
    while (number < visibility->count && sees(snapshot, commit_at(visibility, number)->xid) != seen)
        number++;
    return number;
}

struct error *pg_probe_end(struct pg_source *source, const struct pg_probe *probe,
                           const PGresult *observed, uint64_t needed, uint64_t *low) {
    struct xid_snapshot snapshot = snapshot_of(observed);
    struct pg_visibility *visibility = lock(source);
    bool is_known = remembers(visibility, probe);
    if (is_known) {
        uint64_t unseen = is_standby(observed)
                              ? visibility->count
                              : find_commit(visibility, probe->unproved, &snapshot, false);
        *low = probe->head;
        if (unseen < visibility->count)
            *low = MIN(*low, commit_at(visibility, unseen)->head);
        visibility->unproved = MAX(visibility->unproved, unseen);
        visibility->proved_sequence = MAX(visibility->proved_sequence, *low);
    }
    unlock(visibility);
    free(snapshot.running);
    return is_known && *low >= needed ? NULL : scan_busy(AWAITS_VISIBILITY);
}

struct error *pg_prove_visible(struct pg_source *source, struct pg_connection *connection,
                               uint64_t needed) {
    struct pg_visibility *visibility = lock(source);
    bool is_proved = visibility->proved_sequence && visibility->proved_sequence >= needed;
    unlock(visibility);
    if (is_proved)
        return NULL;
    struct pg_probe probe;
    PGresult *observed;
    uint64_t low;
    TRY(pg_probe_begin(source, connection, &probe));
    TRY(pg_query(connection, &observed, PG_OBSERVE, NULL));
    struct error *error = pg_probe_end(source, &probe, observed, needed, &low);
    PQclear(observed);
    return error;
}

/* The end of the WAL would do, but a mere read can prune pages, and that writes WAL which nothing
 * flushes for many seconds. The stream would be slow to reach such a position. So an earlier answer
 * is reused until some transaction has ended. */
uint64_t pg_seen_below(struct pg_source *source, const PGresult *observed) {
    uint64_t position = pg_wal_end(observed);
    if (is_standby(observed))
        return position;
    struct xid_snapshot snapshot = snapshot_of(observed);
    uint64_t ended = snapshot.xmax - snapshot.count;
    free(snapshot.running);
    struct pg_visibility *visibility = lock(source);
    if (ended > visibility->ended) {
        visibility->ended = ended;
        visibility->seen_below = position;
    }
    position = MIN(position, visibility->seen_below);
    unlock(visibility);
    return position;
}

/* Postgres has no function that flushes the WAL, but the WAL writer does so after a transaction
 * that has an xid ends. This runs an empty one. It changes no rows, so `ended` is raised to keep
 * pg_seen_below from counting it. */
struct error *pg_request_flush(struct pg_source *source, struct pg_connection *connection,
                               const PGresult *observed, uint64_t position) {
    if (is_standby(observed) || pg_lsn(pg_text(observed, 0, OBSERVED_FLUSH)) >= position)
        return NULL;
    struct pg_visibility *visibility = lock(source);
    bool is_flush_requested = visibility->requested_flush >= position;
    uint64_t ended = visibility->ended;
    unlock(visibility);
    if (is_flush_requested)
        return NULL;
    char text[POSITION_TEXT_SIZE];
    PGresult *result;
    TRY(pg_query(connection, &result,
                 "SELECT pg_current_xact_id() WHERE pg_current_wal_flush_lsn() < $1",
                 PG_PARAMETERS(lsn_format(text, position).data)));
    lock(source);
    visibility->requested_flush = MAX(visibility->requested_flush, position);
    if (PQntuples(result) && visibility->ended == ended)
        visibility->ended++;
    unlock(visibility);
    PQclear(result);
    return NULL;
}

/* Waits for the stream to reach `position`, for at most `limit_ms`, or without limit for -1. Sets
 * `*came` to whether it did. */
static struct error *await_stream(struct pg_source *source, const struct interrupt *interrupt,
                                  uint64_t position, int limit_ms, bool *came) {
    int64_t deadline = limit_ms < 0 ? INT64_MAX : clock_monotonic_ms() + limit_ms;
    while (!(*came = source_reached(source_of(source->entry)) >= position) &&
           clock_monotonic_ms() < deadline)
        TRY(interrupt_wait(interrupt, -1, 0, POLL_MS, NULL));
    return NULL;
}

/* Sessions may see commits in another order than the WAL has them. A snapshot is of use only if it
 * sees all up to some commit, and none after. */
static bool cuts_cleanly(struct pg_source *source, const struct pg_probe *probe,
                         const PGresult *observed, uint64_t *cutoff) {
    struct xid_snapshot snapshot = snapshot_of(observed);
    struct pg_visibility *visibility = lock(source);
    bool is_clean = remembers(visibility, probe) && visibility->epoch == probe->epoch;
    if (is_clean) {
        uint64_t unseen = find_commit(visibility, probe->unproved, &snapshot, false);
        is_clean = find_commit(visibility, unseen, &snapshot, true) == visibility->count;
        if (unseen < visibility->count)
            *cutoff = MIN(*cutoff, commit_at(visibility, unseen)->position);
    }
    unlock(visibility);
    free(snapshot.running);
    return is_clean;
}

static struct error *judge_snapshot(struct pg_source *source, const struct interrupt *interrupt,
                                    const struct pg_probe *probe, const PGresult *observed,
                                    uint64_t requested_flush, uint64_t *cutoff, bool *is_clean) {
    *cutoff = pg_seen_below(source, observed);
    bool will_come = *cutoff <= MAX(requested_flush, pg_lsn(pg_text(observed, 0, OBSERVED_FLUSH)));
    TRY(await_stream(source, interrupt, *cutoff, will_come ? -1 : FLUSH_WAIT_MS, is_clean));
    *is_clean = *is_clean && cuts_cleanly(source, probe, observed, cutoff);
    return NULL;
}

static struct error *try_snapshot(struct pg_source *source, struct pg_connection *connection,
                                  uint64_t needed, uint64_t *cutoff, bool *is_clean) {
    struct pg_probe probe;
    PGresult *observed;
    uint64_t low;
    TRY(pg_probe_begin(source, connection, &probe));
    TRY(pg_query(connection, &observed, PG_OBSERVE, NULL));
    uint64_t earlier = pg_seen_below(source, observed);
    struct error *error = pg_request_flush(source, connection, observed, earlier);
    PQclear(observed);
    TRY(error);
    TRY(await_stream(source, connection->interrupt, earlier, -1, is_clean));
    TRY(pg_query(connection, &observed,
                 "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;" PG_OBSERVE, NULL));
    error = pg_probe_end(source, &probe, observed, needed, &low);
    if (!error)
        error = judge_snapshot(source, connection->interrupt, &probe, observed, earlier, cutoff,
                               is_clean);
    PQclear(observed);
    return error;
}

/* Ordinary snapshots are tried first. A temporary slot always gives a clean one, but has to wait
 * for every open write transaction, so it is the last resort. */
struct error *pg_begin_at_cutoff(struct pg_source *source, struct pg_connection *connection,
                                 uint64_t needed, uint64_t *cutoff) {
    if (pg_is_standby(connection)) {
        TRY(pg_standby_begin_snapshot(connection, cutoff));
        if (*cutoff)
            return NULL;
    }
    for (int attempt = 0; attempt < CUTOFF_ATTEMPTS && !pg_is_standby(connection); attempt++) {
        bool is_clean;
        TRY(try_snapshot(source, connection, needed, cutoff, &is_clean));
        if (is_clean && !FAULT(postgres_commits_overtake))
            return NULL;
        TRY(pg_query(connection, NULL, "ROLLBACK", NULL));
    }
    struct pg_connection *link;
    TRY(pg_connect(source->config, PG_FOR_REPLICATION, connection->interrupt, &link));
    struct error *error = pg_begin_at_slot(connection, link, cutoff);
    pg_close(link);
    return error;
}
