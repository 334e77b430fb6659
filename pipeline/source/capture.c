#include "pipeline/source/capture.h"

#include <libgen.h>
#include <strings.h>

#include "pipeline/event/mask.h"
#include "pipeline/source/private.h"
#include "pipeline/source/source.h"
#include "runtime/base/file.h"
#include "runtime/log/log.h"

static struct source *source_of_capture(struct capture *capture) {
    return CONTAINER_OF(capture, struct source, capture);
}

static struct report *begin_report(struct source *source) {
    pthread_mutex_lock(&source->report.lock);
    return &source->report;
}

static void send_report(struct report *report) {
    pthread_mutex_unlock(&report->lock);
    loop_post(&report->changed);
}

static void report_tables(struct source *source, const struct relations *tables) {
    struct report *report = begin_report(source);
    relations_free(&report->tables);
    relations_add_all(&report->tables, tables);
    report->has_tables = report->open = true;
    send_report(report);
}

static bool is_listed(const cJSON *names, const char *name) {
    CONFIG_EACH (listed, names)
        if (strcasecmp(listed->valuestring, name) == 0)
            return true;
    return false;
}

static struct error *mask_tables(const struct entry *entry, const struct relations *tables) {
    const cJSON *mask = config_get(entry->config, "mask");
    for (size_t i = 0; i < tables->count; i++)
        TRY(mask_mark(mask, tables->items[i]));
    /* If a table's name is misspelt in `mask`, its values would be stored unmasked, so that is an
     * error. A name that `tables` lists too is allowed, since that table may not have been created
     * yet. */
    CONFIG_EACH (masked, mask) {
        bool found = is_listed(config_get(entry->config, "tables"), masked->string);
        for (size_t i = 0; i < tables->count && !found; i++)
            found = relation_matches(tables->items[i], masked->string);
        if (!found)
            return error_new(ERROR_INVALID,
                             "mask names the table %s, which is not captured; correct the mask",
                             masked->string);
    }
    return NULL;
}

struct error *source_check_tables(const struct entry *entry, const struct relations *tables) {
    TRY(mask_tables(entry, tables));
    relations_add_all(&source_of(entry)->tables, tables);
    return NULL;
}

struct error *capture_check_mask(struct capture *capture, const struct relations *tables) {
    return mask_tables(source_of_capture(capture)->entry, tables);
}

struct error *capture_tables(struct capture *capture, struct relations *tables) {
    struct source *source = source_of_capture(capture);
    struct error *error = NULL;
    for (size_t i = 0; i < tables->count && !error; i++)
        error = journal_guard_mask(capture->journal, tables->items[i]);
    if (!error)
        error = mask_tables(source->entry, tables);
    if (!error)
        report_tables(source, tables);
    relations_free(tables);
    return error;
}

void capture_running(struct capture *capture) {
    struct report *report = begin_report(source_of_capture(capture));
    report->running = true;
    send_report(report);
}

void capture_reached(struct capture *capture, uint64_t position) {
    struct source *source = source_of_capture(capture);
    if (atomic_exchange(&source->reached, position) != position && source->has_scans)
        loop_post(&source->grew);
}

void capture_waiting(struct capture *capture, const char *reason) {
    struct report *report = begin_report(source_of_capture(capture));
    free(report->waiting);
    report->waiting = text_copy(reason);
    pthread_mutex_unlock(&report->lock);
}

void capture_backlog(struct capture *capture, uint64_t held_bytes, uint64_t unread_bytes) {
    struct report *report = begin_report(source_of_capture(capture));
    report->held_bytes = held_bytes;
    report->unread_bytes = unread_bytes;
    pthread_mutex_unlock(&report->lock);
}

void capture_table_problems(struct capture *capture, cJSON *problems) {
    struct report *report = begin_report(source_of_capture(capture));
    cJSON_Delete(report->table_problems);
    report->table_problems = problems;
    pthread_mutex_unlock(&report->lock);
}

void source_report_omission(const struct entry *entry, const char *problem) {
    struct report *report = begin_report(source_of(entry));
    free(report->omission);
    report->omission = text_copy(problem);
    pthread_mutex_unlock(&report->lock);
}

struct error *source_check_complete(struct source *source) {
    struct report *report = begin_report(source);
    struct error *error =
        report->omission
            ? error_new(ERROR_INVALID, "a copy of the rows would be wrong: %s", report->omission)
            : NULL;
    pthread_mutex_unlock(&report->lock);
    return error_with_code(error, "INCOMPLETE_SOURCE");
}

void capture_warn(struct capture *capture, const char *format, ...) {
    struct source *source = source_of_capture(capture);
    va_list arguments;
    va_start(arguments, format);
    char *warning = text_vformat(format, arguments);
    va_end(arguments);
    log_warn(source->entry->id, "%s", warning);

    struct report *report = begin_report(source);
    size_t replaced = 0;
    while (replaced < KEPT_WARNINGS - 1 && report->warnings[replaced] &&
           strcmp(report->warnings[replaced], warning) != 0)
        replaced++;
    free(report->warnings[replaced]);
    memmove(report->warnings + 1, report->warnings, replaced * sizeof(char *));
    report->warnings[0] = warning;
    pthread_mutex_unlock(&report->lock);
}

struct error *capture_gap(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *reason = text_vformat(format, arguments);
    va_end(arguments);
    struct error *error = error_with_code(error_new(ERROR_CONFLICT, "%s", reason), "GAP");
    free(reason);
    return error;
}

static struct error *stored_gap(const struct source *source) {
    return capture_gap("there is a gap, and changes may be missing: %s; run `moontail source reset "
                       "%s` to capture again, then give each subscription a snapshot",
                       source->writer.state.gap, source->entry->id);
}

static struct error *make_folder_for(const char *path) {
    char *copy = text_copy(path);
    struct error *error = file_make_folders(dirname(copy), 0700);
    free(copy);
    return error;
}

struct error *capture_rewind(struct source *source) {
    if (source->report.open)
        return journal_rewind(&source->writer);
    TRY(make_folder_for(source->journal.path));
    if (!source->traits.resumable)
        journal_erase(&source->journal);
    TRY(journal_rewind(&source->writer));
    report_tables(source, journal_relations(&source->writer));
    return NULL;
}

/* Stores why capture cannot go on by itself, so that a later command or host knows. */
static struct error *store_ending(struct source *source, const struct error *ending) {
    TRY(journal_rewind(&source->writer));
    if (!error_has_code(ending, "GAP"))
        return journal_refuse(&source->writer, error_detail(ending, "change"));
    TRY(journal_halt(&source->writer, ending->message));
    return source->traits.resumable
               ? stored_gap(source)
               : error_new(ERROR_UNAVAILABLE, "changes may be missing: %s", ending->message);
}

struct error *capture_forget(struct source *source, bool drop) {
    TRY((drop ? source->driver->drop : source->driver->reset)(source->self,
                                                              &source->capture_interrupt));
    return journal_reset(&source->writer);
}

static struct error *attempt(struct source_job *job) {
    struct source *source = job->source;
    TRY(capture_rewind(source));
    if (source->writer.state.gap && source->traits.resumable)
        return stored_gap(source);
    if (source->writer.state.gap) /* a temporary source has no history for an operator to save */
        TRY(capture_forget(source, false));
    struct error *ending = source->driver->capture(source->self, &source->capture);
    source->reached = 0;
    capture_waiting(&source->capture, NULL);
    if (!error_has_code(ending, "GAP") && !error_has_code(ending, "MASK_CHANGED"))
        return ending;
    struct error *stored = store_ending(source, ending);
    if (!stored)
        return ending;
    error_free(ending);
    return stored;
}

void capture_start(struct source *source) {
    if (source->capturing)
        return;
    source->capturing = true;
    source_submit(source, source->capture_worker, &source->capture_job);
}

void capture_halt(struct source *source, const struct error *error) {
    if (!source->capturing || source->halt)
        return;
    source->halt = error_copy(error);
    interrupt_raise(&source->capture_interrupt);
}

void capture_init(struct source *source, void (*reported)(struct post *post),
                  void (*ended)(struct source_job *job, struct error *error)) {
    const struct entry *entry = source->entry;
    journal_writer_init(&source->writer, &source->journal, entry->id,
                        config_get(entry->config, "mask"));
    source->capture = (struct capture){&source->writer, &source->capture_interrupt};
    source->capture_job = (struct source_job){.work = attempt, .done = ended};
    source->report.changed.run = reported;
    pthread_mutex_init(&source->report.lock, NULL);
}

void capture_free(struct source *source) {
    struct report *report = &source->report;
    loop_unpost(&report->changed);
    relations_free(&report->tables);
    free(report->waiting);
    free(report->omission);
    cJSON_Delete(report->table_problems);
    for (size_t i = 0; i < KEPT_WARNINGS; i++)
        free(report->warnings[i]);
    pthread_mutex_destroy(&report->lock);
}
