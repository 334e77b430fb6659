/* `capture: hook`, as the source's threads see it. The relay reads through a connection of its own;
 * all that writes takes a turn on the shared one, so that no script ever finds the file locked. */
#include "pipeline/sqlite/hook/hook.h"
#include "pipeline/sqlite/hook/images.h"
#include "pipeline/sqlite/relay.h"
#include "runtime/base/clock.h"
#include "runtime/entry/check.h"

enum { TIDY_MS = 1000, TURN_WAIT_MS = 50, COMMAND_WAIT_MS = 20000 };

typedef struct error *turn_fn(const struct sqlite_source *source, sqlite3 *handle, void *data);

static struct error *take_turn(const struct sqlite_source *source,
                               const struct interrupt *interrupt, int timeout_ms, turn_fn *work,
                               void *data) {
    sqlite3 *handle;
    TRY(sqlite_database_borrow(source->database, interrupt, timeout_ms, &handle));
    struct hook *hook = hook_of(source->database);
    struct error *error = hook_update(hook, handle);
    if (!error) {
        struct counts before = counters_pause(&hook->counters, handle);
        error = work(source, handle, data);
        counters_resume(&hook->counters, handle, before);
    }
    error = sqlite_source_unless_moved(source, handle, hook_end_turn(hook, error));
    sqlite_database_return(source->database);
    return error;
}

/* A new journal can only start at a catalog, so this has one written each time that capture
 * starts. */
static struct error *begin_recording(const struct sqlite_source *source, sqlite3 *handle,
                                     void *data) {
    (void)data;
    struct hook *hook = hook_of(source->database);
    struct recorder *recorder = source->recorder;
    recorder->until_ms = INT64_MAX;
    TRY(hook_update(hook, handle));
    TRY(outbox_create(handle, source->tag, 1));
    TRY(hook_refresh(hook));
    for (size_t i = 0; i < recorder->catalog.count; i++)
        TRY(images_admit(handle, recorder->catalog.tables[i]));
    recorder->catalog_is_recorded = false;
    return hook_record_catalogs(hook);
}

/* The periodic work of hook capture. The stamp is saved before the check for other writers. In the
 * opposite order, the stamp would cover a write that came between the two, which would be missed if
 * the host crashed before the next check. */
static struct error *maintain(const struct sqlite_source *source, sqlite3 *handle, void *data) {
    struct relay *relay = data;
    bool found;
    recorder_stamp_if_idle(source->recorder, handle, relay->capture->interrupt);
    TRY(recorder_find_other_writer(source->recorder, handle, &found));
    if (found) {
        capture_warn(relay->capture,
                     "another connection wrote to %s, and its changes went unseen, so every table "
                     "is backfilled; set `capture: triggers` to capture them",
                     source->path);
        TRY(hook_record_catalogs(hook_of(source->database)));
    }
    return relay_prunable(relay) ? relay_prune(relay, handle, INT64_MAX) : NULL;
}

/* A script may hold its transaction open until it receives an earlier change, so the relay goes on
 * while it waits for its turn. */
static struct error *maintain_when_due(struct relay *relay, int64_t *due_ms) {
    if (clock_monotonic_ms() < *due_ms)
        return NULL;
    struct error *error =
        take_turn(relay->source, relay->capture->interrupt, TURN_WAIT_MS, maintain, relay);
    if (error && error->kind != ERROR_TIMEOUT && !error_has_code(error, "SQLITE_BUSY"))
        return error;
    if (!error)
        *due_ms = clock_monotonic_ms() + TIDY_MS;
    error_free(error);
    return NULL;
}

static struct error *follow(struct relay *relay) {
    struct interrupt *committed = &relay->source->recorder->committed;
    int64_t due_ms = 0;
    relay->mark.schema_version = 0;
    for (;;) {
        interrupt_clear(committed);
        TRY(relay_round(relay));
        relay->source->recorder->stored = relay->mark.seq;
        TRY(maintain_when_due(relay, &due_ms));
        TRY(relay_pace(relay));
        int64_t wait_ms = due_ms - clock_monotonic_ms();
        if (relay->position >= relay->source->recorder->end)
            TRY(interrupt_wait(relay->capture->interrupt, committed->fd, POLLIN,
                               wait_ms > 0 ? (int)wait_ms : 0, NULL));
    }
}

static struct error *capture(struct sqlite_source *source, struct capture *attempt) {
    capture_waiting(attempt, "a script's open transaction");
    TRY(take_turn(source, attempt->interrupt, -1, begin_recording, NULL));
    capture_waiting(attempt, NULL);
    struct relay relay;
    struct error *error = relay_open(&relay, source, attempt, SQLITE_OPEN_READONLY);
    if (!error)
        error = follow(&relay);
    source->recorder->stored = 0;
    relay_close(&relay);
    return error;
}

static struct error *empty_outbox(const struct sqlite_source *source, sqlite3 *handle, void *data) {
    (void)data;
    recorder_stop(source->recorder);
    TRY(outbox_drop(handle, source->tag));
    return hook_update(hook_of(source->database), handle);
}

static struct error *reset(struct sqlite_source *source, const struct interrupt *interrupt) {
    return take_turn(source, interrupt, COMMAND_WAIT_MS, empty_outbox, NULL);
}

/* The shared connection cannot open a file whose schema is too new for this SQLite. The triggers
 * method's drop can, so this falls back on that. */
static struct error *drop(struct sqlite_source *source, const struct interrupt *interrupt) {
    source->recorder->until_ms = 0;
    struct error *error = reset(source, interrupt);
    if (!error || error->kind != ERROR_UNAVAILABLE || !source->path || source->recorder->end)
        return error;
    error_free(error);
    return triggers_method.drop(source, interrupt);
}

static struct error *now(struct sqlite_source *source, const struct interrupt *interrupt,
                         uint64_t *cutoff) {
    (void)interrupt;
    *cutoff = source->recorder->end;
    return NULL;
}

static struct error *create(struct sqlite_source *source) {
    return hook_acquire(source->database, source->tag, source->entry->config, &source->recorder);
}

static void destroy(struct sqlite_source *source) {
    hook_release(source->recorder);
}

static void check_tables(sqlite3 *handle, struct catalog *catalog, struct check *findings) {
    for (size_t i = 0; i < catalog->count; i++)
        check_problem(findings, images_admit(handle, catalog->tables[i]));
}

const struct method hook_method = {
    .create = create,
    .destroy = destroy,
    .check_tables = check_tables,
    .capture = capture,
    .reset = reset,
    .drop = drop,
    .now = now,
};
