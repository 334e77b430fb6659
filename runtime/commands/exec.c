#include "runtime/commands/builtin.h"
#include "runtime/entry/host.h"
#include "runtime/host/plan.h"
#include "runtime/process/program.h"
#include "runtime/script/output.h"

struct exec {
    struct program program;
    const char *as;
    cJSON *settings; /* a copy of that entry's, which a reload may free */
};

static void on_ended(struct program *program, struct error *error) {
    (void)program;
    const char *trace = error_detail(error, "traceback");
    /* A new error, because whatever code the script gave its own, this is a plain failure. */
    host_stop(error ? error_new(error->kind, "%s%s%s", error->message, trace ? "\n" : "",
                                trace ? trace : "")
                    : NULL);
    error_free(error);
}

static struct error *grant(struct exec *exec, struct permissions *permissions) {
    if (!exec->as) {
        permissions_add(permissions, "*", "*");
        return NULL;
    }
    struct entry *entry;
    TRY(error_with_code(error_wrap(host_find_entry(exec->as, &entry), "--as"), "USAGE"));
    exec->settings = cJSON_Duplicate(entry->config, true);
    if (entry->kind->grant)
        return entry->kind->grant(entry, permissions);
    if (!config_get(entry->config, "source"))
        return usage_error("--as: %s is a %s, which runs no script", entry->id, entry->kind->name);
    permissions_add_policies(permissions, config_get(entry->config, "security"));
    return NULL;
}

static void on_ready(void *data) {
    struct exec *exec = data;
    struct permissions *permissions = permissions_create();
    struct error *error = grant(exec, permissions);
    const char *name = exec->settings ? config_text(exec->settings, "id") : "exec";
    if (error)
        permissions_destroy(permissions);
    else
        error = program_start(&exec->program, name, exec->settings, permissions);
    if (error)
        host_stop(error);
}

static void on_stopping(void *data) {
    struct exec *exec = data;
    program_stop(&exec->program);
}

int exec_main(const struct invocation *call) {
    const char *script = json_get_text(call->params, "script");
    char *path = realpath(script, NULL);
    if (!path)
        return command_exit(error_with_code(error_from_errno("cannot read %s", script), "USAGE"));
    struct exec exec = {.program = {.path = path,
                                    .arguments = json_get(call->params, "arg"),
                                    .sets_arg = true,
                                    .ended = on_ended},
                        .as = json_get_text(call->params, "as")};
    struct host_plan plan = {.manifest = call->manifest,
                             .tiers = TIERS_THROUGH(TIER_SOURCE),
                             .must_run = true,
                             .ready = on_ready,
                             .stopping = on_stopping,
                             .data = &exec};
    struct error *error = script_check_source(path);
    if (!error)
        error = host_run(&plan);
    struct error *unwritten = output_settle();
    if (!error && !error_has_code(unwritten, OUTPUT_CLOSED))
        error = error_copy(unwritten);
    error_free(unwritten);
    cJSON_Delete(exec.settings);
    free(path);
    return command_exit(error);
}
