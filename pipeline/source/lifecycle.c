/* Starts and stops a source as an entry. It creates the source's parts, relays the capture thread's
 * reports to them, and decides what to do when a capture ends. */
#include "pipeline/source/capture.h"
#include "pipeline/source/operation.h"
#include "pipeline/source/private.h"
#include "pipeline/source/reader.h"
#include "pipeline/source/retention.h"
#include "pipeline/source/scan_file.h"
#include "pipeline/source/scan_pool.h"
#include "runtime/entry/host.h"
#include "runtime/log/log.h"
#include "runtime/store/postgres.h"

static void on_report(struct post *post) {
    struct source *source = CONTAINER_OF(post, struct source, report.changed);
    struct report *report = &source->report;
    pthread_mutex_lock(&report->lock);
    bool opened = report->open && !source->open;
    bool running = report->running;
    if (report->has_tables) {
        relations_free(&source->tables);
        source->tables = report->tables;
        report->tables = (struct relations){0};
    }
    report->has_tables = report->running = false;
    pthread_mutex_unlock(&report->lock);

    if (opened) {
        source->open = true;
        source->origin.journal = source->journal.identity;
        source->pruner = source->stopping ? NULL : pruner_create(source);
    }
    if (running && !source->stopping && source->entry->state != ENTRY_RUNNING) {
        entry_running(source->entry);
        operation_settle(source, NULL);
    }
}

static bool needs_operator(const struct error *error) {
    return error_has_code(error, "GAP") || error_has_code(error, "MASK_CHANGED") ||
           error_has_code(error, "DAMAGED") || error_has_code(error, "UNKNOWN_MIGRATION");
}

static void on_attempt_ended(struct source_job *job, struct error *error) {
    struct source *source = job->source;
    source->capturing = false;
    if (source->halt) {
        error_free(error);
        error = source->halt;
        source->halt = NULL;
        interrupt_clear(&source->capture_interrupt);
    }
    if (!error)
        error = error_new(ERROR_INTERNAL, "capture ended");
    if (source->stopping || operation_awaits_capture(source->operation)) {
        if (error->kind != ERROR_CANCELED)
            log_warn(source->entry->id, "%s", error->message);
        error_free(error);
        operation_proceed(source);
        return;
    }
    operation_settle(source, error);
    if (needs_operator(error))
        entry_halted(source->entry, error);
    else
        entry_failed(source->entry, error);
}

static void on_growth(struct post *post) {
    struct source *source = CONTAINER_OF(post, struct source, grew);
    readers_wake(source);
    scans_notice_growth(source);
    pruner_notice_growth(source->pruner);
}

static struct error *create_parts(struct source *source) {
    TRY(interrupt_init(&source->capture_interrupt));
    TRY(interrupt_init(&source->query_interrupt));
    TRY(scans_create(source));
    return source->driver->create(source->entry, &source->traits, &source->self);
}

struct error *source_create(struct entry *entry) {
    struct source *source = memory_alloc(sizeof *source);
    source->entry = entry;
    source->driver = entry->kind->data;
    source->query_interrupt.fd = -1;
    struct error *error = create_parts(source);
    if (error) {
        interrupt_free(&source->capture_interrupt);
        interrupt_free(&source->query_interrupt);
        scans_destroy(source);
        free(source);
        return error;
    }
    source->origin = (struct origin){entry->id, entry->generation, 0, source->traits.has_lsn};
    source->admission.limits = config_get(entry->config, "subscriptions");
    source->grew.run = on_growth;
    journal_init(&source->journal,
                 text_format("%s/journals/%s.%s", host_state_dir(), entry->id,
                             source->traits.resumable ? "db" : "temporary"),
                 &source->grew);
    source->journal.remote_id = remote_get() && source->traits.resumable ? entry->id : NULL;
    source->archive.journal = &source->journal;
    source->capture_worker = worker_create("capture");
    source->disk_worker = worker_create("journal");
    source->query_worker = worker_create("query");
    capture_init(source, on_report, on_attempt_ended);
    entry->instance = source;
    return NULL;
}

void source_start(struct entry *entry) {
    struct source *source = entry->instance;
    scans_start(source, scan_file_sweep);
    if (!source->operation || operation_awaits_start(source->operation))
        capture_start(source);
}

void source_stop(struct entry *entry) {
    struct source *source = entry->instance;
    source_hold(source);
    source->stopping = true;
    interrupt_raise(&source->capture_interrupt);
    interrupt_raise(&source->query_interrupt);
    pruner_destroy(source->pruner);
    source->pruner = NULL;
    scans_stop(source);
    readers_detach(source);
    source_release(source);
}

void source_destroy(struct entry *entry) {
    struct source *source = entry->instance;
    worker_destroy(source->capture_worker);
    worker_destroy(source->disk_worker);
    worker_destroy(source->query_worker);
    scans_destroy(source);
    source->driver->destroy(source->self);
    capture_free(source);
    loop_unpost(&source->grew);
    journal_free(&source->journal);
    relations_free(&source->tables);
    interrupt_free(&source->capture_interrupt);
    interrupt_free(&source->query_interrupt);
    free(source);
}

void source_check(struct entry *entry, struct check *check) {
    struct source *source = entry->instance;
    source->driver->check(source->self, check);
}

bool source_reaches(const struct kind *kind, const cJSON *config, const struct interrupt *stop) {
    const struct driver *driver = kind->data;
    return driver->reaches(config, stop);
}
