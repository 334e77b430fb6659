#include "pipeline/source/jobs.h"

#include "pipeline/source/private.h"

struct error *source_gone(const struct source *source) {
    return error_new(ERROR_UNAVAILABLE, "the source %s was stopped or replaced", source->entry->id);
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
