/* A lookup is one read of the scan driver, so it sees what a backfill would: the publication's rows
 * and columns, and nothing of a table whose definition the journal has yet to learn. */
#include "pipeline/source/lookup.h"

#include "pipeline/event/mask.h"
#include "pipeline/source/scan_pool.h"
#include "runtime/base/clock.h"

enum { TIMEOUT_MS = 2000, RETRY_MS = 20 };

struct lookup {
    struct scan_task task;
    struct scan_read read;
    struct buffer rows;
    int64_t deadline_ms;
    lookup_done_fn *done; /* NULL once it is canceled */
    void *data;
};

static struct error *take_row(struct scan_read *read, struct slice row) {
    struct event event = {.relation = read->relation, .after = row};
    struct buffer masked = {0};
    mask_event(&event, &masked);
    buffer_put(&CONTAINER_OF(read, struct lookup, read)->rows, event.after.data, event.after.size);
    buffer_free(&masked);
    read->room = SCAN_ROOM;
    return NULL;
}

static struct error *read_rows(struct scan_task *task, struct source *source, void **session,
                               const struct interrupt *interrupt) {
    struct lookup *lookup = CONTAINER_OF(task, struct lookup, task);
    const struct scan_driver *driver = source->driver->scans;
    if (interrupt_raised(interrupt))
        return source_gone(source);
    lookup->read.interrupt = interrupt;
    buffer_clear(&lookup->rows);
    struct error *error = driver->read(source->self, session, &lookup->read);
    if (lookup->read.plan)
        driver->free_plan(lookup->read.plan);
    lookup->read.plan = NULL;
    if (error_has_code(error, SCAN_BUSY) && clock_monotonic_ms() < lookup->deadline_ms)
        error_free(interrupt_wait(interrupt, -1, 0, RETRY_MS, NULL));
    return error;
}

static void lookup_destroy(struct lookup *lookup) {
    relation_release(lookup->read.relation);
    buffer_free(&lookup->read.from);
    buffer_free(&lookup->rows);
    free(lookup);
}

/* A lookup that has to wait goes to the back of the queue, so that it holds up no other table. */
static void on_read(struct scan_task *task, struct source *source, struct error *error) {
    struct lookup *lookup = CONTAINER_OF(task, struct lookup, task);
    bool is_busy = error_has_code(error, SCAN_BUSY);
    if (is_busy && lookup->done && !source->stopping &&
        clock_monotonic_ms() < lookup->deadline_ms) {
        error_free(error);
        task->thread = NULL;
        scan_pool_submit(source, task);
        return;
    }
    if (lookup->done)
        lookup->done(lookup->data, is_busy ? error_wrap(error, "gave up waiting for") : error,
                     buffer_slice(&lookup->rows));
    else
        error_free(error);
    lookup_destroy(lookup);
}

void lookup_cancel(struct lookup *lookup) {
    lookup->done = NULL;
    if (scan_pool_cancel(&lookup->task))
        lookup_destroy(lookup);
}

struct lookup *source_look_up(struct source *source, struct relation *relation, struct slice keys,
                              lookup_done_fn *done, void *data) {
    struct lookup *lookup = memory_alloc(sizeof *lookup);
    *lookup = (struct lookup){
        .task = {.work = read_rows, .done = on_read},
        .read = {.extent = SCAN_KEYS,
                 .is_lookup = true,
                 .relation = relation_retain(relation),
                 .needed = source_head(source),
                 .limit = UINT64_MAX,
                 .row = take_row},
        .deadline_ms = clock_monotonic_ms() + TIMEOUT_MS,
        .done = done,
        .data = data,
    };
    buffer_put(&lookup->read.from, keys.data, keys.size);
    scan_pool_submit(source, &lookup->task);
    return lookup;
}
