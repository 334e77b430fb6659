/* The relay copies a source's outbox to its journal, on the capture thread. It reads a batch at a
 * time into memory, so that it never holds a lock on the database while the journal works. */
#pragma once

#include "pipeline/sqlite/replay.h"
#include "pipeline/sqlite/source.h"

/* What the journal's note keeps. */
struct relay_mark {
    /* The last row of a stored transaction, which the outbox must still hold; 0 at first. */
    int64_t seq;
    int64_t time_us;
    /* The schema version that the triggers were last found to fit; 0 with hook capture. */
    int64_t schema_version;
};

struct relay {
    const struct sqlite_source *source;
    struct capture *capture;
    sqlite3 *handle;  /* its own connection; NULL for `:memory:` */
    int64_t position; /* the next row to read; 0 until a new journal has found its start */
    struct relay_mark mark;
    int64_t pruned; /* the outbox has no row below this */
    bool running;
    /* With triggers: how many tables and triggers other sources had in the file at
     * `mark.schema_version`. It is -1 until they have been counted. */
    int64_t other_objects;

    /* Of the last round. */
    size_t transactions;
    bool schema_moved; /* it copied nothing, because the schema is not at `mark.schema_version` */
    int64_t data_version; /* with triggers; it moves with other connections' commits alone */

    int64_t end;
    struct replay replay;
    struct blob_sums sums; /* with triggers */
    struct buffer batch;
};

/* Fails with a gap if the database is not the one that the journal follows. Close it either way. */
MUST_CHECK struct error *relay_open(struct relay *relay, struct sqlite_source *source,
                                    struct capture *capture, int access);
void relay_close(struct relay *relay);

/* Copies all that is committed, and syncs the journal: the rows below `mark.seq` may then be
 * pruned. The first round that gets through makes the source run. */
MUST_CHECK struct error *relay_round(struct relay *relay);
/* If the last round copied several transactions, writers are busy. This then pauses briefly, so
 * that the next round covers more commits with one sync. */
MUST_CHECK struct error *relay_pace(const struct relay *relay);

/* A migration has dropped the outbox, and the open transaction has created it again. This inserts
 * the rows that let the journal continue from it without a gap. */
MUST_CHECK struct error *relay_resume_outbox(const struct relay *relay);

/* Deletes at most `limit` of the rows that the journal has, through a connection that may write. */
MUST_CHECK struct error *relay_prune(struct relay *relay, sqlite3 *handle, int64_t limit);

/* Whether a table has gone from the database and is yet to be dropped from the journal. That needs
 * another round, even if nothing more is written. */
static inline bool relay_awaits_tables(const struct relay *relay) {
    return cJSON_GetArraySize(relay->replay.redefiner.awaited) > 0;
}

static inline int64_t relay_prunable(const struct relay *relay) {
    return relay->mark.seq > relay->pruned ? relay->mark.seq - relay->pruned : 0;
}
