/* A SQLite source, and what its two methods of capture each implement. Both fill an outbox
 * (outbox.h), which the relay (relay.h) copies to the journal. */
#pragma once

#include "data/sqlite/shared.h"
#include "pipeline/source/driver.h"
#include "pipeline/sqlite/pending.h"

struct catalog;

struct sqlite_source {
    const struct entry *entry;
    const struct method *method;
    struct sqlite_database *database;
    const char *path;    /* NULL for `:memory:` */
    const cJSON *tables; /* NULL for all */
    bool temporary;
    char tag[32]; /* in the names of all that it creates */
    /* A temporary source holds this lease while it runs, and has the number in its tag. That is how
     * a later run tells that the triggers are left over. */
    uint32_t lease;
    int lease_fd;
    struct recorder *recorder;      /* with hook capture */
    struct pending_tables *pending; /* always empty with hook capture */
};

/* As in `struct driver`, but for `check_tables` and `follows`. */
struct method {
    struct error *(*create)(struct sqlite_source *source);
    void (*destroy)(struct sqlite_source *source); /* may be NULL */
    /* Finds the tables that this method would refuse, since it cannot capture them exactly. */
    void (*check_tables)(sqlite3 *handle, struct catalog *catalog, struct check *findings);
    /* Says whether a table's changes are being recorded yet. NULL if they always are. A snapshot
     * leaves out a table that is not followed, because its rows, or a report that they were missed,
     * will come later as events. */
    struct error *(*follows)(const struct sqlite_source *source, sqlite3 *handle, const char *table,
                             bool *followed);
    struct error *(*capture)(struct sqlite_source *source, struct capture *capture);
    struct error *(*reset)(struct sqlite_source *source, const struct interrupt *interrupt);
    struct error *(*drop)(struct sqlite_source *source, const struct interrupt *interrupt);
    struct error *(*now)(struct sqlite_source *source, const struct interrupt *interrupt,
                         uint64_t *cutoff);
};

extern const struct method hook_method;
extern const struct method triggers_method;
extern const struct scan_driver sqlite_scans;

/* A connection of the caller's own to the source's file, which obeys `interrupt`. */
MUST_CHECK struct error *sqlite_source_open(const struct sqlite_source *source, int access,
                                            const struct interrupt *interrupt, sqlite3 **handle);
/* Returns a gap if the file that `handle` has open is no longer at the source's path, and otherwise
 * `outcome`. SQLite itself only says that such a file is read-only. `handle` may be NULL. */
MUST_CHECK struct error *sqlite_source_unless_moved(const struct sqlite_source *source,
                                                    sqlite3 *handle, struct error *outcome);
MUST_CHECK struct error *sqlite_source_snapshot(void *self, struct snapshot *snapshot);
