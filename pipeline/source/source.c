/* A source's life as an entry, and the plain questions that consumers ask of it. */

#include <sys/param.h>

#include "pipeline/event/epoch.h"
#include "pipeline/source/private.h"
#include "runtime/entry/host.h"
#include "runtime/store/postgres.h"

struct source *source_of(const struct entry *entry) {
    return entry && entry->kind->create == source_create ? entry->instance : NULL;
}

struct entry *source_entry(const struct source *source) {
    return source->entry;
}

const struct source_traits *source_traits(const struct source *source) {
    return &source->traits;
}

const char *source_engine(const struct source *source) {
    return source->driver->engine;
}

const struct origin *source_origin(const struct source *source) {
    return &source->origin;
}

const struct relations *source_tables(const struct source *source) {
    return &source->tables;
}

struct admission *source_admission(struct source *source) {
    return &source->admission;
}

uint64_t source_head(const struct source *source) {
    return source->journal.head;
}

uint64_t source_tail(const struct source *source) {
    return source->journal.tail;
}

uint64_t source_position(const struct source *source) {
    return source->journal.position;
}

uint64_t source_reached(const struct source *source) {
    uint64_t stored = source->journal.position, reached = source->reached;
    return MAX(stored, reached);
}

int64_t source_head_time(const struct source *source) {
    return source->journal.head_time;
}

struct error *source_gone(const struct source *source) {
    return error_new(ERROR_UNAVAILABLE, "the source %s was stopped or replaced", source->entry->id);
}

static struct error *not_running(const struct source *source) {
    const struct entry *entry = source->entry;
    if (source->stopping)
        return source_gone(source);
    return error_new(ERROR_UNAVAILABLE, "the source %s is %s%s%s", entry->id,
                     entry->state == ENTRY_UNKNOWN ? "not started" : entry_state_name(entry->state),
                     entry->error ? ": " : "", entry->error ? entry->error->message : "");
}

struct error *source_check_open(const struct source *source) {
    return source->open && !source->stopping ? NULL : not_running(source);
}

struct error *source_check_running(const struct source *source) {
    return source->entry->state == ENTRY_RUNNING ? source_check_open(source) : not_running(source);
}

/* Where the two histories part is not known. A reader from before the last gap would stop at that
 * gap, so nothing is gained by resuming earlier. */
static struct error *lost_history(const struct source *source, const char *how) {
    uint64_t gap = source->journal.last_gap, tail = source_tail(source);
    char text[CURSOR_TEXT_SIZE];
    cursor_format(text,
                  (struct cursor){.journal = source->origin.journal, .sequence = MAX(gap, tail)});
    struct error *error = error_new(ERROR_CONFLICT,
                                    "there is a gap: the cursor is from a history that was lost "
                                    "when the journal was %s; take a "
                                    "new snapshot, or go on from the cursor %s",
                                    how, text);
    error_with(error_with_code(error, "GAP"), "cursor", text);
    return error_with(error, "earliest_cursor", text);
}

static bool has_journal(uint32_t journal) {
    struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        const struct source *source = source_of(entry);
        if (source && source->origin.journal == journal)
            return true;
    }
    return false;
}

struct error *source_parse_cursor(const struct source *source, struct slice text,
                                  struct cursor *cursor) {
    if (!cursor_parse(text, cursor))
        return error_new(ERROR_INVALID, "the cursor is malformed");
    if (cursor->journal != source->origin.journal)
        return has_journal(cursor->journal)
                   ? error_new(ERROR_INVALID, "the cursor belongs to another source")
                   : lost_history(source, "deleted, or else from another host");
    if (cursor->in_snapshot)
        return NULL;
    uint64_t whole_events = cursor->sequence - (cursor->part && cursor->sequence);
    if (whole_events < source_tail(source))
        return journal_expired(&source->journal);
    if (cursor_epoch(text) != epoch_of(cursor->journal, cursor->sequence))
        return lost_history(source, "restored from an older copy");
    if (cursor->sequence > source_head(source))
        return error_new(ERROR_INVALID, "the cursor is ahead of the journal");
    return NULL;
}

static void run_job(struct job *job) {
    struct source_job *own = CONTAINER_OF(job, struct source_job, job);
    own->error = own->work(own);
}

static void finish_job(struct job *job) {
    struct source_job *own = CONTAINER_OF(job, struct source_job, job);
    struct source *source = own->source;
    own->done(own, own->error);
    source_release(source);
}

void source_submit(struct source *source, struct worker *worker, struct source_job *job) {
    job->source = source;
    job->job = (struct job){.work = run_job, .done = finish_job};
    source_hold(source);
    worker_submit(worker, &job->job);
}

/* Nothing else runs by now, so this thread may close what the others used. */
static void close_all(struct job *job) {
    struct source *source = CONTAINER_OF(job, struct source, close_job);
    source->driver->close(source->self);
    archive_close(&source->archive);
    journal_writer_close(&source->writer);
    if (!source->traits.resumable && source->open)
        journal_erase(&source->journal);
}

static void on_closed(struct job *job) {
    entry_stopped(CONTAINER_OF(job, struct source, close_job)->entry);
}

void source_hold(struct source *source) {
    source->jobs++;
}

void source_release(struct source *source) {
    if (--source->jobs || !source->stopping)
        return;
    source->close_job = (struct job){.work = close_all, .done = on_closed};
    worker_submit(source->capture_worker, &source->close_job);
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
    capture_init(source);
    entry->instance = source;
    return NULL;
}

void source_start(struct entry *entry) {
    struct source *source = entry->instance;
    scans_start(source);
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
    return !driver->reaches || driver->reaches(config, stop);
}
