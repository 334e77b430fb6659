/* Finds incremental BLOB writes, which fire no trigger, by comparing tables with their sums
 * (sums.h). It runs on the capture thread between rounds, in short reads, and only after the
 * database has changed.
 *
 * Each table that holds BLOBs has two walks. One reads all of it. The other reads only the rows
 * that were appended, so that a BLOB which is inserted as zeros and then filled in is found soon,
 * however large the table is. */
#pragma once

#include "pipeline/sqlite/relay.h"

/* It starts zeroed. */
struct blob_audit {
    int64_t due_ms;  /* when to call blob_audit_step even without a write, or INT64_MAX */
    bool is_awaited; /* a table has no sums yet, so its backfills wait */

    uint64_t idle_revision; /* of the sums, when they last held no table to read */
    uint64_t epoch;         /* rises when the database has changed, which makes every walk due */
    int64_t data_version;
    int64_t first_change_ms, last_change_ms; /* since the epoch rose; 0 if there was none */
    int64_t rested_us;                       /* no read begins before this */
    int64_t paid_us;                         /* nor one that no backfill waits for, before this */

    struct catalog catalog;
    int64_t catalog_version;
};

/* Call it after each round. It reads what is due, and has a table backfilled if it differs. */
MUST_CHECK struct error *blob_audit_step(struct blob_audit *audit, struct relay *relay);
void blob_audit_free(struct blob_audit *audit);
