/* How many rows tables have, asked of the database through the scans' pool. */
#include "pipeline/source/scan.h"
#include "pipeline/source/scan_pool.h"

struct estimate {
    struct scan_task task;
    struct relations tables;
    char *where;
    void (*done)(void *data, struct error *error, const uint64_t *rows);
    void *data;
    uint64_t rows[];
};

static struct error *estimate_rows(struct scan_task *task, struct source *source, void **session,
                                   const struct interrupt *interrupt) {
    struct estimate *estimate = CONTAINER_OF(task, struct estimate, task);
    if (interrupt_raised(interrupt))
        return source_gone(source);
    return source->driver->scans->estimate(source->self, session, interrupt, &estimate->tables,
                                           estimate->where, estimate->rows);
}

static void on_estimated(struct scan_task *task, struct source *source, struct error *error) {
    (void)source;
    struct estimate *estimate = CONTAINER_OF(task, struct estimate, task);
    estimate->done(estimate->data, error, estimate->rows);
    relations_free(&estimate->tables);
    free(estimate->where);
    free(estimate);
}

void source_estimate(struct source *source, const struct relations *tables, const char *where,
                     void (*done)(void *data, struct error *error, const uint64_t *rows),
                     void *data) {
    struct estimate *estimate = memory_alloc(sizeof *estimate + tables->count * sizeof(uint64_t));
    estimate->task = (struct scan_task){.work = estimate_rows, .done = on_estimated};
    relations_add_all(&estimate->tables, tables);
    estimate->where = text_copy(where);
    estimate->done = done;
    estimate->data = data;
    scan_pool_submit(source, &estimate->task);
    if (source->stopping)
        scan_pool_dispatch(source);
}
