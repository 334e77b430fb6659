/* A recorder collects one source's changes during a transaction, and writes them to its outbox as
 * the transaction commits. It belongs to the database, not to the source, so it goes on recording
 * while the source is faulted or being replaced. Its functions are for the thread that holds the
 * connection. */
#pragma once

#include "pipeline/sqlite/hook/tally.h"
#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/spool.h"

/* How the present schema differs from the last catalog that the recorder wrote. That decides
 * whether the next catalog can trace each table to its former self. */
enum tracing {
    TRACING_LOST, /* it may differ in any way, so the next catalog's tables go by their names */
    TRACING_UNCHANGED,
    TRACING_ONE_STEP, /* it differs by one of our statements */
    TRACING_UNDONE,   /* that catalog was rolled back, and the schema is that of the one before */
};

/* What the connection has done to the file since the last recorder_stamp_if_idle. */
enum activity { ACTIVITY_WRITTEN, ACTIVITY_IDLE, ACTIVITY_STAMPED };

struct recorder {
    struct recorder *next;
    char *tag;
    unsigned sources; /* how many use it; for the loop */

    /* For any thread. */
    _Atomic(cJSON *) next_config; /* a copy of a new source's settings, for the recorder to take */
    _Atomic int64_t until_ms;     /* when it stops; 0 if it is not wanted */
    _Atomic bool was_forgotten;   /* hook_forget was called, and it has yet to stop */
    _Atomic int64_t end;          /* of the outbox, after the last commit */
    _Atomic int64_t stored;       /* the journal has the rows below this; 0 while no relay runs */
    struct interrupt committed;   /* raised at each commit */

    cJSON *config;
    sqlite3_stmt *insert; /* NULL unless it records */
    int64_t data_version; /* as last seen, or 0: it moves when another connection commits */
    /* The database's path, if it was closed with every write accounted for and is to get a
     * stamp. */
    char *stamped_path;
    enum activity activity;
    struct tally tally;
    struct catalog catalog;
    int64_t schema_version;       /* of the catalog; -1 to read it again */
    bool catalog_is_recorded;     /* whether the outbox or the log has the catalog */
    struct relations last_tables; /* of the last catalog there */
    enum tracing tracing;
    bool has_stored_catalog; /* one has been committed since it started */

    /* The open transaction. */
    struct spool log;
    uint64_t *marks; /* the size of the log at each savepoint */
    int mark_count;
    /* Where the last catalog in the log ends, or 0 if the log has none. */
    uint64_t catalog_end;
    bool opens_with_catalog;
    struct table *table; /* the one that the log named last */
    bool has_context;
    enum outbox_kind unread_kind; /* the change of `table` whose new row is yet to be read, or 0 */
    uint64_t delete_at; /* where the statement's last change starts, if that is a delete; else 0 */
    int64_t deleted_rowid;
    /* The first row that this transaction has written to the outbox, or 0. */
    int64_t first_row;
    int64_t last_row;
    struct buffer row;
    struct buffer piece;
};

/* What the pre-update hook is told. */
struct row_change {
    int op;
    int64_t old_rowid;
    int64_t new_rowid;
    struct slice context;
};

/* Outside a transaction: creates the outbox if it is missing, and starts to record. */
MUST_CHECK struct error *recorder_start(struct recorder *recorder, sqlite3 *handle);
/* Harmless when it is stopped. */
void recorder_stop(struct recorder *recorder);

/* Stops the recorder because the connection is about to close. recorder_free then leaves a stamp
 * (stamp.h). */
void recorder_detach(struct recorder *recorder, sqlite3 *handle);

/* Outside a transaction: leaves a stamp if the connection has not written since the last call. */
void recorder_stamp_if_idle(struct recorder *recorder, sqlite3 *handle,
                            const struct interrupt *interrupt);
/* Removes the stamp. Call it before the connection changes the file. */
void recorder_unstamp(struct recorder *recorder);

/* Says in the outbox, outside a transaction, that tables may have changed unseen. */
MUST_CHECK struct error *recorder_put_missed(struct recorder *recorder, sqlite3 *handle,
                                             const char *reason);

/* If another connection has written since the last call, this notes in the outbox that tables may
 * have changed unseen, and sets `*found`. */
MUST_CHECK struct error *recorder_find_other_writer(struct recorder *recorder, sqlite3 *handle,
                                                    bool *found);

/* Reads the catalog again, unless it is that of `schema_version`. */
MUST_CHECK struct error *recorder_refresh(struct recorder *recorder, sqlite3 *handle,
                                          int64_t schema_version);
/* Completes the log: adds the row that was left to read, and the catalog if it has changed. */
MUST_CHECK struct error *recorder_settle(struct recorder *recorder);
MUST_CHECK struct error *recorder_add(struct recorder *recorder, sqlite3 *handle,
                                      struct table *table, const struct row_change *change);

/* Takes back a delete that a failed statement reported but did not make. */
MUST_CHECK struct error *recorder_end_statement(struct recorder *recorder, sqlite3 *handle,
                                                bool failed);

void recorder_savepoint(struct recorder *recorder, int level);
void recorder_rollback_to(struct recorder *recorder, int level);
/* Writes the log to the outbox. Call it just before the commit, and again if the commit is
 * retried. */
MUST_CHECK struct error *recorder_write(struct recorder *recorder, sqlite3 *handle);
void recorder_commit(struct recorder *recorder);
void recorder_rollback(struct recorder *recorder);

void recorder_free(struct recorder *recorder);
