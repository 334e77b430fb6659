/* The life of a host. It stops in one order: control calls are canceled, entries stop and are
 * destroyed, modules shut down, the state store closes, the loop runs out, and the lease is freed.
 */
#include "runtime/entry/host.h"

#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/control/server.h"
#include "runtime/entry/module.h"
#include "runtime/host/deadline.h"
#include "runtime/host/election.h"
#include "runtime/host/last_manifest.h"
#include "runtime/host/reach.h"
#include "runtime/host/requests.h"
#include "runtime/host/signals.h"
#include "runtime/host/state_dir.h"
#include "runtime/host/supervisor.h"
#include "runtime/http/server.h"
#include "runtime/log/log.h"
#include "runtime/loop/loop.h"
#include "runtime/manifest/manifest.h"
#include "runtime/store/state.h"

static void begin_stopping(struct post *post);
static void on_decided(struct post *post);

static struct {
    const struct host_plan *plan;
    cJSON *settings; /* the manifest that it started with, without the entries */
    int64_t started_ms;
    enum { STARTING, READY, RELOADING, STOPPING } phase;
    enum host_role role;
    bool has_started;
    bool reload_waits;                /* a SIGHUP came while the host was busy */
    struct control_call *reload_call; /* NULL for SIGHUP */
    cJSON *entries;                   /* of the last manifest that was applied whole */
    cJSON *candidate;                 /* of the one being applied */
    struct error *refusal;            /* why that is being undone */
    struct post stop, decided;
    struct error *error;
} host = {.stop.run = begin_stopping, .decided.run = on_decided};

const char *host_manifest_dir(void) {
    return config_text(host.settings, "folder");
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

static void supervise(const cJSON *entries, supervisor_done_fn *done) {
    cJSON *own = cJSON_CreateArray();
    CONFIG_EACH (spec, entries) {
        const char *kind = config_text(config_get(spec, "config"), "kind");
        if (host.role == HOST_LEADER || strcmp(kind, http_server_kind.name) == 0)
            cJSON_AddItemToArray(own, cJSON_Duplicate(spec, true));
    }
    supervisor_apply(own, host.plan, done);
}

static void apply(cJSON *manifest, supervisor_done_fn *done) {
    host.candidate = cJSON_DetachItemFromObject(manifest, "entries");
    supervise(host.candidate, done);
}

static void settle_candidate(bool keep) {
    cJSON_Delete(keep ? host.entries : host.candidate);
    if (keep)
        host.entries = host.candidate;
    host.candidate = NULL;
    if (host.plan->stands_by)
        last_manifest_keep(host.settings, host.entries);
}

static void become_ready(void) {
    host.phase = READY;
    control_set_ready(true);
    if (host.role == HOST_STANDBY)
        loop_post(&host.decided);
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
        supervise(host.entries, on_undone);
        return;
    }
    char *summary = text_format("reloaded: %zu added, %zu replaced, %zu removed\n", changes.added,
                                changes.replaced, changes.removed);
    answer_reload(error, summary);
    free(summary);
    if (host.phase == RELOADING)
        become_ready();
}

static struct error *check_unchanged(const cJSON *manifest, const char *name) {
    const cJSON *was = config_get(host.settings, name), *is = config_get(manifest, name);
    if ((!was && !is) || cJSON_Compare(was, is, true))
        return NULL;
    return error_with_code(
        error_new(ERROR_INVALID, "%s cannot change while the host runs; restart it", name),
        "BAD_MANIFEST");
}

static struct error *check_same_state(const cJSON *manifest) {
    TRY(check_unchanged(manifest, "state_dir"));
    TRY(check_unchanged(manifest, "state_url"));
    if (!config_get(manifest, "state_url"))
        return NULL;
    TRY(check_unchanged(manifest, "state_lease"));
    return check_unchanged(manifest, "namespace");
}

/* `call` is NULL for SIGHUP. */
void host_handle_reload(struct control_call *call) {
    host.reload_waits = false;
    host.reload_call = call;
    cJSON *manifest = NULL;
    struct error *error = load_manifest(&manifest);
    if (!error)
        error = check_same_state(manifest);
    if (error) {
        cJSON_Delete(manifest);
        answer_reload(error, "");
        return;
    }
    host.phase = RELOADING;
    control_set_ready(false);
    apply(manifest, on_reloaded);
    cJSON_Delete(manifest);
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
    if (host.plan->ready && !host.has_started)
        host.plan->ready(host.plan->data);
    host.has_started = true;
    if (host.phase != STOPPING)
        become_ready();
}

static struct error *open_store(void) {
    char *path = text_format("%s/state.db", host_state_dir());
    struct error *error = state_open(path);
    free(path);
    if (!election_is_won() || !host.plan->stands_by)
        return error;
    if (error && error->retryable)
        election_resign(error);
    if (!error)
        log_info(NULL, "this host leads");
    return error;
}

/* A standby that is busy comes back here when it is ready. */
static void on_decided(struct post *post) {
    (void)post;
    if (host.phase != READY || host.role == HOST_LEADER)
        return;
    bool has_won = election_is_won();
    struct error *error = has_won ? open_store() : election_failure();
    if (error)
        host_stop(error);
    if (error || !has_won)
        return;
    host.role = HOST_LEADER;
    host.phase = STARTING;
    control_set_ready(false);
    host.candidate = cJSON_Duplicate(host.entries, true);
    supervise(host.candidate, on_started);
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
    election_withdraw();
    reach_stop();
    supervisor_apply(NULL, host.plan, on_entries_gone);
}

void host_stop(struct error *error) {
    if (host.error)
        error_free(error);
    else
        host.error = error;
    deadline_exit_with(host.error ? EXIT_FAILURE : EXIT_SUCCESS);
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
    json_text_field(json, "role", host.role == HOST_LEADER ? "leader" : "standby");
    election_status(json);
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

struct error *host_standby_error(void) {
    return host.role == HOST_STANDBY ? election_refusal() : NULL;
}

struct error *host_inspect_store(bool *exists, bool *has_leader) {
    *exists = config_get(host.settings, "state_url");
    *has_leader = false;
    return *exists ? election_inspect(host.settings, has_leader) : NULL;
}

static struct error *open_state(void) {
    TRY(state_dir_claim(has_own_state() ? config_text(host.settings, "state_dir") : NULL));
    bool is_shared = has_own_state() && config_get(host.settings, "state_url");
    bool stands_by = is_shared && host.plan->stands_by;
    if (is_shared)
        TRY(election_open(host.settings, stands_by ? CANDIDATE_HOST : CANDIDATE_COMMAND,
                          stands_by ? &host.decided : NULL));
    host.role = is_shared && !election_is_won() ? HOST_STANDBY : HOST_LEADER;
    if (host.role == HOST_LEADER)
        TRY(open_store());
    if (stands_by)
        TRY(reach_start(&host.entries, (uint64_t)config_integer(host.settings, "state_lease")));
    return has_own_state() ? control_listen(host_state_dir()) : NULL;
}

static struct error *load_first_manifest(void) {
    last_manifest_open(deadline_has_restarted());
    struct error *error = load_manifest(&host.settings);
    if (error && (host.settings = last_manifest_read())) {
        log_error(NULL, "going on with the manifest from before the restart: %s", error->message);
        error_free(error);
        return NULL;
    }
    return error;
}

struct error *host_run(const struct host_plan *plan) {
    host.plan = plan;
    host.started_ms = clock_monotonic_ms();
    if (plan->stands_by)
        deadline_allow_restart();
    TRY(load_first_manifest());
    loop_init();
    signals_watch(on_stop_signal, on_hang_up);
    host.error = open_state();
    if (host.error) {
        election_withdraw();
        reach_stop();
        state_close();
        signals_unwatch();
    } else {
        for (const struct module *const *module = modules; *module; module++)
            if ((*module)->init)
                (*module)->init();
        apply(host.settings, on_started);
    }
    if (!loop_run() && !host.error)
        host.error = error_new(ERROR_INTERNAL, "the host did not stop cleanly");
    election_close();
    state_dir_release();
    cJSON_Delete(host.settings);
    cJSON_Delete(host.entries);
    cJSON_Delete(host.candidate);
    error_free(host.refusal);
    return host.error;
}
