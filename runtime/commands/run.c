#include <unistd.h>

#include "runtime/commands/builtin.h"
#include "runtime/commands/progress.h"
#include "runtime/host/plan.h"
#include "runtime/host/signals.h"
#include "runtime/log/log.h"

static void log_progress(void *data, const char *id, const char *line) {
    (void)data;
    log_info(id, "%s", line);
}

static void on_ready(void *data) {
    struct progress_watch **progress = data;
    log_info(NULL, "host ready");
    notify_systemd("READY=1");
    if (isatty(STDERR_FILENO))
        *progress = progress_watch(log_progress, NULL);
}

static void on_stopping(void *data) {
    struct progress_watch **progress = data;
    log_info(NULL, "host stopping");
    notify_systemd("STOPPING=1");
    progress_stop(*progress);
}

int run_main(const struct invocation *call) {
    struct progress_watch *progress = NULL;
    struct host_plan plan = {.manifest = call->manifest,
                             .tiers = TIERS_THROUGH(TIER_CONSUMER),
                             .stands_by = true,
                             .check_scripts = true,
                             .ready = on_ready,
                             .stopping = on_stopping,
                             .data = &progress};
    return command_exit(host_run(&plan));
}
