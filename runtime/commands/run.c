#include <unistd.h>

#include "runtime/commands/builtin.h"
#include "runtime/commands/progress.h"
#include "runtime/host/plan.h"
#include "runtime/host/requests.h"
#include "runtime/host/signals.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

enum { PROGRESS_PERIOD_MS = 2000 };

struct run {
    struct timer *progress; /* only on a terminal */
    cJSON *last_status;
};

static void log_progress(void *data, const char *id, const char *line) {
    (void)data;
    log_info(id, "%s", line);
}

static void on_progress(void *data) {
    struct run *run = data;
    struct buffer text = {0};
    host_status(&(struct json_writer){.out = &text});
    cJSON *status = cJSON_Parse(buffer_text(&text));
    progress_describe(status, run->last_status, log_progress, NULL);
    cJSON_Delete(run->last_status);
    run->last_status = status;
    buffer_free(&text);
}

static void on_ready(void *data) {
    struct run *run = data;
    log_info(NULL, "host ready");
    notify_systemd("READY=1");
    if (isatty(STDERR_FILENO)) {
        run->progress = timer_create_for(on_progress, run);
        timer_repeat(run->progress, PROGRESS_PERIOD_MS);
    }
}

static void on_stopping(void *data) {
    struct run *run = data;
    log_info(NULL, "host stopping");
    notify_systemd("STOPPING=1");
    timer_destroy(run->progress);
    cJSON_Delete(run->last_status);
}

int run_main(const struct invocation *call) {
    struct run run = {0};
    struct host_plan plan = {.manifest = call->manifest,
                             .tiers = TIERS_THROUGH(TIER_CONSUMER),
                             .check_scripts = true,
                             .ready = on_ready,
                             .stopping = on_stopping,
                             .data = &run};
    return command_exit(host_run(&plan));
}
