#include "pipeline/source/scan.h"

#include <sys/param.h>

#include "pipeline/event/mask.h"
#include "pipeline/journal/versions.h"
#include "pipeline/source/scan_file.h"
#include "pipeline/source/scan_pool.h"
#include "pipeline/source/scan_ranges.h"
#include "runtime/base/clock.h"

bool scan_has_key(const struct relation *relation) {
    return relation_key(relation, 1);
}

static void on_woken(struct post *post) {
    struct scan *scan = CONTAINER_OF(post, struct scan, woken);
    scan->wake(scan->data);
}

static struct error *load_definition(struct source_job *job) {
    struct definition_load *load = CONTAINER_OF(job, struct definition_load, job);
    return archive_find_table(&job->source->archive, load->name->schema, load->name->table,
                              load->sequence, &load->relation);
}

/* A subscription that lags may be given a definition from before a mask was added, so the present
 * mask is applied to it. */
static void take_definition(struct scan *scan, struct relation *relation) {
    mask_mark_present(config_get(scan->source->entry->config, "mask"), relation);
    scan->relation = relation_retain(relation);
    const struct scan_method *method = scan_has_key(relation) ? &scan_by_ranges : &scan_by_file;
    if (!scan->state)
        scan->method = method;
    if (scan->method != method || !method->start(scan))
        scan_fail(scan, scan_reordered());
}

static void on_definition(struct source_job *job, struct error *error) {
    struct definition_load *load = CONTAINER_OF(job, struct definition_load, job);
    struct scan *scan = load->scan;
    if (!scan) {
        error_free(error);
    } else {
        scan->load = NULL;
        if (error || !load->relation)
            scan_fail(scan, error ? error : scan_busy(SCAN_AWAITS_DEFINITION));
        else
            take_definition(scan, load->relation);
        scan_wake(scan);
    }
    relation_release(load->name);
    relation_release(load->relation);
    free(load);
}

static void start_definition_load(struct scan *scan) {
    struct definition_load *load = scan->load = memory_alloc(sizeof *load);
    load->job = (struct source_job){.work = load_definition, .done = on_definition};
    load->scan = scan;
    load->name = relation_create(scan->schema, scan->table);
    load->sequence = scan->sequence;
    source_submit(scan->source, scan->source->disk_worker, &load->job);
}

enum scan_result scan_next(struct scan *scan, uint64_t sequence, size_t most_rows,
                           struct scan_rows *rows) {
    if (scan->error)
        return scan->must_restart ? SCAN_RESTART : SCAN_FAILED;
    scan->sequence = sequence;
    scan->most_rows = MAX(most_rows, 1);
    scan->batch_rows = MAX(scan->batch_rows, scan->most_rows);
    scan->called_ms = clock_monotonic_ms();
    if (!scan->relation) {
        if (!scan->load && !timer_active(scan->retry))
            start_definition_load(scan);
        return SCAN_WAIT;
    }
    enum scan_result result = scan->method->next(scan, rows);
    if (result == SCAN_ROWS) {
        rows->bookmark = buffer_slice(&scan->bookmark);
        scan->retries = 0;
        scan_set_waiting(scan, NULL);
    }
    return result;
}

struct scan *scan_open(struct source *source, const struct scan_options *options) {
    struct scan *scan = memory_alloc(sizeof *scan);
    *scan = (struct scan){
        .schema = text_copy(options->schema),
        .table = text_copy(options->table),
        .where = text_copy(options->where),
        .wake = options->wake,
        .data = options->data,
        .woken.run = on_woken,
        .opened_at = options->sequence,
        .sequence = options->sequence,
        .called_ms = clock_monotonic_ms(),
        .limit = scan_file_limit(options->bookmark),
        .retry = timer_create_for(scan_wake, scan),
        .error = source_check_open(source),
    };
    buffer_put(&scan->bookmark, options->bookmark.data, options->bookmark.size);
    if (scan->error) {
        scan_wake(scan);
        return scan;
    }
    scan->source = source;
    scan_pool_add(scan);
    start_definition_load(scan);
    return scan;
}

void scan_close(struct scan *scan) {
    if (!scan)
        return;
    if (scan->source)
        scan_pool_remove(scan);
    loop_unpost(&scan->woken);
    timer_destroy(scan->retry);
    buffer_free(&scan->bookmark);
    error_free(scan->error);
    free(scan->waiting);
    free(scan->schema);
    free(scan->table);
    free(scan->where);
    free(scan);
}

uint64_t scan_limit(const struct scan *scan) {
    return scan->limit;
}

struct relation *scan_definition(const struct scan *scan) {
    return scan->relation;
}

const struct error *scan_error(const struct scan *scan) {
    return scan->error;
}

const char *scan_waiting(const struct scan *scan) {
    return scan->waiting;
}

void scan_discard(struct source *source, struct slice bookmark) {
    scan_file_discard(source, bookmark);
}
