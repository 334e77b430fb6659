/* The Postgres driver, kind db.cdc.postgres.
 *
 *   driver.c    the kind, which calls the rest     source.c  what they all share
 *   capture.c   sets an attempt up: slot, publication, history
 *   stream.c    reads the link and acknowledges    windows.c a backlog, in bulk
 *   changes.c   messages into journal events       shapes.c  the tables that they describe
 *   define.c    those as definitions               attnums.c the identities of their columns
 *   watch.c     when to read the catalog           settle.c  what it shows, as events
 *   verdict.c   what became of a table's rows      fingerprint.c  what that is judged against
 *   spool.c     transactions in progress           dial.c    opens the link meanwhile
 *   snapshot.c, scan.c, fetch.c and check.c are the driver's other calls.
 */
#pragma once

#include "data/postgres/connection.h"
#include "pipeline/source/driver.h"

#define PG_OWN_PREFIX "moontail_"
#define PG_TAIL_PREFIX PG_OWN_PREFIX "tail_"

struct pg_source {
    /* These never change. */
    const struct entry *entry;
    const char *id;
    const cJSON *config;
    const cJSON *tables; /* NULL for all */
    const cJSON *mask;
    char *slot;
    char *slot_copy; /* see windows.h */
    char *publication;
    char *own_publication; /* the name that it has if none is given */
    char *database;
    bool owns_publication;
    bool temporary;
    bool failover;

    /* The capture thread's. */
    bool has_published;
    bool needs_text; /* a window has had a type whose binary form cannot be read */
    /* After windows have failed, the source streams until it is past both of these. */
    int64_t no_windows_until_ms;
    uint64_t no_windows_until_position;
    /* The query thread's. */
    struct pg_connection *queries;
    /* For every thread. */
    struct pg_visibility *visibility;
    struct pg_partitions *partitions;
};

/* A short fingerprint. */
uint32_t pg_digest(const char *text);
/* Reads "0/16B3748"; NULL is 0. */
uint64_t pg_lsn(const char *text);
/* In bytes of WAL; 0 if `from` is unknown or not before `to`. */
uint64_t pg_distance(uint64_t from, uint64_t to);
/* Runs the statement, as pg_query does, and frees it. */
MUST_CHECK struct error *pg_run(struct pg_connection *connection, PGresult **result,
                                struct buffer *sql);
/* The query thread's connection, made or remade as needed. */
MUST_CHECK struct error *pg_source_queries(struct pg_source *source,
                                           const struct interrupt *interrupt);

MUST_CHECK struct error *pg_capture(void *self, struct capture *capture);
MUST_CHECK struct error *pg_snapshot(void *self, struct snapshot *snapshot);
MUST_CHECK struct error *pg_fetch(void *self, const struct interrupt *interrupt, uint64_t sequence,
                                  const struct relation *relation, struct slice row,
                                  struct buffer *out);
extern const struct scan_driver pg_scans;
void pg_check(void *self, struct check *check);
