/* Relates what a session of Postgres sees to what the journal holds. The two differ both ways. A
 * commit reaches the journal once it is flushed, but other sessions see it only after a synchronous
 * standby has answered. An asynchronous commit is seen before it is flushed.
 *
 * Any thread may call these. */
#pragma once

#include "pipeline/postgres/source.h"

/* The end of the WAL that this server has written or replayed, as three fields for pg_wal_end. */
#define PG_WAL_END                                                                                 \
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"                                  \
    " ELSE pg_current_wal_insert_lsn() END, current_setting('wal_block_size'),"                    \
    " pg_size_bytes(current_setting('wal_segment_size'))"

/* What the session sees, as a result for the functions below. */
#define PG_OBSERVE                                                                                 \
    "SELECT " PG_WAL_END                                                                           \
    ", CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() END,"                     \
    " pg_current_snapshot()"

/* Reads the first three fields as a position that the stream will come to. */
uint64_t pg_wal_end(const PGresult *result);

struct pg_visibility *pg_visibility_create(void);
void pg_visibility_destroy(struct pg_visibility *visibility);
/* A stream starts, perhaps from another server. Nothing is known of the commits before it. */
void pg_visibility_forget(struct pg_source *source);
/* The stream is about to give a transaction to the journal. */
void pg_visibility_note(struct pg_source *source, uint32_t xid, uint64_t position);

/* What was known just before PG_OBSERVE was sent. */
struct pg_probe {
    uint64_t head;
    uint64_t unproved; /* the first commit that was not known to be visible */
    uint64_t epoch;
};

/* These two fail with SCAN_BUSY while the journal has a commit up to `needed` that may not be
 * visible. Call the first before PG_OBSERVE is sent, and the second with its result. `*low` is a
 * sequence up to which that session, and any later snapshot, sees every event. */
MUST_CHECK struct error *pg_probe_begin(struct pg_source *source, struct pg_connection *connection,
                                        struct pg_probe *probe);
MUST_CHECK struct error *pg_probe_end(struct pg_source *source, const struct pg_probe *probe,
                                      const PGresult *observed, uint64_t needed, uint64_t *low);
/* The same in one call, which needs no query if that much has been proved before. */
MUST_CHECK struct error *pg_prove_visible(struct pg_source *source,
                                          struct pg_connection *connection, uint64_t needed);

/* A position above every commit that the session saw. */
uint64_t pg_seen_below(struct pg_source *source, const PGresult *observed);
/* Makes the server flush its WAL up to `position` soon, since the stream reads only what is
 * flushed. The connection must have no transaction open. */
MUST_CHECK struct error *pg_request_flush(struct pg_source *source,
                                          struct pg_connection *connection,
                                          const PGresult *observed, uint64_t position);

/* Begins a transaction that sees exactly the commits below `*cutoff`, among them every event up to
 * `needed`. It fails with SCAN_BUSY, or returns with the transaction open. */
MUST_CHECK struct error *pg_begin_at_cutoff(struct pg_source *source,
                                            struct pg_connection *connection, uint64_t needed,
                                            uint64_t *cutoff);
