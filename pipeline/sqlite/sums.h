/* What the BLOBs of each table add up to, according to the triggers. An incremental write
 * (sqlite3_blob_write) fires no trigger, so it makes a table differ from its sums, and
 * triggers/blobs.h looks for that. SQLite opens text for such a write too, so here text counts as a
 * BLOB.
 *
 * Each column has a sum of hashes, one for each BLOB together with its row's primary key. A change
 * subtracts those of its old row and adds those of its new one. So a sum depends neither on the
 * order of rows nor on other columns, and it outlasts VACUUM, renames and DROP COLUMN. It is 0 if
 * the column holds no BLOB.
 *
 * The journal keeps a table's sums as its fingerprint. They leave out masked columns, and a key
 * cannot be masked.
 *
 * A table that already has rows gets its first sums from one reading. An incremental write would be
 * lost if it came after a consumer had read the row and before that reading reached it. So scans
 * and snapshots wait for the first sums (pending.h). If the wait is called off, the fingerprint
 * records that, and the table is backfilled once more when it has its sums. */
#pragma once

#include "data/value/value.h"
#include "pipeline/journal/writer.h"
#include "pipeline/sqlite/pending.h"
#include "runtime/base/list.h"

/* The reasons that the audit gives in an OUTBOX_MISSED row. Unlike any other reason, they leave the
 * table's sums valid. */
#define BLOBS_WERE_UNCHECKED "it could be read before it was checked for incremental BLOB writes"
#define BLOB_WAS_WRITTEN "a BLOB or a text was written incrementally, which fires no trigger"

/* The boundary between the rows up to `rowid` and those after it. A zeroed one is before every
 * row. */
struct rowid_bound {
    bool has_rowid;
    int64_t rowid;
};

/* A walk reads a table in rowid order, one range in each transaction, while the application goes on
 * writing. For each column it keeps the sum that the unread rows should have. A change to an unread
 * row adjusts that sum, and each row that is read is subtracted from it. If the result is not zero
 * at the end, a BLOB has changed without firing a trigger.
 *
 * A walk that has ended can go on later, to read the rows that were appended since. A zeroed one
 * has not begun. */
struct walk {
    /* For each column, the expected sum of the unread rows. NULL until the walk has begun. */
    uint64_t *ahead;
    /* The same for changes that were made after the walk ended. They count when it goes on. */
    uint64_t *later;
    /* The last range that was read. Its transaction saw the outbox's rows below `end`. */
    struct rowid_bound from, to;
    int64_t end;
    bool is_under_way; /* that range stopped short of the last row */
    /* That range reached the last row, and walk_settle has not been called yet. */
    bool has_ended;

    /* These are for triggers/blobs.c, which does the reading. */
    uint64_t epoch;         /* the audit's epoch when this pass over the table began */
    int64_t read_us;        /* when it last read, or was last abandoned */
    int64_t schema_version; /* of the database, when the last range was read */
    uint64_t last_row_hash; /* identifies the row at `to` */
};

enum { WALK_WHOLE, WALK_APPENDED, WALK_COUNT };

/* The progress of a table towards its first sums. It is zeroed once readers may rely on them. */
struct first_reading {
    unsigned attempts; /* how often the reading has begun, or has tried to */
    bool is_released;  /* scans and snapshots have been told not to wait for it */
};

struct table_sums {
    struct relation *relation;
    bool is_known;    /* otherwise a walk of the whole table has yet to supply the sums */
    uint64_t *sums;   /* for each column */
    bool *is_skipped; /* for each column */
    struct walk walks[WALK_COUNT];
    struct first_reading first;
    struct list link;  /* in `unstored` */
    bool key_is_rowid; /* the audit sets this before a walk begins */
};

struct blob_sums {
    struct map tables;    /* of struct table_sums, by `table_id` */
    struct list unstored; /* the tables whose fingerprints are out of date */
    /* A table was defined or has lost its sums, so the audit has to plan anew, and clears this. */
    bool needs_audit;
    struct journal_writer *journal;
    struct pending_tables *pending;
    struct buffer fingerprint;
};

/* A row as the triggers report it. Its rowid is NULL unless they add that (triggers/generate.h). */
struct row_image {
    struct slice values;
    struct value rowid;
};

/* Loads the sums of the journal's tables. Unless `are_stored` says that the last capture kept them
 * up to date, all are unknown. From here on, `pending` names the tables whose readers have to
 * wait. */
MUST_CHECK struct error *blob_sums_open(struct blob_sums *sums, struct journal_writer *journal,
                                        bool are_stored, struct pending_tables *pending);
void blob_sums_close(struct blob_sums *sums);

/* These six follow the journal. They do nothing if `sums` is NULL, as it is with the hook. */

/* The table has this definition from here on. `is_empty` says that it has no rows. */
void blob_sums_define(struct blob_sums *sums, struct relation *relation, bool is_empty);
/* The table's rows may have changed unseen, so its sums have to be computed again. */
void blob_sums_forget(struct blob_sums *sums, const struct relation *relation);
void blob_sums_drop(struct blob_sums *sums, const struct relation *relation);
/* The table, which is already defined, has taken the name of another, as it does in a rebuild. */
void blob_sums_replace(struct blob_sums *sums, uint64_t replaced_id,
                       const struct relation *relation);
/* The outbox's row `seq` has added a row to the table (`sign` is 1), or removed one (-1). */
void blob_sums_follow(struct blob_sums *sums, const struct relation *relation, int64_t seq,
                      int sign, const struct row_image *row);
/* Call it just before each commit. The journal may flush at any commit, and the stored sums have to
 * be exactly those at its position. */
void blob_sums_store(struct blob_sums *sums);

bool table_sums_has_blobs(const struct table_sums *table);
/* Whether scans and snapshots have to wait for the table's first sums. */
bool table_sums_is_awaited(const struct table_sums *table);
/* Calls off that wait. */
void blob_sums_release(struct blob_sums *sums, struct table_sums *table);
/* Leaves out a column that no incremental write can reach. */
void blob_sums_skip(struct blob_sums *sums, struct table_sums *table, size_t column);

/* Begins a walk before the table's first row, or with `at_end` after its last. */
void walk_begin(struct walk *walk, const struct table_sums *table, bool at_end);
/* Subtracts a row that the walk has read. */
void walk_take(struct walk *walk, const struct table_sums *table, struct slice values);
/* Why the table needs a backfill, or NULL if it does not. Call it for a walk that has ended, once
 * the changes below its `end` have been followed. */
const char *walk_backfill_reason(const struct walk *walk, const struct table_sums *table);
/* Corrects the table's sums to what the ended walk read, and marks them as known. */
void walk_settle(struct blob_sums *sums, struct table_sums *table, struct walk *walk);
void walk_abandon(struct walk *walk);

/* Updates the set of pending tables. Call it only when the journal has flushed the sums, because a
 * reader that goes ahead relies on what they say after a crash. */
void blob_sums_publish(struct blob_sums *sums);
