#include <sys/param.h>

#include "pipeline/event/mask.h"
#include "pipeline/journal/versions.h"
#include "pipeline/source/scan_private.h"
#include "runtime/base/clock.h"

enum { FIRST_RETRY_MS = 5, LONGEST_RETRY_MS = 500 };

/* The table's definition on its way from the journal. It outlives a scan that closes first. */
struct definition_load {
    struct source_job job;
    struct scan *scan;
    struct relation *name;
    uint64_t sequence;
    struct relation *relation;
};

bool scan_has_key(const struct relation *relation) {
    return relation_key(relation, 1);
}

bool scan_matches_on(const struct relation *relation, const struct column *column) {
    bool has_other_identity = false;
    if (!relation_identified_by_key(relation)) {
        for (size_t i = 0; i < relation->column_count; i++) {
            if (relation->columns[i].identity && relation->columns[i].masked)
                return column->key;
            has_other_identity |= relation->columns[i].identity;
        }
    }
    return has_other_identity ? column->identity : column->key;
}

int64_t scan_unique_time(void) {
    static int64_t last_us;
    int64_t now_us = clock_wall_us();
    return last_us = MAX(last_us + 1, now_us);
}

static void on_woken(struct post *post) {
    struct scan *scan = CONTAINER_OF(post, struct scan, woken);
    scan->wake(scan->data);
}

static void wake(void *data) {
    loop_post(&((struct scan *)data)->woken);
}

static void set_waiting(struct scan *scan, const char *awaited) {
    char *copy = text_copy(awaited);
    free(scan->waiting);
    scan->waiting = copy;
}

static void pause_method(struct scan *scan) {
    if (scan->load)
        scan->load->scan = NULL;
    scan->load = NULL;
    if (scan->state)
        scan->method->pause(scan);
    relation_release(scan->relation);
    scan->relation = NULL;
}

enum scan_result scan_retry(struct scan *scan, const char *awaited) {
    set_waiting(scan, awaited);
    pause_method(scan);
    timer_start(scan->retry, backoff_ms(FIRST_RETRY_MS, LONGEST_RETRY_MS, ++scan->retries));
    return SCAN_WAIT;
}

enum scan_result scan_fail(struct scan *scan, struct error *error) {
    if (error_has_code(error, SCAN_BUSY)) {
        scan_retry(scan, error->message);
        error_free(error);
        return SCAN_WAIT;
    }
    pause_method(scan);
    scan->must_restart =
        error_has_code(error, SCAN_REORDERED) || error_has_code(error, "CURSOR_EXPIRED");
    scan->error = error_wrap(error, "cannot read %s.%s", scan->schema, scan->table);
    return scan->must_restart ? SCAN_RESTART : SCAN_FAILED;
}

/* The head is read after the position that vouches for it. */
bool scan_find_high(struct scan *scan, uint64_t position, uint64_t *high) {
    if (*high == UINT64_MAX && source_reached(scan->source) >= position)
        *high = source_head(scan->source);
    scan->awaits_journal |= *high == UINT64_MAX;
    return *high != UINT64_MAX;
}

void scan_init_read(const struct scan *scan, struct scan_read *read) {
    read->relation = relation_retain(scan->relation);
    read->where = text_copy(scan->where);
}

void scan_free_read(struct scan_read *read) {
    relation_release(read->relation);
    free(read->where);
    buffer_free(&read->from);
}

static bool is_scanned(void *data, const struct relation *relation) {
    const struct scan *scan = data;
    return strcmp(relation->table, scan->table) == 0 && strcmp(relation->schema, scan->schema) == 0;
}

struct error *scan_follow(struct scan *scan, struct place from, struct scan_follower *follower) {
    struct reader_options options = {
        .start = from,
        .ops = OPS_CHANGES | OP_BIT(OP_SCHEMA),
        .wants = is_scanned,
        .wake = wake,
        .data = scan,
        .read_ahead_bytes = 1,
    };
    return reader_open(scan->source, &options, &follower->reader);
}

bool scan_followed(const struct scan_follower *follower, uint64_t sequence) {
    return follower->ahead ? follower->ahead->sequence > sequence
                           : reader_place(follower->reader).sequence >= sequence;
}

const struct event *scan_follow_next(struct scan_follower *follower, uint64_t sequence) {
    if (!follower->ahead && !scan_followed(follower, sequence))
        follower->ahead = reader_next(follower->reader);
    const struct event *event = follower->ahead;
    if (!event || event->sequence > sequence)
        return NULL;
    follower->ahead = NULL;
    return event;
}

void scan_unfollow(struct scan_follower *follower) {
    reader_close(follower->reader);
    *follower = (struct scan_follower){0};
}

static struct error *load_definition(struct source_job *job) {
    struct definition_load *load = CONTAINER_OF(job, struct definition_load, job);
    return archive_find_table(&job->source->archive, load->name->schema, load->name->table,
                              load->sequence, &load->relation);
}

/* A subscription that lags may be at a definition from before a mask was added. */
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
        wake(scan);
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
        set_waiting(scan, NULL);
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
        .retry = timer_create_for(wake, scan),
        .error = source_check_open(source),
    };
    buffer_put(&scan->bookmark, options->bookmark.data, options->bookmark.size);
    if (scan->error) {
        wake(scan);
        return scan;
    }
    scan->source = source;
    scan_pool_add(scan);
    start_definition_load(scan);
    return scan;
}

static void leave_source(struct scan *scan) {
    pause_method(scan);
    if (scan->state)
        scan->method->close(scan);
    scan->state = NULL;
    scan_pool_remove(scan);
    scan->source = NULL;
}

void scan_detach(struct scan *scan) {
    if (!scan->error)
        scan->error = source_gone(scan->source);
    leave_source(scan);
    wake(scan);
}

void scan_close(struct scan *scan) {
    if (!scan)
        return;
    if (scan->source)
        leave_source(scan);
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
