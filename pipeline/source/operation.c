#include "pipeline/source/operation.h"

#include "pipeline/source/capture.h"
#include "pipeline/source/private.h"

struct operation {
    struct source_job job;
    enum source_operation what;
    enum { ENDING_CAPTURE, WORKING, RESTARTING } stage;
    void (*done)(void *data, struct error *error);
    void *data;
};

bool operation_awaits_capture(const struct operation *operation) {
    return operation && operation->stage == ENDING_CAPTURE;
}

bool operation_awaits_start(const struct operation *operation) {
    return operation && operation->stage == RESTARTING;
}

static void finish(struct source *source, struct error *error) {
    struct operation *operation = source->operation;
    source->operation = NULL;
    operation->done(operation->data, error);
    free(operation);
}

static struct error *perform(struct source_job *job) {
    struct source *source = job->source;
    enum source_operation what = CONTAINER_OF(job, struct operation, job)->what;
    TRY(capture_rewind(source));
    if (what == SOURCE_ACCEPT)
        return journal_accept(&source->writer);
    /* The gap is stored first: after a crash in between, the source asks for the reset again. */
    const char *reason = what == SOURCE_DROP ? "the source was dropped" : "the source was reset";
    if (!source->writer.state.gap && journal_note(&source->writer))
        TRY(journal_halt(&source->writer, reason));
    return capture_forget(source, what == SOURCE_DROP);
}

static void on_performed(struct source_job *job, struct error *error) {
    struct source *source = job->source;
    struct operation *operation = source->operation;
    if (source->stopping) {
        finish(source, error);
        return;
    }
    if (operation->what == SOURCE_DROP && !error) {
        entry_stopped(source->entry);
        finish(source, NULL);
        return;
    }
    operation->stage = RESTARTING;
    if (error)
        finish(source, error);
    entry_restart(source->entry);
    capture_start(source); /* for an entry whose backoff ended meanwhile, and is starting already */
}

void operation_proceed(struct source *source) {
    if (!source->operation)
        return;
    if (source->stopping) {
        finish(source, source_gone(source));
        return;
    }
    struct entry *entry = source->entry;
    if (entry->state == ENTRY_RUNNING || entry->state == ENTRY_STARTING)
        entry_halted(entry, error_new(ERROR_CANCELED, "paused by an operator's command"));
    source->operation->stage = WORKING;
    interrupt_clear(&source->capture_interrupt);
    source_submit(source, source->capture_worker, &source->operation->job);
}

void operation_settle(struct source *source, const struct error *error) {
    if (operation_awaits_start(source->operation))
        finish(source, error_wrap(error_copy(error), "done, but the source does not run"));
}

struct error *source_operate(struct source *source, enum source_operation what,
                             void (*done)(void *data, struct error *error), void *data) {
    if (source->stopping)
        return source_gone(source);
    if (source->operation)
        return error_new(ERROR_CONFLICT, "another command is at work on %s", source->entry->id);
    if (what == SOURCE_ACCEPT && source->entry->state == ENTRY_RUNNING)
        return error_new(ERROR_CONFLICT, "%s is running, so nothing waits to be accepted",
                         source->entry->id);
    source->operation = memory_alloc(sizeof *source->operation);
    *source->operation = (struct operation){
        .job = {.work = perform, .done = on_performed}, .what = what, .done = done, .data = data};
    if (source->capturing)
        interrupt_raise(&source->capture_interrupt);
    else
        operation_proceed(source);
    return NULL;
}
