/* The life of a host. It stops in one order: control calls are canceled, entries stop and are
 * destroyed, modules shut down, the state store closes, and the loop runs out. */
#include "runtime/entry/host.h"

#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/control/server.h"
#include "runtime/entry/module.h"
#include "runtime/host/requests.h"
#include "runtime/host/signals.h"
#include "runtime/host/state_dir.h"
#include "runtime/host/supervisor.h"
#include "runtime/log/log.h"
#include "runtime/loop/loop.h"
#include "runtime/manifest/manifest.h"
#include "runtime/store/state.h"

static void begin_stopping(struct post *post);

static struct {
    const struct host_plan *plan;
    char *manifest_dir;
    int64_t started_ms;
    enum { STARTING, READY, RELOADING, STOPPING } phase;
    enum host_role role;
    bool reload_waits;                /* a SIGHUP came while the host was busy */
    struct control_call *reload_call; /* NULL for SIGHUP */
    cJSON *entries;                   /* of the last manifest that was applied whole */
    cJSON *candidate;                 /* of the one being applied */
    struct error *refusal;            /* why that is being undone */
    struct post stop;
    struct error *error;
} host = {.stop.run = begin_stopping};

const char *host_manifest_dir(void) {
    return host.manifest_dir;
}

enum host_role host_role(void) {
    return host.role;
}

bool host_is_serving(void) {
    return host.role == HOST_LEADER && (host.phase == READY || host.phase == RELOADING);
}

static bool has_own_state(void) {
    return !host.plan->manifest_text && !host.plan->temporary_state;
}

static struct error *load_manifest(cJSON **manifest) {
    struct manifest_request request = {
        .path = host.plan->manifest,
        .text = host.plan->manifest_text,
        .check_scripts = host.plan->check_scripts,
    };
    return manifest_load(&request, manifest);
}

static void apply(cJSON *manifest, supervisor_done_fn *done) {
    host.candidate = cJSON_Duplicate(config_get(manifest, "entries"), true);
    supervisor_apply(cJSON_DetachItemFromObject(manifest, "entries"), host.plan, done);
    cJSON_Delete(manifest);
}

static void settle_candidate(bool keep) {
    cJSON_Delete(keep ? host.entries : host.candidate);
    if (keep)
        host.entries = host.candidate;
    host.candidate = NULL;
}

static void become_ready(void) {
    host.phase = READY;
    control_set_ready(true);
    if (host.reload_waits)
        host_handle_reload(NULL);
}

static void answer_reload(struct error *error, const char *summary) {
    if (error)
        log_error(NULL, "reload failed: %s", error->message);
    else
        log_info(NULL, "%.*s", (int)strlen(summary) - 1, summary);
    if (host.reload_call) {
        control_write(host.reload_call, slice_of(error ? "" : summary));
        control_finish(host.reload_call, error);
    } else {
        error_free(error);
    }
    host.reload_call = NULL;
}

static void on_undone(struct error *error, struct changes changes) {
    (void)changes;
    error_free(error);
    answer_reload(host.refusal, "");
    host.refusal = NULL;
    if (host.phase == RELOADING)
        become_ready();
}

/* Some settings are refused only as their entry is created, when the old one has already gone. */
static void on_reloaded(struct error *error, struct changes changes) {
    bool is_refused = host.phase == RELOADING && error_has_code(error, "BAD_MANIFEST");
    settle_candidate(!is_refused);
    if (is_refused) {
        host.refusal = error;
        supervisor_apply(cJSON_Duplicate(host.entries, true), host.plan, on_undone);
        return;
    }
    char *summary = text_format("reloaded: %zu added, %zu replaced, %zu removed\n", changes.added,
                                changes.replaced, changes.removed);
    answer_reload(error, summary);
    free(summary);
    if (host.phase == RELOADING)
        become_ready();
}

/* `call` is NULL for SIGHUP. */
void host_handle_reload(struct control_call *call) {
    host.reload_waits = false;
    host.reload_call = call;
    cJSON *manifest = NULL;
    struct error *error = load_manifest(&manifest);
    if (!error && strcmp(config_text(manifest, "state_dir"), host_state_dir()) != 0)
        error = error_with_code(
            error_new(ERROR_INVALID, "state_dir cannot change while the host runs; restart it"),
            "BAD_MANIFEST");
    if (error) {
        cJSON_Delete(manifest);
        answer_reload(error, "");
        return;
    }
    host.phase = RELOADING;
    control_set_ready(false);
    apply(manifest, on_reloaded);
}

static void on_stop_signal(void) {
    host_stop(NULL);
}

static void on_hang_up(void) {
    if (!has_own_state()) /* Nobody asks such a host to reload: its terminal has gone. */
        host_stop(NULL);
    else if (host.phase == READY)
        host_handle_reload(NULL);
    else
        host.reload_waits = true;
}

static void on_started(struct error *error, struct changes changes) {
    (void)changes;
    settle_candidate(true);
    if (error)
        host_stop(error);
    if (host.phase == STOPPING)
        return;
    if (host.plan->ready)
        host.plan->ready(host.plan->data);
    if (host.phase != STOPPING)
        become_ready();
}

static void on_entries_gone(struct error *error, struct changes changes) {
    (void)changes;
    error_free(error);
    size_t count = 0;
    while (modules[count])
        count++;
    while (count-- > 0)
        if (modules[count]->shutdown)
            modules[count]->shutdown();
    control_close();
    state_close();
    signals_unwatch();
}

static void begin_stopping(struct post *post) {
    (void)post;
    if (host.reload_call)
        answer_reload(error_new(ERROR_CANCELED, "the host is stopping"), "");
    if (host.plan->stopping)
        host.plan->stopping(host.plan->data);
    control_cancel_all();
    supervisor_apply(NULL, host.plan, on_entries_gone);
}

void host_stop(struct error *error) {
    if (host.error)
        error_free(error);
    else
        host.error = error;
    if (host.phase != STOPPING) {
        host.phase = STOPPING;
        control_set_ready(false);
        loop_post(&host.stop);
    }
}

void host_status(struct json_writer *json) {
    json_open(json, '{');
    json_text_field(json, "version", MOONTAIL_VERSION);
    json_integer_field(json, "pid", getpid());
    json_integer_field(json, "uptime_ms", clock_monotonic_ms() - host.started_ms);
    json_boolean_field(json, "ready", host.phase == READY);
    JSON_KEY(json, "entries");
    json_open(json, '[');
    supervisor_status(json);
    json_close(json, ']');
    for (const struct module *const *module = modules; *module; module++) {
        const struct status_section *section = (*module)->status;
        if (section) {
            json_key(json, slice_of(section->name));
            json_open(json, '[');
            section->write(json);
            json_close(json, ']');
        }
    }
    json_close(json, '}');
}

void host_handle_status(struct control_call *call) {
    struct buffer out = {0};
    host_status(&(struct json_writer){.out = &out});
    buffer_put_byte(&out, '\n');
    control_write(call, buffer_slice(&out));
    control_finish(call, NULL);
    buffer_free(&out);
}

static struct error *open_state(const cJSON *manifest) {
    TRY(state_dir_claim(has_own_state() ? config_text(manifest, "state_dir") : NULL));
    char *path = text_format("%s/state.db", host_state_dir());
    struct error *error = state_open(path);
    free(path);
    TRY(error);
    return has_own_state() ? control_listen(host_state_dir()) : NULL;
}

struct error *host_run(const struct host_plan *plan) {
    host.plan = plan;
    host.started_ms = clock_monotonic_ms();
    cJSON *manifest;
    TRY(load_manifest(&manifest));
    host.manifest_dir = text_copy(config_text(manifest, "folder"));
    loop_init();
    signals_watch(on_stop_signal, on_hang_up);
    host.error = open_state(manifest);
    if (host.error) {
        cJSON_Delete(manifest);
        state_close();
        signals_unwatch();
    } else {
        for (const struct module *const *module = modules; *module; module++)
            if ((*module)->init)
                (*module)->init();
        apply(manifest, on_started);
    }
    if (!loop_run() && !host.error)
        host.error = error_new(ERROR_INTERNAL, "the host did not stop cleanly");
    state_dir_release();
    free(host.manifest_dir);
    cJSON_Delete(host.entries);
    cJSON_Delete(host.candidate);
    error_free(host.refusal);
    return host.error;
}
