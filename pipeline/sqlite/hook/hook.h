/* The hook on a database's shared connection, which feeds the recorder of each source on it.
 *
 * The pre-update hook gives the rows, but no hook says that a statement or a savepoint was undone.
 * So a transaction's first change also inserts into a virtual table (transaction.c), which joins
 * that table to the transaction: SQLite then tells it of each savepoint, rollback and commit. A
 * transaction whose changes could not be recorded is not allowed to commit. */
#pragma once

#include "data/sqlite/shared.h"
#include "pipeline/sqlite/hook/counters.h"
#include "pipeline/sqlite/hook/recorder.h"

struct hook {
    struct sqlite_observer observer;
    _Atomic(struct recorder *) recorders; /* the loop adds to the front; none is ever removed */

    /* The rest is for the thread that holds the connection. */
    sqlite3 *handle; /* NULL until it is attached */
    sqlite3_stmt *join;
    sqlite3_stmt *schema_version;
    struct counters counters;
    unsigned file_version; /* when the statement began, or when it committed through the hook */

    /* The open transaction. */
    bool joined;
    bool schema_checked;
    struct buffer context;
    bool has_context;
    struct error *failure;
    bool failure_is_unreported;
};

#define EACH_RECORDING(recorder, hook)                                                             \
    for (struct recorder * (recorder) = (hook)->recorders; (recorder);                             \
         (recorder) = (recorder)->next)                                                            \
        if ((recorder)->insert)

/* On the loop. */

/* Starts to record writes for the source with this tag, from the next transaction on. */
MUST_CHECK struct error *hook_acquire(struct sqlite_database *database, const char *tag,
                                      const cJSON *config, struct recorder **recorder);
/* The source is done with its recorder. Recording goes on for a while, since a reload may be about
 * to replace the source. */
void hook_release(struct recorder *recorder);
/* Stops the recording for this tag at once, if there is any. */
void hook_forget(struct sqlite_database *database, const char *tag);

/* For the thread that holds the connection. */

struct hook *hook_of(struct sqlite_database *database);
/* Outside a transaction: starts and stops recorders as their sources ask. */
MUST_CHECK struct error *hook_update(struct hook *hook, sqlite3 *handle);
/* Reads the catalogs again if the schema has changed. */
MUST_CHECK struct error *hook_refresh(struct hook *hook);
/* Records changed catalogs: in the open transaction, or else in one of their own. */
MUST_CHECK struct error *hook_record_catalogs(struct hook *hook);
/* Takes `error`, and keeps the transaction from committing. Returns a SQLite result for it. */
int hook_fail(struct hook *hook, struct error *error);
/* Call it last, once a transaction has ended, to clear its state. Returns the reason why it could
 * not be captured, if there is one, or else `error`. */
MUST_CHECK struct error *hook_end_turn(struct hook *hook, struct error *error);
/* A number that moves whenever the file changes. It takes no lock. */
unsigned hook_file_version(const struct hook *hook);

/* The virtual table. Its client data is the hook. */
extern const sqlite3_module hook_transaction_module;
