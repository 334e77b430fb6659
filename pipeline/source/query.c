/* The questions of consumers that need the database or the disk. */
#include "pipeline/event/mask.h"
#include "pipeline/source/private.h"
#include "pipeline/source/source.h"

struct search {
    struct source_job job;
    int64_t time_us;
    struct read_point point;
    source_point_fn *found;
    void *data;
};

static void on_found(struct source_job *job, struct error *error) {
    struct search *search = CONTAINER_OF(job, struct search, job);
    if (job->source->stopping) {
        error_free(error);
        error = source_gone(job->source);
    }
    search->found(search->data, error, search->point);
    free(search);
}

static struct search *new_search(struct error *(*work)(struct source_job *job),
                                 source_point_fn *found, void *data) {
    struct search *search = memory_alloc(sizeof *search);
    *search =
        (struct search){.job = {.work = work, .done = on_found}, .found = found, .data = data};
    return search;
}

static struct error *find_now(struct source_job *job) {
    struct source *source = job->source;
    struct read_point *point = &CONTAINER_OF(job, struct search, job)->point;
    point->sequence = source->journal.head;
    return source->driver->now(source->self, &source->query_interrupt, &point->cutoff);
}

void source_find_now(struct source *source, source_point_fn *found, void *data) {
    source_submit(source, source->query_worker, &new_search(find_now, found, data)->job);
}

static struct error *find_time(struct source_job *job) {
    struct search *search = CONTAINER_OF(job, struct search, job);
    return archive_find_time(&job->source->archive, search->time_us, &search->point.sequence);
}

void source_find_time(struct source *source, int64_t time_us, source_point_fn *found, void *data) {
    struct search *search = new_search(find_time, found, data);
    search->time_us = time_us;
    source_submit(source, source->disk_worker, &search->job);
}

struct fetch {
    struct source_job job;
    struct event *events;
    struct buffer *rows;
    size_t count;
    void (*fetched)(void *data, struct error *error);
    void *data;
};

static struct error *fetch_rows(struct source_job *job) {
    const struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);
    struct source *source = job->source;
    struct buffer row = {0};
    struct error *error = NULL;
    for (size_t i = 0; i < fetch->count && source->driver->fetch && !error; i++) {
        struct event *event = &fetch->events[i];
        if (event->op != OP_UPDATE || !row_has_unchanged(event->after))
            continue;
        buffer_clear(&row);
        error = source->driver->fetch(source->self, &source->query_interrupt, event->sequence,
                                      event->relation, event->after, &row);
        if (error)
            break;
        struct event whole = {.relation = event->relation, .after = buffer_slice(&row)};
        mask_event(&whole, &fetch->rows[i]);
        if (whole.after.data == row.data)
            buffer_put(&fetch->rows[i], row.data, row.size);
        event->after = buffer_slice(&fetch->rows[i]);
    }
    buffer_free(&row);
    return error;
}

static void on_fetched(struct source_job *job, struct error *error) {
    struct fetch *fetch = CONTAINER_OF(job, struct fetch, job);
    fetch->fetched(fetch->data, error);
    free(fetch);
}

void source_fetch(struct source *source, struct event *events, struct buffer *rows, size_t count,
                  void (*fetched)(void *data, struct error *error), void *data) {
    struct fetch *fetch = memory_alloc(sizeof *fetch);
    *fetch = (struct fetch){
        {.work = fetch_rows, .done = on_fetched}, events, rows, count, fetched, data,
    };
    source_submit(source, source->query_worker, &fetch->job);
}
