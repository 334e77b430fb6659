/* Applies `retention` and `max_journal_bytes`, on a timer and soon after the journal outgrows its
 * size. Each round reads the subscriptions' checkpoints, prunes, and then warns of subscriptions
 * that hold the journal past its limit or are about to lose events. */
#include "pipeline/source/retention.h"

#include <sys/param.h>

#include "pipeline/source/capture.h"
#include "pipeline/source/private.h"
#include "runtime/log/log.h"
#include "runtime/store/state.h"

enum {
    LONGEST_PERIOD_MS = 30000,
    OVERSIZED_PERIOD_MS = 1000,
    SHORTEST_PERIOD_MS = 250,
    CLOCK_PERIOD_MS = 600000, /* a restart of the machine costs the journal's clock at most this */
    LOG_PERIOD_MS = 3600000,
    LEAST_DISK_LIMIT = 1 << 20,
};

#define DEFAULT_LIMIT ((uint64_t)10 << 30)

enum concern { PAST_LIMIT, NEAR_EXPIRY, CONCERN_COUNT };

struct pruner {
    struct source *source;
    struct timer *timer; /* NULL once destroyed, while a round finishes */
    bool busy;
    bool has_short_period;
    uint64_t limit;
    struct holds holds;
    struct error *error; /* of the last round */

    /* The round that is under way. */
    struct state_request listing;
    struct source_job job;
    struct retention retention;
    struct holds found;
    struct error *listing_error;
    bool more;
    int64_t clock_stored_ms;
};

static checkpoints_fn *list_checkpoints;

void retention_set_checkpoints(checkpoints_fn *list) {
    list_checkpoints = list;
}

struct holds retention_holds(const struct source *source) {
    return source->pruner ? source->pruner->holds : (struct holds){0};
}

uint64_t retention_limit(const struct source *source) {
    return source->pruner ? source->pruner->limit : 0;
}

static void holds_free(struct holds *holds) {
    for (size_t i = 0; i < holds->count; i++)
        free(holds->items[i].subscription_id);
    free(holds->items);
    *holds = (struct holds){0};
}

static void pruner_free(struct pruner *pruner) {
    holds_free(&pruner->holds);
    holds_free(&pruner->found);
    error_free(pruner->error);
    free(pruner);
}

/* Whatever is configured, the limit stays below what the disk can hold, so that capture finds room
 * while the next round is on its way. */
static uint64_t find_limit(const struct source *source) {
    const struct journal *journal = &source->journal;
    uint64_t limit = (uint64_t)config_integer(source->entry->config, "max_journal_bytes");
    if (!limit) {
        uint64_t disk_bytes = journal_disk(journal).size;
        limit = MIN(DEFAULT_LIMIT, disk_bytes / 2);
    }
    uint64_t capacity = journal_capacity(journal), refused = journal->refused_bytes;
    uint64_t fits = capacity - MAX(capacity / 4, refused < capacity ? refused : 0);
    return MIN(limit, MAX(fits, LEAST_DISK_LIMIT));
}

static bool is_oversized(const struct pruner *pruner) {
    const struct journal *journal = &pruner->source->journal;
    return journal->bytes > pruner->limit || journal->refused_bytes;
}

static void schedule(struct pruner *pruner) {
    pruner->has_short_period = is_oversized(pruner);
    int64_t period = pruner->has_short_period ? OVERSIZED_PERIOD_MS : LONGEST_PERIOD_MS;
    period = MIN(period, pruner->retention.longest_us / 1000 / 16);
    timer_start(pruner->timer, (uint64_t)MAX(period, SHORTEST_PERIOD_MS));
}

static char *format_time_left(int64_t us) {
    int seconds = (int)(us / 1000000);
    if (seconds >= 2 * 3600)
        return text_format("%d hours", seconds / 3600);
    return seconds >= 120 ? text_format("%d minutes", seconds / 60)
                          : text_format("%d seconds", seconds);
}

/* NULL if there is no such concern. */
static char *describe(const struct pruner *pruner, const struct hold *hold, enum concern concern) {
    const double mib = 1 << 20;
    if (concern == PAST_LIMIT && hold->bytes > pruner->limit)
        return text_format("the subscription %s holds %.1f MiB of the journal, past its limit of "
                           "%.1f MiB (max_journal_bytes); let it catch up, or delete it",
                           hold->subscription_id, (double)hold->bytes / mib,
                           (double)pruner->limit / mib);
    if (concern != NEAR_EXPIRY || hold->expires_in_us > pruner->retention.longest_us / 3)
        return NULL;
    char *left = format_time_left(hold->expires_in_us);
    char *warning = text_format("events that the subscription %s has not consumed expire in %s; "
                                "let it catch up, or raise `retention`",
                                hold->subscription_id, left);
    free(left);
    return warning;
}

void pruner_write_warnings(const struct pruner *pruner, struct json_writer *json) {
    if (pruner && pruner->error)
        json_text(json, pruner->error->message);
    for (size_t i = 0; pruner && i < pruner->holds.count; i++) {
        for (enum concern concern = 0; concern < CONCERN_COUNT; concern++) {
            char *warning = describe(pruner, &pruner->holds.items[i], concern);
            if (warning)
                json_text(json, warning);
            free(warning);
        }
    }
}

/* The order seldom changes between rounds, so the search starts at the same index. */
static void remember_logs(struct hold *hold, const struct holds *earlier, size_t index) {
    for (size_t i = 0; i < earlier->count; i++) {
        const struct hold *other = &earlier->items[(index + i) % earlier->count];
        if (strcmp(other->subscription_id, hold->subscription_id) == 0) {
            memcpy(hold->next_log_ms, other->next_log_ms, sizeof hold->next_log_ms);
            return;
        }
    }
}

static void adopt_holds(struct pruner *pruner) {
    int64_t now_ms = clock_monotonic_ms();
    for (size_t i = 0; i < pruner->found.count; i++) {
        struct hold *hold = &pruner->found.items[i];
        remember_logs(hold, &pruner->holds, i);
        for (enum concern concern = 0; concern < CONCERN_COUNT; concern++) {
            char *warning = describe(pruner, hold, concern);
            if (warning && now_ms >= hold->next_log_ms[concern]) {
                log_warn(pruner->source->entry->id, "%s", warning);
                hold->next_log_ms[concern] = now_ms + LOG_PERIOD_MS;
            }
            free(warning);
        }
    }
    holds_free(&pruner->holds);
    pruner->holds = pruner->found;
    pruner->found = (struct holds){0};
}

static struct error *measure_hold(struct archive *archive, const struct retention *retention,
                                  struct hold *hold) {
    const struct journal *journal = archive->journal;
    uint64_t tail = journal->tail, head = journal->head;
    uint64_t held = sequence_distance(MAX(hold->sequence, tail), head);
    double share = held ? (double)held / (double)sequence_distance(tail, head) : 0;
    hold->bytes = (uint64_t)(share * (double)journal->bytes);
    int64_t age_us;
    TRY(archive_find_age(archive, hold->sequence, &age_us));
    hold->expires_in_us = MAX(retention->longest_us - age_us, 0);
    return NULL;
}

static struct error *prune(struct source_job *job) {
    struct pruner *pruner = CONTAINER_OF(job, struct pruner, job);
    struct archive *archive = &job->source->archive;
    pruner->retention.max_bytes = find_limit(job->source);
    TRY(archive_prune(archive, &pruner->retention, &pruner->more));
    for (size_t i = 0; i < pruner->found.count && !pruner->more; i++)
        TRY(measure_hold(archive, &pruner->retention, &pruner->found.items[i]));
    if (clock_monotonic_ms() - pruner->clock_stored_ms < CLOCK_PERIOD_MS)
        return NULL;
    pruner->clock_stored_ms = clock_monotonic_ms();
    return archive_store_clock(archive);
}

static void finish_round(struct pruner *pruner, struct error *error) {
    pruner->limit = pruner->retention.max_bytes;
    if (error)
        holds_free(&pruner->found);
    else
        adopt_holds(pruner);
    error = error_wrap(error, "cannot apply retention");
    if (error && !pruner->error)
        log_error(pruner->source->entry->id, "%s", error->message);
    error_free(pruner->error);
    pruner->error = error;
    pruner->busy = false;
    schedule(pruner);
}

static void on_pruned(struct source_job *job, struct error *error) {
    struct pruner *pruner = CONTAINER_OF(job, struct pruner, job);
    if (pruner->timer && !error && pruner->more) {
        source_submit(job->source, job->source->disk_worker, job);
        return;
    }
    if (pruner->timer && error_has_code(error, "DAMAGED"))
        capture_halt(job->source, error);
    if (error)
        error_free(pruner->listing_error);
    else
        error = pruner->listing_error;
    if (pruner->timer) {
        finish_round(pruner, error);
    } else {
        error_free(error);
        pruner_free(pruner);
    }
}

static void add_hold(void *data, const char *subscription_id, uint64_t sequence) {
    struct pruner *pruner = data;
    struct holds *found = &pruner->found;
    found->items = memory_resize(found->items, found->count + 1, sizeof *found->items);
    found->items[found->count++] =
        (struct hold){.subscription_id = text_copy(subscription_id), .sequence = sequence};
    pruner->retention.consumed = MIN(pruner->retention.consumed, sequence);
}

static struct error *list_holds(struct state_request *request, struct store *state) {
    struct pruner *pruner = CONTAINER_OF(request, struct pruner, listing);
    return list_checkpoints(state, pruner->source->entry->id, add_hold, pruner);
}

static void on_listed(struct state_request *request, struct error *error) {
    struct pruner *pruner = CONTAINER_OF(request, struct pruner, listing);
    pruner->listing_error = error;
    if (error)
        pruner->retention.consumed = 0;
    source_submit(pruner->source, pruner->source->disk_worker, &pruner->job);
    source_release(pruner->source);
}

static void start_round(void *data) {
    struct pruner *pruner = data;
    pruner->busy = true;
    pruner->retention.consumed = source_head(pruner->source);
    source_hold(pruner->source);
    if (list_checkpoints)
        state_submit(&pruner->listing);
    else
        on_listed(&pruner->listing, NULL);
}

struct pruner *pruner_create(struct source *source) {
    struct pruner *pruner = memory_alloc(sizeof *pruner);
    *pruner = (struct pruner){
        .source = source,
        .timer = timer_create_for(start_round, pruner),
        .has_short_period = true,
        .limit = find_limit(source),
        .retention.longest_us = config_integer(source->entry->config, "retention") * 1000,
        .listing = {.run = list_holds, .done = on_listed},
        .job = {.work = prune, .done = on_pruned},
        .clock_stored_ms = clock_monotonic_ms(),
    };
    timer_start(pruner->timer, SHORTEST_PERIOD_MS);
    return pruner;
}

void pruner_notice_growth(struct pruner *pruner) {
    if (!pruner || pruner->busy || pruner->has_short_period || !is_oversized(pruner))
        return;
    pruner->has_short_period = true;
    timer_start(pruner->timer, SHORTEST_PERIOD_MS);
}

void pruner_destroy(struct pruner *pruner) {
    if (!pruner)
        return;
    timer_destroy(pruner->timer);
    pruner->timer = NULL;
    if (!pruner->busy)
        pruner_free(pruner);
}
