/* The kind `process.lua`. */
#include "runtime/log/log.h"
#include "runtime/process/program.h"

struct process {
    struct program program;
    struct entry *entry;
};

static void on_ended(struct program *program, struct error *error) {
    struct entry *entry = CONTAINER_OF(program, struct process, program)->entry;
    if (error) {
        entry_failed(entry, error);
        return;
    }
    log_info(entry->id, "the script has returned");
    entry_stopped(entry);
}

static struct error *create(struct entry *entry) {
    struct process *process = memory_alloc(sizeof *process);
    process->entry = entry;
    process->program = (struct program){.path = config_text(entry->config, "source"),
                                        .method = config_text(entry->config, "method"),
                                        .config = config_text(entry->config, "config"),
                                        .ended = on_ended};
    entry->instance = process;
    return NULL;
}

static void start(struct entry *entry) {
    struct process *process = entry->instance;
    struct permissions *permissions = permissions_create();
    permissions_add_policies(permissions, config_get(entry->config, "security"));
    struct error *error = program_start(&process->program, entry->id, entry->config, permissions);
    if (error)
        entry_failed(entry, error);
    else
        entry_running(entry);
}

static void stop(struct entry *entry) {
    struct process *process = entry->instance;
    program_stop(&process->program);
    entry_stopped(entry);
}

static void destroy(struct entry *entry) {
    free(entry->instance);
}

const struct kind process_kind = {
    .name = "process.lua",
    .schema = "runtime/process/schema.lua",
    .tier = TIER_CONSUMER,
    .create = create,
    .start = start,
    .stop = stop,
    .destroy = destroy,
};
