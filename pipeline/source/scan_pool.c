/* What the scans of one source share: a few threads with their sessions, an allowance of memory for
 * rows that were read ahead, and `backfill_rate`. Tasks start in the order in which they came. */
#include "pipeline/source/scan_pool.h"

#include <sys/param.h>

#include "runtime/base/clock.h"

enum {
    MAX_THREADS = 4,
    BUDGET_BYTES = 12 << 20,
    LEAST_RANGE_BYTES = 64 << 10,
    RANGES_AHEAD = 3,
    BURSTS_A_SECOND = 10,
    IDLE_SCAN_MS = 1000, /* after this, a scan must give up its rows to those that wait for room */
    IDLE_SESSION_MS = 5000,
    SWEEP_MS = 3600 * 1000,
};

struct scan_thread {
    struct source_job job;
    struct worker *worker;
    struct interrupt interrupt;
    void *session;
    bool may_have_session;
    bool busy;
    struct scan_task *task; /* NULL while it is busy closing its session */
    int64_t used_ms;
};

struct scan_pool {
    struct source *source;
    struct scan_thread threads[MAX_THREADS];
    struct list scans;
    size_t scan_count;
    struct list tasks;
    size_t long_tasks;
    size_t held_bytes;
    int64_t rate;               /* rows a second; 0 for no limit */
    int64_t throttled_until_us; /* when the rows read so far will have been within that rate */
    struct post dispatch;
    struct timer *due;
    struct timer *sweep;
};

static const struct scan_driver *driver_of(const struct scan_pool *pool) {
    return pool->source->driver->scans;
}

static struct error *run_task(struct source_job *job) {
    struct scan_thread *thread = CONTAINER_OF(job, struct scan_thread, job);
    if (thread->task)
        return thread->task->work(thread->task, job->source, &thread->session, &thread->interrupt);
    if (thread->session)
        job->source->driver->scans->close(thread->session);
    thread->session = NULL;
    return NULL;
}

static void dispatch(struct scan_pool *pool);

static void on_task_done(struct source_job *job, struct error *error) {
    struct scan_thread *thread = CONTAINER_OF(job, struct scan_thread, job);
    struct scan_pool *pool = job->source->scans;
    struct scan_task *task = thread->task;
    thread->task = NULL;
    thread->busy = false;
    thread->used_ms = clock_monotonic_ms();
    if (task) {
        pool->long_tasks -= task->is_long;
        task->done(task, pool->source, error);
    }
    dispatch(pool);
}

/* A NULL task closes the thread's session. */
static void start(struct scan_pool *pool, struct scan_thread *thread, struct scan_task *task) {
    thread->busy = true;
    thread->task = task;
    thread->may_have_session = task;
    if (task) {
        list_remove(&task->link);
        task->thread = thread;
        pool->long_tasks += task->is_long;
        pool->held_bytes += task->bytes;
        scan_pool_count(pool->source, (int64_t)task->rows);
        if (task->starting)
            task->starting(task);
    }
    if (!pool->source->stopping)
        interrupt_clear(&thread->interrupt);
    thread->job = (struct source_job){.work = run_task, .done = on_task_done};
    source_submit(pool->source, thread->worker, &thread->job);
}

/* The first is preferred, so that a lone scan needs only one session. */
static struct scan_thread *free_thread(struct scan_pool *pool) {
    for (unsigned i = 0; i < driver_of(pool)->threads; i++)
        if (!pool->threads[i].busy)
            return &pool->threads[i];
    return NULL;
}

static bool has_room(const struct scan_pool *pool, const struct scan_task *task) {
    return !task->bytes || pool->held_bytes + task->bytes <= BUDGET_BYTES;
}

/* Takes back the read-ahead memory of scans whose subscriptions have stopped asking for rows, so
 * that they cannot keep the others from reading. */
static void make_room(struct scan_pool *pool, const struct scan_task *task) {
    int64_t long_ago = clock_monotonic_ms() - IDLE_SCAN_MS;
    LIST_EACH (link, &pool->scans) {
        struct scan *scan = CONTAINER_OF(link, struct scan, link);
        if (has_room(pool, task))
            return;
        if (scan->method && scan->method->shed && scan->called_ms < long_ago)
            scan->method->shed(scan);
    }
}

/* Returns the milliseconds after which a task that has to wait should be tried again. */
static int64_t start_tasks(struct scan_pool *pool) {
    int64_t due_ms = INT64_MAX;
    bool lacks_room = false;
    struct scan_thread *thread;
    LIST_EACH (link, &pool->tasks) {
        if (!(thread = free_thread(pool)))
            break;
        struct scan_task *task = CONTAINER_OF(link, struct scan_task, link);
        if (pool->source->stopping) { /* the task ends at once, since its interrupt is raised */
            start(pool, thread, task);
            continue;
        }
        int64_t early_us = task->rows ? pool->throttled_until_us - clock_monotonic_us() : 0;
        if (task->is_long && pool->long_tasks >= (driver_of(pool)->threads + 1) / 2)
            continue;
        if (early_us > 0) {
            due_ms = MIN(due_ms, early_us / 1000 + 1);
            continue;
        }
        if (!lacks_room && !has_room(pool, task))
            make_room(pool, task);
        lacks_room |= !has_room(pool, task);
        if (lacks_room && task->bytes)
            due_ms = MIN(due_ms, IDLE_SCAN_MS / 4);
        else
            start(pool, thread, task);
    }
    return due_ms;
}

static void dispatch(struct scan_pool *pool) {
    int64_t due_ms = start_tasks(pool);
    for (unsigned i = 0; i < driver_of(pool)->threads; i++) {
        struct scan_thread *thread = &pool->threads[i];
        if (thread->busy || !thread->may_have_session)
            continue;
        int64_t left_ms = thread->used_ms + IDLE_SESSION_MS - clock_monotonic_ms();
        if (left_ms <= 0 || pool->source->stopping)
            start(pool, thread, NULL);
        else
            due_ms = MIN(due_ms, left_ms);
    }
    if (pool->due && due_ms != INT64_MAX)
        timer_start(pool->due, (uint64_t)due_ms);
}

static void on_dispatch(struct post *post) {
    dispatch(CONTAINER_OF(post, struct scan_pool, dispatch));
}

static void on_due(void *pool) {
    dispatch(pool);
}

void scan_pool_dispatch(struct source *source) {
    dispatch(source->scans);
}

void scan_pool_submit(struct source *source, struct scan_task *task) {
    list_append(&source->scans->tasks, &task->link);
    loop_post(&source->scans->dispatch);
}

/* Only a long task is interrupted. A short one ends soon anyway, and an interrupt may close its
 * connection. */
bool scan_pool_cancel(struct scan_task *task) {
    list_remove(&task->link);
    if (task->thread && task->is_long)
        interrupt_raise(&task->thread->interrupt);
    return !task->thread;
}

void scan_pool_hold(struct source *source, ptrdiff_t bytes) {
    source->scans->held_bytes += (size_t)bytes;
    if (bytes < 0 && !list_empty(&source->scans->tasks))
        loop_post(&source->scans->dispatch);
}

static size_t share_of(const struct scan_pool *pool) {
    return BUDGET_BYTES / MAX(pool->scan_count, 1);
}

size_t scan_pool_range_bytes(const struct source *source) {
    return MAX(share_of(source->scans) / RANGES_AHEAD, LEAST_RANGE_BYTES);
}

size_t scan_pool_ranges_ahead(const struct source *source) {
    return MAX(share_of(source->scans) / scan_pool_range_bytes(source), 1);
}

uint64_t scan_pool_burst(const struct source *source) {
    int64_t rate = source->scans->rate;
    return rate ? (uint64_t)MAX(rate / BURSTS_A_SECOND, 1) : UINT64_MAX;
}

void scan_pool_count(struct source *source, int64_t rows) {
    struct scan_pool *pool = source->scans;
    if (!pool->rate)
        return;
    int64_t from_us =
        rows > 0 ? MAX(pool->throttled_until_us, clock_monotonic_us()) : pool->throttled_until_us;
    pool->throttled_until_us = from_us + rows * 1000000 / pool->rate;
}

void scan_pool_add(struct scan *scan) {
    list_append(&scan->source->scans->scans, &scan->link);
    scan->source->scans->scan_count++;
    scan->source->has_scans = true;
}

void scan_pool_remove(struct scan *scan) {
    scan_pause(scan);
    if (scan->state)
        scan->method->close(scan);
    scan->state = NULL;
    list_remove(&scan->link);
    scan->source->has_scans = --scan->source->scans->scan_count;
    scan->source = NULL;
}

static void detach(struct scan *scan) {
    if (!scan->error)
        scan->error = source_gone(scan->source);
    scan_pool_remove(scan);
    scan_wake(scan);
}

struct error *scans_create(struct source *source) {
    struct scan_pool *pool = source->scans = memory_alloc(sizeof *pool);
    pool->source = source;
    pool->rate = config_integer(source->entry->config, "backfill_rate");
    pool->dispatch.run = on_dispatch;
    for (size_t i = 0; i < MAX_THREADS; i++) {
        pool->threads[i].worker = worker_create("scan");
        pool->threads[i].interrupt.fd = -1;
    }
    for (unsigned i = 0; i < driver_of(pool)->threads; i++)
        TRY(interrupt_init(&pool->threads[i].interrupt));
    return NULL;
}

void scans_start(struct source *source, void (*sweep)(void *source)) {
    struct scan_pool *pool = source->scans;
    if (pool->due)
        return;
    pool->due = timer_create_for(on_due, pool);
    pool->sweep = timer_create_for(sweep, source);
    timer_repeat(pool->sweep, SWEEP_MS);
    sweep(source);
}

void scans_notice_growth(struct source *source) {
    LIST_EACH (link, &source->scans->scans) {
        struct scan *scan = CONTAINER_OF(link, struct scan, link);
        if (scan->awaits_journal)
            loop_post(&scan->woken);
        scan->awaits_journal = false;
    }
}

void scans_stop(struct source *source) {
    struct scan_pool *pool = source->scans;
    LIST_EACH (link, &pool->scans)
        detach(CONTAINER_OF(link, struct scan, link));
    timer_destroy(pool->due);
    timer_destroy(pool->sweep);
    pool->due = pool->sweep = NULL;
    for (unsigned i = 0; i < driver_of(pool)->threads; i++)
        interrupt_raise(&pool->threads[i].interrupt);
    dispatch(pool);
}

void scans_destroy(struct source *source) {
    struct scan_pool *pool = source->scans;
    if (!pool)
        return;
    loop_unpost(&pool->dispatch);
    for (size_t i = 0; i < MAX_THREADS; i++) {
        worker_destroy(pool->threads[i].worker);
        interrupt_free(&pool->threads[i].interrupt);
    }
    free(pool);
}
