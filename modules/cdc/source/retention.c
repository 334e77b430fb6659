/* Applies `retention` and `max_journal_bytes`: on a timer, and soon after the
 * journal outgrows its size. */
#include "modules/cdc/source/private.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"
#include "runtime/store/state.h"

enum { LONGEST_PERIOD_MS = 30000, SHORTEST_PERIOD_MS = 250 };

struct pruner {
    struct source *source;
    struct timer *timer; /* NULL once destroyed, while a round finishes */
    bool busy;
    bool hurried;
    bool more;
    struct retention retention;
    struct state_request guard;
    struct source_job job;
};

static source_guard_fn *retention_guard;

void source_set_retention_guard(source_guard_fn *guard) {
    retention_guard = guard;
}

static int64_t retention_ms(const struct pruner *pruner) {
    return config_integer(pruner->source->entry->config, "retention");
}

static bool is_oversized(const struct pruner *pruner) {
    return pruner->source->journal.bytes > pruner->retention.max_bytes;
}

static void schedule(struct pruner *pruner) {
    pruner->hurried = is_oversized(pruner);
    int64_t period = pruner->hurried ? SHORTEST_PERIOD_MS * 4 : LONGEST_PERIOD_MS;
    if (period > retention_ms(pruner) / 4)
        period = retention_ms(pruner) / 4;
    timer_start(pruner->timer, period < SHORTEST_PERIOD_MS ? SHORTEST_PERIOD_MS : (uint64_t)period);
}

static struct error *prune(struct source_job *job) {
    struct pruner *pruner = CONTAINER_OF(job, struct pruner, job);
    return archive_prune(&job->source->archive, &pruner->retention, &pruner->more);
}

static void on_pruned(struct source_job *job, struct error *error) {
    struct pruner *pruner = CONTAINER_OF(job, struct pruner, job);
    if (error)
        log_warn(job->source->entry->id, "cannot apply retention: %s", error->message);
    error_free(error);
    if (!pruner->timer) {
        free(pruner);
    } else if (pruner->more) {
        source_submit(job->source, job->source->disk_worker, job);
    } else {
        pruner->busy = false;
        schedule(pruner);
    }
}

static struct error *ask_guard(struct state_request *request, struct store *state) {
    struct pruner *pruner = CONTAINER_OF(request, struct pruner, guard);
    return retention_guard(state, pruner->source->entry->id, &pruner->retention.consumed);
}

static void on_guarded(struct state_request *request, struct error *error) {
    struct pruner *pruner = CONTAINER_OF(request, struct pruner, guard);
    if (error)
        pruner->retention.consumed = 0;
    error_free(error);
    source_submit(pruner->source, pruner->source->disk_worker, &pruner->job);
    source_release(pruner->source);
}

static void start_round(void *data) {
    struct pruner *pruner = data;
    struct source *source = pruner->source;
    pruner->busy = true;
    pruner->retention.stored_before_us = clock_wall_us() - retention_ms(pruner) * 1000;
    pruner->retention.consumed = is_oversized(pruner) ? source_head(source) : 0;
    source_hold(source);
    if (pruner->retention.consumed && retention_guard)
        state_submit(&pruner->guard);
    else
        on_guarded(&pruner->guard, NULL);
}

struct pruner *pruner_create(struct source *source) {
    struct pruner *pruner = memory_alloc(sizeof *pruner);
    *pruner = (struct pruner){
        .source = source,
        .timer = timer_create_for(start_round, pruner),
        .retention.max_bytes = (uint64_t)config_integer(source->entry->config, "max_journal_bytes"),
        .guard = {.run = ask_guard, .done = on_guarded},
        .job = {.work = prune, .done = on_pruned},
    };
    schedule(pruner);
    return pruner;
}

void pruner_notice_growth(struct pruner *pruner) {
    if (pruner && !pruner->busy && !pruner->hurried && is_oversized(pruner))
        schedule(pruner);
}

void pruner_destroy(struct pruner *pruner) {
    if (!pruner)
        return;
    timer_destroy(pruner->timer);
    pruner->timer = NULL;
    if (!pruner->busy)
        free(pruner);
}
