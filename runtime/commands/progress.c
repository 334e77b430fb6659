#include "runtime/commands/progress.h"

#include "runtime/commands/table.h"
#include "runtime/host/requests.h"
#include "runtime/json/parser.h"
#include "runtime/loop/timer.h"

enum { BEHIND_BYTES = 4 << 20, WATCH_PERIOD_MS = 2000 };

struct progress_watch {
    struct timer *timer;
    cJSON *last_status;
    progress_say_fn *say;
    void *data;
};

static double number(const cJSON *object, const char *name) {
    return (double)json_get_integer(object, name);
}

static bool is_behind(const cJSON *entry) {
    return json_get_integer(entry, "lag_bytes") >= BEHIND_BYTES && !json_get_text(entry, "error");
}

bool progress_is_behind(const cJSON *status) {
    CONFIG_EACH (entry, json_get(status, "entries")) {
        if (is_behind(entry))
            return true;
    }
    return false;
}

static void put_time_left(struct buffer *line, double left, double per_second) {
    if (left > 0 && per_second > 0) {
        buffer_put_text(line, ", about ");
        table_put_duration(line, 1000 * (1 + left / per_second));
        buffer_put_text(line, " left");
    }
}

void progress_put_rows(struct buffer *line, const cJSON *snapshot) {
    double rows = number(snapshot, "rows");
    double estimate = number(snapshot, "estimated_rows");
    buffer_printf(line, "%.0f rows", rows);
    if (estimate > rows)
        buffer_printf(line, " of about %.0f (%d%%)", estimate, (int)(100 * rows / estimate));
    if (json_get_text(snapshot, "waiting")) {
        buffer_printf(line, "; %s", json_get_text(snapshot, "waiting"));
        return;
    }
    buffer_printf(line, ", %.0f rows/s", number(snapshot, "rate"));
    put_time_left(line, estimate - rows, number(snapshot, "rate"));
}

static void describe_catch_up(struct buffer *line, const cJSON *entry, const cJSON *earlier,
                              double seconds) {
    double lag = number(entry, "lag_bytes");
    buffer_put_text(line, "catching up: ");
    table_put_bytes(line, lag);
    buffer_put_text(line, " behind");
    CONFIG_EACH (before, json_get(earlier, "entries")) {
        double events = number(entry, "events") - number(before, "events");
        if (strcmp(json_get_text(before, "id"), json_get_text(entry, "id")) == 0 && seconds > 0) {
            buffer_printf(line, ", %.0f events/s", events > 0 ? events / seconds : 0);
            put_time_left(line, lag, (number(before, "lag_bytes") - lag) / seconds);
        }
    }
}

void progress_describe(const cJSON *status, const cJSON *earlier, progress_say_fn *say,
                       void *data) {
    double seconds = (number(status, "uptime_ms") - number(earlier, "uptime_ms")) / 1000;
    struct buffer line = {0};
    CONFIG_EACH (entry, json_get(status, "entries")) {
        CONFIG_EACH (snapshot, json_get(entry, "snapshots")) {
            buffer_put_text(&line, "snapshot: ");
            progress_put_rows(&line, snapshot);
            say(data, json_get_text(entry, "id"), buffer_text(&line));
            buffer_clear(&line);
        }
        if (is_behind(entry)) {
            describe_catch_up(&line, entry, earlier, seconds);
            say(data, json_get_text(entry, "id"), buffer_text(&line));
            buffer_clear(&line);
        }
    }
    CONFIG_EACH (subscription, json_get(status, "subscriptions")) {
        const char *state = json_get_text(subscription, "snapshot");
        if (!state || strcmp(state, "running") != 0)
            continue;
        buffer_put_text(&line, "backfill: ");
        progress_put_rows(&line, json_get(subscription, "backfill"));
        say(data, json_get_text(subscription, "id"), buffer_text(&line));
        buffer_clear(&line);
    }
    buffer_free(&line);
}

static void on_period(void *data) {
    struct progress_watch *watch = data;
    struct buffer text = {0};
    host_status(&(struct json_writer){.out = &text});
    cJSON *status = json_parse_own(buffer_text(&text));
    progress_describe(status, watch->last_status, watch->say, watch->data);
    cJSON_Delete(watch->last_status);
    watch->last_status = status;
    buffer_free(&text);
}

struct progress_watch *progress_watch(progress_say_fn *say, void *data) {
    struct progress_watch *watch = memory_alloc(sizeof *watch);
    *watch = (struct progress_watch){timer_create_for(on_period, watch), NULL, say, data};
    timer_repeat(watch->timer, WATCH_PERIOD_MS);
    return watch;
}

void progress_stop(struct progress_watch *watch) {
    if (!watch)
        return;
    timer_destroy(watch->timer);
    cJSON_Delete(watch->last_status);
    free(watch);
}
