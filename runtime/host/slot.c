#include "runtime/host/slot.h"

#include <inttypes.h>

#include "runtime/base/clock.h"
#include "runtime/entry/module.h"
#include "runtime/log/log.h"

/* After running this long, a failure counts as the first in a row. A source runs only once it has
 * connected, which says more than a script's having started. */
enum { STABLE_SOURCE_MS = 1000, STABLE_MS = 10000 };

static struct slot *slot_of(struct entry *entry) {
    return CONTAINER_OF(entry, struct slot, entry);
}

const struct kind *slot_find_kind(const char *name) {
    for (const struct module *const *module = modules; *module; module++)
        for (const struct kind *const *kind = (*module)->kinds; kind && *kind; kind++)
            if (strcmp((*kind)->name, name) == 0)
                return *kind;
    abort(); /* The loader accepts only the kinds of this table. */
}

static uint64_t next_generation(void) {
    static uint64_t last;
    uint64_t now = (uint64_t)clock_wall_us() / 1000;
    last = now > last ? now : last + 1;
    return last;
}

static void on_backoff(void *data) {
    entry_restart(data);
}

struct slot *slot_new(cJSON *spec) {
    struct slot *slot = memory_alloc(sizeof *slot);
    const cJSON *config = config_get(spec, "config");
    slot->entry = (struct entry){.id = config_text(config, "id"),
                                 .name = config_text(config, "name"),
                                 .kind = slot_find_kind(config_text(config, "kind")),
                                 .config = config,
                                 .files = config_get(spec, "files"),
                                 .generation = next_generation()};
    slot->spec = spec;
    slot->backoff = timer_create_for(on_backoff, &slot->entry);
    return slot;
}

struct error *slot_create(struct slot *slot) {
    struct entry *entry = &slot->entry;
    slot->created = true;
    struct error *error = entry->kind->create ? entry->kind->create(entry) : NULL;
    if (error) {
        slot->created = false;
        entry->state = ENTRY_FAULTED;
        entry->error = error_copy(error);
    }
    return error_wrap(error, "%s: %s", config_text(slot->spec, "location"), entry->id);
}

void slot_stop(struct slot *slot) {
    slot->stop_called = true;
    timer_stop(slot->backoff);
    if (slot->created && slot->entry.kind->stop)
        slot->entry.kind->stop(&slot->entry);
    else
        entry_stopped(&slot->entry);
}

void slot_destroy(struct slot *slot) {
    if (slot->created && slot->entry.kind->destroy)
        slot->entry.kind->destroy(&slot->entry);
    timer_destroy(slot->backoff);
    error_free(slot->entry.error);
    cJSON_Delete(slot->spec);
    free(slot);
}

void slot_status(struct slot *slot, struct json_writer *json) {
    struct entry *entry = &slot->entry;
    json_open(json, '{');
    json_text_field(json, "id", entry->id);
    json_text_field(json, "kind", entry->kind->name);
    json_text_field(json, "state", entry_state_name(entry->state));
    if (entry->error)
        json_text_field(json, "error", entry->error->message);
    if (error_detail(entry->error, "code"))
        json_text_field(json, "error_code", error_detail(entry->error, "code"));
    if (slot->restarts)
        json_integer_field(json, "restarts", (int64_t)slot->restarts);
    if (timer_active(slot->backoff)) {
        int64_t left_ms = slot->restart_at_ms - clock_monotonic_ms();
        json_integer_field(json, "restart_in_ms", left_ms > 0 ? left_ms : 0);
    }
    if (slot->created && entry->kind->status)
        entry->kind->status(entry, json);
    json_close(json, '}');
}

static void set_state(struct entry *entry, enum entry_state state) {
    entry->state = state;
    timer_stop(slot_of(entry)->backoff);
    supervisor_notice();
}

void entry_running(struct entry *entry) {
    struct slot *slot = slot_of(entry);
    if (slot->stop_called || entry->state == ENTRY_RUNNING)
        return;
    log_write(entry->error ? LOG_INFO : LOG_DEBUG, entry->id, "running");
    error_free(entry->error);
    entry->error = NULL;
    slot->running_since_ms = clock_monotonic_ms();
    set_state(entry, ENTRY_RUNNING);
}

/* Whether the failure is still to be logged and acted on. */
static bool record_failure(struct entry *entry, struct error *error) {
    struct slot *slot = slot_of(entry);
    if (slot->stop_called) {
        log_write(error->kind == ERROR_CANCELED ? LOG_DEBUG : LOG_WARN, entry->id,
                  "while stopping: %s", error->message);
        error_free(error);
        return false;
    }
    int64_t stable_ms = entry->kind->tier == TIER_SOURCE ? STABLE_SOURCE_MS : STABLE_MS;
    if (entry->state == ENTRY_RUNNING && clock_monotonic_ms() - slot->running_since_ms >= stable_ms)
        slot->failures = 0;
    slot->failures++;
    error_free(entry->error);
    entry->error = error;
    set_state(entry, ENTRY_FAULTED);
    return !supervisor_takes_failure(entry);
}

void entry_failed(struct entry *entry, struct error *error) {
    struct slot *slot = slot_of(entry);
    if (!record_failure(entry, error))
        return;
    const cJSON *restart = config_get(config_get(entry->config, "lifecycle"), "restart");
    uint64_t attempts = (uint64_t)config_integer(restart, "max_attempts");
    if (attempts && slot->failures > attempts) {
        log_error(entry->id, "%s (giving up after %" PRIu64 " restarts; a reload tries again)",
                  error->message, attempts);
        return;
    }
    uint64_t delay_ms = backoff_ms((uint64_t)config_integer(restart, "initial_delay"),
                                   (uint64_t)config_integer(restart, "max_delay"), slot->failures);
    log_error(entry->id, "%s (restarting in %gs)", error->message, (double)delay_ms / 1000);
    slot->restart_at_ms = clock_monotonic_ms() + (int64_t)delay_ms;
    timer_start(slot->backoff, delay_ms);
}

void entry_halted(struct entry *entry, struct error *error) {
    if (!record_failure(entry, error))
        return;
    if (error->kind == ERROR_CANCELED) /* an operator asked for it */
        log_info(entry->id, "%s", error->message);
    else
        log_error(entry->id, "%s", error->message);
}

void entry_restart(struct entry *entry) {
    struct slot *slot = slot_of(entry);
    if (slot->retiring || entry->state == ENTRY_STARTING || entry->state == ENTRY_RUNNING)
        return;
    slot->restarts += entry->state == ENTRY_FAULTED;
    set_state(entry, ENTRY_STARTING);
    if (entry->kind->start)
        entry->kind->start(entry);
    else
        entry_running(entry);
}

void entry_stopped(struct entry *entry) {
    slot_of(entry)->stop_done = slot_of(entry)->stop_called;
    set_state(entry, ENTRY_STOPPED);
}

const char *entry_location(const struct entry *entry, const char *setting) {
    const cJSON *spec = CONTAINER_OF(entry, struct slot, entry)->spec;
    const char *location = config_text(config_get(spec, "locations"), setting);
    return location ? location : config_text(spec, "location");
}

const char *entry_state_name(enum entry_state state) {
    static const char *const names[] = {"unknown", "starting", "running", "faulted", "stopped"};
    return names[state];
}
