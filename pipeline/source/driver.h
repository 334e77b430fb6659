/* What a database engine implements to be a source. A driver only appends to its journal and serves
 * snapshots: it knows nothing of Lua or subscribers. Its code is plain blocking code on the
 * source's threads, and waits only through the interrupt that it is given. */
#pragma once

#include "pipeline/journal/writer.h"
#include "runtime/entry/entry.h"
#include "runtime/loop/interrupt.h"

/* The properties of a source that follow from its engine and settings. */
struct source_traits {
    bool has_lsn;
    bool resumable; /* otherwise its journal starts empty each time */
    bool external_writes;
    bool before_images;
    bool streams_while_running; /* the record's `streaming` is the state, not the setting */
    const char *slot;           /* these three may be NULL; the driver owns them */
    const char *publication;
    const char *database; /* its name, for consumers that report it */
};

/* One attempt at capturing. */
struct capture {
    struct journal_writer *journal;
    const struct interrupt *interrupt;
};

/* These are for the capture thread. */

/* The captured tables as the catalog has them now, as relations that nothing else shares yet; it
 * empties `tables`. Call it before capture_running, and again when they change. It fails if they do
 * not fit the source's `mask`. */
MUST_CHECK struct error *capture_tables(struct capture *capture, struct relations *tables);
/* Checks `tables` against the source's `mask` and marks their masked columns, without reporting
 * them as captured. */
MUST_CHECK struct error *capture_check_mask(struct capture *capture,
                                            const struct relations *tables);
/* For a driver's `check`: makes that check of `mask`, and keeps the tables as source_tables, for
 * the checks of the source's consumers. */
MUST_CHECK struct error *source_check_tables(const struct entry *entry,
                                             const struct relations *tables);
/* Every change committed from now on will reach the journal. */
void capture_running(struct capture *capture);
/* The journal holds every transaction below `position`, though it may not have stored that yet. */
void capture_reached(struct capture *capture, uint64_t position);
/* What the source is waiting for, shown in status; NULL once it no longer waits. */
void capture_waiting(struct capture *capture, const char *reason);
/* How many bytes of log the database holds for the source, and how many are yet to be read. */
void capture_backlog(struct capture *capture, uint64_t held_bytes, uint64_t unread_bytes);
/* Logs something that capture cannot express as events, and keeps it in status. */
void capture_warn(struct capture *capture, const char *format, ...) PRINTF_LIKE(2);
/* What keeps single tables from being captured whole, shown in status until the next call. It takes
 * `problems`, a list of objects with `table` and `problem`. */
void capture_table_problems(struct capture *capture, cJSON *problems);
/* For any thread: why the source leaves out some kind of change, with the fix; NULL if it does not.
 */
void source_report_omission(const struct entry *entry, const char *problem);
/* The error to return when changes are lost. The gap is stored in the journal, and the source stays
 * faulted until `source reset`, which the message goes on to say. */
struct error *capture_gap(const char *format, ...) PRINTF_LIKE(1);

/* One snapshot, on a thread of its own. A driver calls snapshot_begin once, then snapshot_row for
 * each row, table by table. */
struct snapshot;

const struct interrupt *snapshot_interrupt(const struct snapshot *snapshot);
/* Whether the subscriber wants this table. */
bool snapshot_wants(const struct snapshot *snapshot, const struct relation *relation);
/* As capture_waiting. */
void snapshot_waiting(struct snapshot *snapshot, const char *reason);
/* The rows hold exactly the transactions whose position is below `cutoff`. `tables` are the wanted
 * ones, as relations that nothing else shares yet; the caller keeps its references, for
 * snapshot_row. `estimated_rows` is for progress, and 0 if unknown. */
MUST_CHECK struct error *snapshot_begin(struct snapshot *snapshot, uint64_t cutoff,
                                        const struct relations *tables, uint64_t estimated_rows);
/* Masks and copies a row, which is on the heap and must not be read again. It blocks while the
 * subscriber is behind. */
MUST_CHECK struct error *snapshot_row(struct snapshot *snapshot, struct relation *relation,
                                      struct slice row);

/* `self` is what `create` made. The three threads may run at once. */
struct driver {
    const char *engine;

    /* On the loop; no I/O. */
    struct error *(*create)(const struct entry *entry, struct source_traits *traits, void **self);
    void (*destroy)(void *self);
    /* As the `check` of a kind. */
    void (*check)(void *self, struct check *check);

    /* On the capture thread, one at a time. */

    /* Connects and captures until it fails or is interrupted. It is called again after a backoff.
     * When interrupted it flushes and acknowledges what it has, and returns ERROR_CANCELED. */
    struct error *(*capture)(void *self, struct capture *capture);
    /* Forgets the source's position in the database, so that the next capture starts afresh. The
     * journal's position and note are cleared after it. */
    struct error *(*reset)(void *self, const struct interrupt *interrupt);
    /* Removes everything that the source created in the database. */
    struct error *(*drop)(void *self, const struct interrupt *interrupt);
    /* Last of all, when no other call runs, even without a capture: closes connections, and removes
     * what was temporary. */
    void (*close)(void *self);

    /* On the query thread, one at a time. */

    /* Sets `*cutoff` to a position above every transaction committed so far, and not above any that
     * commits later. */
    struct error *(*now)(void *self, const struct interrupt *interrupt, uint64_t *cutoff);
    /* As a kind's `reaches`. */
    bool (*reaches)(const cJSON *config, const struct interrupt *interrupt);
    /* Appends `row` to `out` with its VALUE_UNCHANGED columns read from the table's current row;
     * they stay as they are if that is gone. It first waits for the database to show the event
     * `sequence`, or fails. NULL if the engine always sends whole rows. */
    struct error *(*fetch)(void *self, const struct interrupt *interrupt, uint64_t sequence,
                           const struct relation *relation, struct slice row, struct buffer *out);

    /* On a snapshot's thread. */
    struct error *(*snapshot)(void *self, struct snapshot *snapshot);

    const struct scan_driver *scans; /* see scan_driver.h */
};

/* The functions of every source kind; its `data` is the driver. */
struct error *source_create(struct entry *entry);
void source_start(struct entry *entry);
void source_stop(struct entry *entry);
void source_destroy(struct entry *entry);
void source_status(struct entry *entry, struct json_writer *json);
void source_check(struct entry *entry, struct check *check);
bool source_reaches(const struct kind *kind, const cJSON *config, const struct interrupt *stop);

#define SOURCE_KIND(kind_name, schema_file, driver)                                                \
    {                                                                                              \
        .name = (kind_name), .schema = (schema_file), .tier = TIER_SOURCE, .data = (driver),       \
        .create = source_create, .start = source_start, .stop = source_stop,                       \
        .destroy = source_destroy, .status = source_status, .check = source_check,                 \
        .reaches = source_reaches,                                                                 \
    }
