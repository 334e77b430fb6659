#include "server/api/samples.h"

#include <math.h>

#include "consumers/feed/subscriber.h"
#include "runtime/entry/host.h"
#include "runtime/loop/timer.h"

enum {
    STEP_MS = 2000,
    POINTS = 300,
    RECENT_POINTS = 30,
    COARSENING = 12, /* points of one resolution that make one of the next */
    /* An entry that is restarting has nothing to sample, and must not lose its history for that. */
    KEPT_ABSENT_MS = 3600000,
};

enum measure { RATE, LAG, BEHIND_MS, MEASURES };

struct series {
    char *id;
    uint64_t count; /* of events, at the last sample */
    int64_t sampled_ms, seen_ms;
    uint64_t length[SAMPLE_RESOLUTIONS]; /* how many points it has ever had */
    float points[SAMPLE_RESOLUTIONS][POINTS][MEASURES];
    struct list link;
};

static struct {
    struct timer *timer;
    struct list sampled;
    struct list due; /* during a round: those that it has yet to sample */
    int64_t sampled_us;
} history;

#define SERIES_OF(member) CONTAINER_OF(member, struct series, link)

static struct series *find(const struct list *list, const char *id) {
    LIST_EACH (link, list) {
        if (strcmp(SERIES_OF(link)->id, id) == 0)
            return SERIES_OF(link);
    }
    return NULL;
}

/* A coarser point has the mean rate of the finer ones, and their worst lag. */
static void add_point(struct series *series, int resolution, const float *point) {
    uint64_t length = ++series->length[resolution];
    memcpy(series->points[resolution][(length - 1) % POINTS], point, MEASURES * sizeof *point);
    if (length % COARSENING || resolution + 1 == SAMPLE_RESOLUTIONS)
        return;
    float coarse[MEASURES] = {0};
    for (uint64_t i = length - COARSENING; i < length; i++) {
        const float *fine = series->points[resolution][i % POINTS];
        coarse[RATE] += fine[RATE] / COARSENING;
        coarse[LAG] = fmaxf(coarse[LAG], fine[LAG]);
        coarse[BEHIND_MS] = fmaxf(coarse[BEHIND_MS], fine[BEHIND_MS]);
    }
    add_point(series, resolution + 1, coarse);
}

/* Each round samples the ids in the same order, so the search nearly always ends at the first
 * series in `due`. */
static void sample(const char *id, uint64_t count, uint64_t lag, int64_t behind_ms) {
    int64_t now_ms = clock_monotonic_ms();
    struct series *series = find(&history.due, id);
    if (!series) {
        series = memory_alloc(sizeof *series);
        series->id = text_copy(id);
        series->count = count;
    }
    float events = count > series->count ? (float)(count - series->count) : 0;
    float rate = events * 1000 / fmaxf(1, (float)(now_ms - series->sampled_ms));
    add_point(series, 0, (float[]){rate, (float)lag, (float)behind_ms});
    series->count = count;
    series->sampled_ms = series->seen_ms = now_ms;
    list_remove(&series->link);
    list_append(&history.sampled, &series->link);
}

static void forget(struct series *series) {
    list_remove(&series->link);
    free(series->id);
    free(series);
}

static void sample_all(void *data) {
    (void)data;
    const struct entry *entry;
    history.sampled_us = clock_wall_us();
    list_move(&history.due, &history.sampled);
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        struct source *source = source_of(entry);
        struct error *closed = source ? source_check_open(source) : NULL;
        if (source && !closed)
            sample(entry->id, sequence_distance(0, source_head(source)),
                   source_backlog(source).unread_bytes, 0);
        error_free(closed);
    }
    /* Nothing is delivered to a subscription that pulls, so its rate is that of its checkpoint. */
    for (struct subscription *each = NULL; (each = subscription_next(each));) {
        struct subscription_info info = subscription_info(each);
        sample(info.options->id,
               info.delivered +
                   (subscription_pulls(each) ? sequence_distance(0, info.resume.sequence) : 0),
               info.lag_events, info.lag_ms);
    }
    for (struct list *link; (link = list_pop(&history.due));) {
        add_point(SERIES_OF(link), 0, (float[MEASURES]){0});
        list_append(&history.sampled, link);
        if (clock_monotonic_ms() - SERIES_OF(link)->seen_ms > KEPT_ABSENT_MS)
            forget(SERIES_OF(link));
    }
}

void samples_start(void) {
    history.timer = timer_create_for(sample_all, NULL);
    timer_repeat(history.timer, STEP_MS);
    sample_all(NULL);
}

void samples_stop(void) {
    timer_destroy(history.timer);
}

void samples_forget(void) {
    for (struct list *link; (link = list_pop(&history.sampled));)
        forget(SERIES_OF(link));
}

static void write_value(struct json_writer *json, float value) {
    buffer_printf(json_value(json), "%.*f", value < 100 && value != floorf(value) ? 2 : 0, value);
}

static void write_points(struct json_writer *json, const struct series *series, int resolution,
                         int measure, uint64_t most) {
    uint64_t length = series ? series->length[resolution] : 0;
    json_open(json, '[');
    for (uint64_t i = length > most ? length - most : 0; i < length; i++)
        write_value(json, series->points[resolution][i % POINTS][measure]);
    json_close(json, ']');
}

void samples_write(struct json_writer *json, const char *id, int resolution) {
    static const char *const names[] = {"rate", "lag", "behind_ms"};
    const struct series *series = find(&history.sampled, id);
    uint64_t samples = (uint64_t)pow(COARSENING, resolution);
    uint64_t unfolded = series ? series->length[0] % samples : 0;
    json_open(json, '{');
    json_integer_field(json, "step_ms", (int64_t)samples * STEP_MS);
    json_time_field(json, "end_at", history.sampled_us - (int64_t)unfolded * STEP_MS * 1000);
    for (int measure = 0; measure < MEASURES; measure++) {
        json_key(json, slice_of(names[measure]));
        write_points(json, series, resolution, measure, POINTS);
    }
    json_close(json, '}');
}

void samples_write_rates(struct json_writer *json) {
    json_open(json, '{');
    LIST_EACH (link, &history.sampled) {
        const struct series *series = SERIES_OF(link);
        json_key(json, slice_of(series->id));
        write_points(json, series, 0, RATE, RECENT_POINTS);
    }
    json_close(json, '}');
}
