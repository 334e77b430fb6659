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
    int64_t walks_due_ms; /* when the next walk of this epoch may read */
    uint64_t epoch;       /* rises when the database has changed, which makes every walk due */
    int64_t data_version;
    /* The first and last commits that were noticed in this epoch. The first is 0 if there was
     * none. */
    int64_t first_change_ms, last_change_ms;
    /* After each read transaction, no other begins for as long as that one took. In WAL mode there
     * is no pause while a backfill or a snapshot waits. */
    int64_t pause_until_us;
    /* Reads that nobody waits for also wait until this time, which limits their share of the
     * CPU. */
    int64_t throttle_until_us;
    /* How many reads in a row a writer has cut short before their first row. */
    unsigned fruitless_reads;

    struct catalog catalog;
    int64_t catalog_version;
};

/* Call it after each round. It reads what is due, and has a table backfilled if it differs. */
MUST_CHECK struct error *blob_audit_step(struct blob_audit *audit, struct relay *relay);
/* When blob_audit_step has work to do even if nothing is written. That may be far in the future. */
int64_t blob_audit_due_ms(const struct blob_audit *audit);
void blob_audit_free(struct blob_audit *audit);
