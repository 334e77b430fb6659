/* What the BLOBs of each table add up to, according to the triggers. An incremental write
 * (sqlite3_blob_write) fires no trigger, so it makes a table differ from its sums, and
 * triggers/blobs.h looks for that.
 *
 * Each column has a sum of hashes, one for each BLOB together with its row's primary key. A change
 * subtracts those of its old row and adds those of its new one. So a sum depends neither on the
 * order of rows nor on other columns, and it outlasts VACUUM, renames and DROP COLUMN. It is 0 if
 * the column holds no BLOB. Text counts as a BLOB in a column that is declared as one.
 *
 * The journal's note keeps the sums. They leave out masked columns, and a key cannot be masked. */
#pragma once

#include <openssl/evp.h>

#include "data/value/value.h"
#include "pipeline/journal/writer.h"
#include "runtime/base/map.h"
#include "runtime/json/tree.h"

/* The reason in the OUTBOX_MISSED row of a table that was found to differ from its sums. */
#define BLOB_WAS_WRITTEN "a BLOB was written incrementally, which fires no trigger"

/* A place in the order of rowids. A zeroed one is before every row. */
struct place {
    bool has_rowid;
    int64_t rowid;
};

/* A walk reads a table in the order of its rowids, a range at a time, while the table is written.
 * It keeps what the rows ahead of it should add up to: a change ahead of it moves that amount, and
 * a row that it reads is subtracted. Whatever is left at the end came from no change. A walk that
 * has ended can go on later, to read the rows that were appended since. A zeroed one has not begun.
 */
struct walk {
    uint64_t *ahead; /* for each column; NULL until the walk has begun */
    uint64_t *later; /* the same for the changes since it ended */
    /* The last range, which reflected the outbox's rows below `end`. */
    struct place from, to;
    int64_t end;
    bool is_under_way; /* that range stopped short of the last row */
    bool has_ended;    /* it did not, and the walk is yet to be settled */

    /* These are for its reader. */
    uint64_t epoch;
    int64_t read_us;
};

enum { WALK_WHOLE, WALK_APPENDED, WALK_COUNT };

struct table_sums {
    struct relation *relation;
    bool is_known;    /* otherwise a walk of the whole table has yet to supply the sums */
    uint64_t *sums;   /* for each column */
    bool *is_skipped; /* for each column */
    struct walk walks[WALK_COUNT];

    /* The reader sets these before a walk begins. */
    bool key_is_rowid;
    int64_t schema_version;
};

struct blob_sums {
    struct map tables; /* of struct table_sums, by `table_id` */
    uint64_t revision; /* rises whenever the note would differ */
    /* An object whose members name the tables that cannot be walked until their triggers report
     * rowids, or NULL. Whoever has seen to that deletes it. */
    cJSON *needing_rowids;
    atomic_uint_least64_t *unknown;
    EVP_MD *algorithm;
    EVP_MD_CTX *digest;
};

/* A row as the triggers report it. Its rowid is NULL unless they add that (generate.h). */
struct row_image {
    struct slice values;
    struct value rowid;
};

/* Takes the sums of the journal's tables from the note's `record`, which may lack them or be NULL.
 * `unknown` tells other threads which tables have none yet: see blob_sums_await. */
MUST_CHECK struct error *blob_sums_open(struct blob_sums *sums,
                                        const struct journal_writer *journal, const cJSON *record,
                                        atomic_uint_least64_t *unknown);
/* Adds them to a note's open record. */
void blob_sums_write(const struct blob_sums *sums, struct json_writer *record);
void blob_sums_close(struct blob_sums *sums);

/* These four follow the journal. They do nothing if `sums` is NULL, as it is with the hook. */

/* The table has this definition from here on. `is_empty` says that it has no rows. */
void blob_sums_define(struct blob_sums *sums, struct relation *relation, bool is_empty);
/* The table's rows may have changed unseen. */
void blob_sums_forget(struct blob_sums *sums, const struct relation *relation);
void blob_sums_drop(struct blob_sums *sums, const struct relation *relation);
/* The outbox's row `seq` has added a row to the table (`sign` is 1), or removed one (-1). */
void blob_sums_follow(struct blob_sums *sums, const struct relation *relation, int64_t seq,
                      int sign, const struct row_image *row);

bool table_sums_has_blobs(const struct table_sums *table);
/* Leaves out a column that no incremental write can reach. */
void blob_sums_skip(struct blob_sums *sums, struct table_sums *table, size_t column);

/* Begins a walk before the table's first row, or with `at_end` after its last. */
void walk_begin(struct walk *walk, const struct table_sums *table, bool at_end);
/* The walk has read this row. */
void walk_take(struct blob_sums *sums, const struct table_sums *table, struct walk *walk,
               struct slice values);
/* For a walk that has ended, once the changes below its `end` have been followed: whether the table
 * differs from its sums. */
bool walk_found_difference(const struct walk *walk, const struct table_sums *table);
/* Then makes the sums agree with what that walk read. */
void walk_settle(struct blob_sums *sums, struct table_sums *table, struct walk *walk);
void table_sums_abandon_walks(struct table_sums *table);

/* A write goes unnoticed if it comes after a consumer has read the row and before the table has
 * sums. So scans and snapshots wait for those. This lets them go on with the tables whose sums are
 * known, and is for when the journal has stored the note. */
void blob_sums_release(const struct blob_sums *sums);
/* For any thread: whether a table has to wait. It may say so of a table that need not. */
bool blob_sums_await(const atomic_uint_least64_t *unknown, const char *table);
#define AWAITS_BLOB_SUMS "the first reading of the table's BLOBs"
