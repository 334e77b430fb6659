/* `capture: triggers`, as the source's threads see it. Each uses a connection of its own. */
#include <sys/param.h>

#include "pipeline/sqlite/dbfile.h"
#include "pipeline/sqlite/hook/hook.h"
#include "pipeline/sqlite/triggers/blobs.h"
#include "pipeline/sqlite/triggers/follow.h"
#include "pipeline/sqlite/triggers/gate.h"
#include "pipeline/sqlite/triggers/install.h"
#include "pipeline/sqlite/triggers/watch.h"
#include "runtime/base/clock.h"
#include "runtime/base/lease.h"

enum {
    IDLE_MS = 1000,   /* without a write for this long, the application is idle */
    QUIET_GAP_MS = 3, /* and for this long, between two transactions */
    MAX_WAIT_MS = 1000,
    LONGEST_WAIT_MS = 30000,
    AWAITING_MS = 250, /* between looks while something is due that no write will announce */

    PRUNE_MAX_WAIT_MS = 10,
    PRUNE_SLICE_ROWS = 10000,
    /* How many rows are worth pruning while the application is idle, while it is busy, and even if
     * it never leaves a free moment. */
    PRUNE_IDLE_ROWS = 1000,
    PRUNE_BUSY_ROWS = 100000,
    PRUNE_FORCE_ROWS = 2000000,
};

struct watching {
    struct relay relay;
    struct watch watch;
    bool is_wal;
    bool has_started;
    int64_t written_ms; /* when the files were last written */
    struct blob_audit audit;
};

static struct error *prune_slice(sqlite3 *handle, void *relay) {
    return relay_prune(relay, handle, PRUNE_SLICE_ROWS);
}

/* Deletes the outbox rows that the journal has. With a rollback journal, any write of ours can give
 * "database is locked" to a client that has no busy timeout, so it waits until there are enough
 * rows to be worth that risk. */
static struct error *prune(struct watching *watching) {
    struct relay *relay = &watching->relay;
    const struct interrupt *interrupt = relay->capture->interrupt;
    bool is_idle = clock_monotonic_ms() - watching->written_ms >= IDLE_MS;
    int64_t worth = watching->is_wal ? 1 : PRUNE_IDLE_ROWS;
    if (!is_idle && watching->has_started)
        worth = PRUNE_BUSY_ROWS;
    watching->has_started = true;
    while (relay_prunable(relay) >= worth) {
        bool force = (is_idle && watching->is_wal && relay_prunable(relay) >= PRUNE_IDLE_ROWS) ||
                     relay_prunable(relay) >= PRUNE_FORCE_ROWS;
        TRY(gate_write(relay->handle, interrupt, PRUNE_MAX_WAIT_MS, force, prune_slice, relay));
        if (watching->is_wal)
            sqlite3_wal_checkpoint(relay->handle, "main");
        TRY(interrupt_wait(interrupt, -1, 0, QUIET_GAP_MS, NULL));
        int64_t end;
        TRY(outbox_end(relay->handle, relay->source->tag, &end));
        if (end > relay->position && relay_prunable(relay) < PRUNE_FORCE_ROWS / 2)
            return NULL;
    }
    return NULL;
}

/* Shortens a wait, so that it ends when the audit of BLOBs has something to do. */
static int until_audit(const struct watching *watching, int64_t wait_ms) {
    return (int)MAX(0, MIN(wait_ms, blob_audit_due_ms(&watching->audit) - clock_monotonic_ms()));
}

/* In WAL mode a commit becomes visible some time after its last write, and no event announces that.
 * So after each write this wakes at doubling intervals, for the caller to look again. */
static struct error *wait_in_wal(struct watching *watching) {
    const struct interrupt *interrupt = watching->relay.capture->interrupt;
    int64_t wait_ms = clock_monotonic_ms() - watching->written_ms + 1;
    int longest_ms = relay_awaits_tables(&watching->relay) ? AWAITING_MS : LONGEST_WAIT_MS;
    bool written;
    TRY(relay_pace(&watching->relay));
    TRY(watch_wait(&watching->watch, interrupt, until_audit(watching, MIN(wait_ms, longest_ms)),
                   &written));
    if (!written)
        return NULL;
    watching->written_ms = clock_monotonic_ms();
    /* The rest of the transaction is on its way; waking for each page of it would be wasted. */
    return interrupt_wait(interrupt, -1, 0, 1, NULL);
}

static bool has_writer(sqlite3 *handle) {
    sqlite3_file *file = dbfile_of(handle);
    int reserved = false;
    file->pMethods->xCheckReservedLock(file, &reserved);
    return reserved;
}

/* With a rollback journal, a reader can make the application's commit fail. So this returns only
 * after a write or when other work is due, and it first waits a while for a gap between writes.
 * That wait is cut short only for the reads that a backfill is waiting for. */
static struct error *wait_in_rollback(struct watching *watching) {
    const struct interrupt *interrupt = watching->relay.capture->interrupt;
    bool written = false;
    while (!written) {
        TRY(watch_wait(&watching->watch, interrupt, until_audit(watching, IDLE_MS), &written));
        if (!written && (relay_prunable(&watching->relay) >= PRUNE_IDLE_ROWS ||
                         relay_awaits_tables(&watching->relay) || !until_audit(watching, IDLE_MS)))
            return NULL;
    }
    bool is_wanted = pending_tables_is_wanted(watching->relay.source->pending);
    int wait_ms = is_wanted ? until_audit(watching, MAX_WAIT_MS) : MAX_WAIT_MS;
    for (int64_t deadline_ms = clock_monotonic_ms() + wait_ms; written;) {
        watching->written_ms = clock_monotonic_ms();
        if (watching->written_ms > deadline_ms)
            break;
        TRY(interrupt_wait(interrupt, -1, 0, QUIET_GAP_MS, NULL));
        TRY(watch_wait(&watching->watch, interrupt, 0, &written));
        written = written || has_writer(watching->relay.handle);
    }
    return NULL;
}

static struct error *catch_up(struct watching *watching, bool *in_step) {
    struct relay *relay = &watching->relay;
    do {
        if (!*in_step)
            TRY(follow_schema(relay));
        TRY(relay_round(relay));
        *in_step = !relay->schema_moved;
    } while (!*in_step);
    watching->is_wal = dbfile_in_wal(relay->handle);
    TRY(blob_audit_step(&watching->audit, relay));
    return prune(watching);
}

static struct error *drop_tagged(sqlite3 *handle, void *tag) {
    return outbox_drop(handle, tag);
}

static struct error *drop_leftovers(sqlite3 *handle, const struct interrupt *interrupt) {
    cJSON *tags = cJSON_CreateArray();
    struct error *error = survey_tags(handle, TEMPORARY_TAG, tags);
    CONFIG_EACH (tag, tags) {
        uint32_t lease = (uint32_t)strtoul(tag->valuestring + strlen(TEMPORARY_TAG), NULL, 10);
        bool in_use = true;
        if (!error)
            error = lease_is_held(sqlite3_db_filename(handle, "main"), lease, &in_use);
        if (!in_use)
            error = gate_write(handle, interrupt, MAX_WAIT_MS, true, drop_tagged, tag->valuestring);
    }
    cJSON_Delete(tags);
    return error;
}

/* The application may hold its locks for any length of time: that is no fault. */
static struct error *watch_file(struct watching *watching) {
    struct relay *relay = &watching->relay;
    TRY(watch_open(&watching->watch, sqlite3_db_filename(relay->handle, "main")));
    TRY(drop_leftovers(relay->handle, relay->capture->interrupt));
    for (bool in_step = false;;) {
        struct error *error = catch_up(watching, &in_step);
        if (error && !error_has_code(error, "SQLITE_BUSY"))
            return error;
        error_free(error);
        capture_waiting(relay->capture, in_step ? NULL : "the write lock, to replace triggers");
        if (!in_step)
            TRY(interrupt_wait(relay->capture->interrupt, -1, 0, QUIET_GAP_MS, NULL));
        else
            TRY(watching->is_wal ? wait_in_wal(watching) : wait_in_rollback(watching));
    }
}

static struct error *capture(struct sqlite_source *source, struct capture *attempt) {
    struct watching watching = {.written_ms = clock_monotonic_ms()};
    struct error *error = relay_open(&watching.relay, source, attempt, SQLITE_OPEN_READWRITE);
    if (!error)
        error = sqlite_source_unless_moved(source, watching.relay.handle, watch_file(&watching));
    watch_close(&watching.watch);
    blob_audit_free(&watching.audit);
    relay_close(&watching.relay);
    return error;
}

/* DROP TRIGGER does not find a trigger on a table that SQLite could not parse. */
static struct error *drop_unparsed_too(sqlite3 *handle, void *tag) {
    int64_t version;
    TRY(query_run(
        handle,
        "DELETE FROM main.sqlite_schema WHERE type = 'trigger' AND name GLOB 'moontail_%s_*'",
        tag));
    TRY(outbox_drop(handle, tag));
    TRY(query_integer(handle, &version, "PRAGMA main.schema_version"));
    return query_run(handle, "PRAGMA main.schema_version = %lld", (long long)version + 1);
}

/* This is also the reset: the next capture installs everything anew. The application's schema may
 * be too new for sqlite_open. Under writable_schema, SQLite passes over what it cannot parse. */
static struct error *drop(struct sqlite_source *source, const struct interrupt *interrupt) {
    sqlite3 *handle;
    int result = sqlite3_open_v2(source->path, &handle, SQLITE_OPEN_READWRITE, NULL);
    struct error *error = error_wrap(sqlite_check(handle, result), "cannot open %s", source->path);
    sqlite_set_interrupt(handle, interrupt);
    if (!error)
        error = sqlite_exec(handle, "PRAGMA writable_schema = ON");
    if (!error)
        error = gate_write(handle, interrupt, MAX_WAIT_MS, true, drop_unparsed_too, source->tag);
    sqlite3_close_v2(handle);
    return error;
}

static struct error *now(struct sqlite_source *source, const struct interrupt *interrupt,
                         uint64_t *cutoff) {
    sqlite3 *handle;
    int64_t end = 0;
    TRY(sqlite_source_open(source, SQLITE_OPEN_READONLY, interrupt, &handle));
    struct error *error = outbox_end(handle, source->tag, &end);
    if (!error)
        error = dbfile_sync(handle);
    sqlite3_close_v2(handle);
    *cutoff = end;
    return error;
}

static struct error *follows(const struct sqlite_source *source, sqlite3 *handle, const char *table,
                             bool *followed) {
    return query_exists(handle, followed,
                        "SELECT 1 FROM main.sqlite_schema WHERE tbl_name = %Q COLLATE NOCASE"
                        "  AND type = 'trigger' AND name GLOB 'moontail_%s_*' LIMIT 1",
                        table, source->tag);
}

/* If a reload has switched the source from the hook to triggers, its recorder is still running and
 * must stop. */
static struct error *create(struct sqlite_source *source) {
    hook_forget(source->database, source->tag);
    return NULL;
}

const struct method triggers_method = {
    .create = create,
    .check_tables = survey_check,
    .follows = follows,
    .capture = capture,
    .reset = drop,
    .drop = drop,
    .now = now,
};
