#include "runtime/host/supervisor.h"

#include <unistd.h>

#include "runtime/entry/host.h"
#include "runtime/host/slot.h"
#include "runtime/log/log.h"
#include "runtime/loop/loop.h"
#include "runtime/manifest/nearest.h"

/* How long a tier holds up the next, and how long a slow stop goes unmentioned. */
enum { WAIT_PERIOD_MS = 10000 };
/* How many such periods may pass after the last entry was told to stop. */
enum { STOP_PERIODS = 6 };

struct slots {
    struct slot **at;
    size_t count;
};

static void advance(struct post *post);

static struct {
    struct slots listed;  /* in manifest order */
    struct slots ordered; /* the same, each after those that it refers to */
    struct post advance;

    /* The application in progress. */
    enum { IDLE, RETIRING, STARTING } phase;
    cJSON *incoming;
    const struct host_plan *plan;
    supervisor_done_fn *done;
    struct changes changes;
    struct error *error;
    int tier; /* the last that was started */
    struct timer *wait_timer;
    bool has_timed_out;
    int stop_periods;
    bool applied; /* whether any application has finished */
} self = {.advance.run = advance};

static void slots_add(struct slots *slots, struct slot *slot) {
    slots->at = memory_resize(slots->at, slots->count + 1, sizeof *slots->at);
    slots->at[slots->count++] = slot;
}

static void slots_remove(struct slots *slots, const struct slot *slot) {
    size_t kept = 0;
    for (size_t i = 0; i < slots->count; i++)
        if (slots->at[i] != slot)
            slots->at[kept++] = slots->at[i];
    slots->count = kept;
}

static struct slot *slots_find(const struct slots *slots, const char *id) {
    for (size_t i = 0; i < slots->count; i++)
        if (strcmp(slots->at[i]->entry.id, id) == 0)
            return slots->at[i];
    return NULL;
}

#define EACH_REFERENCE(id, slot) CONFIG_EACH (id, config_get((slot)->spec, "references"))

static const char *id_of(const cJSON *spec) {
    return config_text(config_get(spec, "config"), "id");
}

struct entry *host_entry(const char *id) {
    struct slot *slot = id ? slots_find(&self.listed, id) : NULL;
    return slot && slot->created ? &slot->entry : NULL;
}

struct entry *host_entry_at(size_t index) {
    for (size_t i = 0; i < self.listed.count; i++)
        if (self.listed.at[i]->created && index-- == 0)
            return &self.listed.at[i]->entry;
    return NULL;
}

struct error *host_find_entry(const char *name, struct entry **entry) {
    struct nearest nearest = {.typed = name};
    for (size_t i = 0; (*entry = host_entry_at(i)); i++) {
        const char *candidate = strchr(name, ':') ? (*entry)->id : (*entry)->name;
        if (strcmp(candidate, name) == 0)
            return NULL;
        nearest_offer(&nearest, candidate);
    }
    if (nearest.best)
        return error_new(ERROR_NOT_FOUND, "there is no entry \"%s\"; did you mean \"%s\"?", name,
                         nearest.best);
    return error_new(ERROR_NOT_FOUND, "there is no entry \"%s\" in the manifest", name);
}

void supervisor_status(struct json_writer *json) {
    for (size_t i = 0; i < self.listed.count; i++)
        slot_status(self.listed.at[i], json);
}

void supervisor_notice(void) {
    if (self.phase != IDLE)
        loop_post(&self.advance);
}

static bool must_run(void) {
    return self.phase == STARTING && self.plan->must_run && !self.applied;
}

static void keep_first(struct error *error) {
    if (self.error)
        error_free(error);
    else
        self.error = error;
}

bool supervisor_takes_failure(const struct entry *entry) {
    if (must_run())
        keep_first(error_wrap(error_copy(entry->error), "%s cannot start", entry->id));
    return must_run();
}

static bool same_field(const cJSON *a, const cJSON *b, const char *name) {
    return cJSON_Compare(config_get(a, name), config_get(b, name), true);
}

static bool must_retire(const struct slot *slot) {
    EACH_REFERENCE (id, slot) {
        const struct slot *target = slots_find(&self.listed, id->valuestring);
        if (target->retiring && !target->entry.kind->looked_up)
            return true;
    }
    CONFIG_EACH (spec, self.incoming) {
        if (strcmp(id_of(spec), slot->entry.id) == 0)
            return !slot->created || !same_field(spec, slot->spec, "config") ||
                   !same_field(spec, slot->spec, "files");
    }
    return true;
}

static bool must_stop_before(const struct slot *first, const struct slot *second) {
    EACH_REFERENCE (id, first) {
        if (strcmp(id->valuestring, second->entry.id) == 0)
            return true;
    }
    return first->entry.kind->tier > second->entry.kind->tier;
}

/* Stops each retiring entry whose turn has come. True once all have stopped. */
static bool stop_retiring(void) {
    struct slots busy = {0};
    for (size_t i = self.ordered.count; i-- > 0;) {
        struct slot *slot = self.ordered.at[i];
        bool is_due = slot->retiring && !slot->stop_called;
        for (size_t j = 0; is_due && j < busy.count; j++)
            is_due = !must_stop_before(busy.at[j], slot);
        if (is_due) {
            self.stop_periods = 0;
            slot_stop(slot);
        }
        if (slot->retiring && !slot->stop_done)
            slots_add(&busy, slot);
    }
    free(busy.at);
    return busy.count == 0;
}

static void create_in_order(struct slot *slot) {
    if (slots_find(&self.ordered, slot->entry.id))
        return;
    bool can_create = !slot->created;
    EACH_REFERENCE (id, slot) {
        struct slot *target = slots_find(&self.listed, id->valuestring);
        create_in_order(target);
        can_create = can_create && target->created;
    }
    slots_add(&self.ordered, slot);
    if (can_create)
        keep_first(slot_create(slot));
}

static void replace_retired(void) {
    struct slots next = {0};
    for (cJSON *spec; (spec = cJSON_DetachItemFromArray(self.incoming, 0));) {
        struct slot *old = slots_find(&self.listed, id_of(spec));
        self.changes.added += !old;
        self.changes.replaced += old && old->retiring;
        if (old && !old->retiring)
            cJSON_Delete(spec);
        slots_add(&next, old && !old->retiring ? old : slot_new(spec));
    }
    for (; self.ordered.count > 0; self.ordered.count--) {
        struct slot *slot = self.ordered.at[self.ordered.count - 1];
        if (slot->retiring) {
            self.changes.removed += !slots_find(&next, slot->entry.id);
            slots_remove(&self.listed, slot);
            slot_destroy(slot);
        }
    }
    free(self.listed.at);
    free(self.ordered.at);
    self.listed = next;
    self.ordered = (struct slots){0};
    for (enum tier tier = TIER_RESOURCE; tier <= TIER_CONSUMER; tier++)
        for (size_t i = 0; i < next.count; i++)
            if (next.at[i]->entry.kind->tier == tier)
                create_in_order(next.at[i]);
}

static void want_with_references(struct slot *slot) {
    slot->wanted = true;
    EACH_REFERENCE (id, slot) {
        struct slot *target = slots_find(&self.listed, id->valuestring);
        if (!target->wanted)
            want_with_references(target);
    }
}

static struct error *choose_wanted(void) {
    for (size_t i = 0; i < self.listed.count; i++) {
        struct slot *slot = self.listed.at[i];
        slot->wanted = !self.plan->only &&
                       config_flag(config_get(slot->entry.config, "lifecycle"), "auto_start");
    }
    if (self.plan->only) {
        struct entry *only;
        TRY(host_find_entry(self.plan->only, &only));
        want_with_references(CONTAINER_OF(only, struct slot, entry));
    }
    return NULL;
}

static bool is_of_current_tier(const struct slot *slot) {
    return slot->created && slot->wanted && (int)slot->entry.kind->tier == self.tier &&
           self.plan->tiers & 1U << self.tier;
}

/* An entry cannot be destroyed while it works, and a host that waited for ever would neither
 * deliver nor be restarted. What is stored survives an exit at any moment. */
static void await_stop(void) {
    bool gives_up = ++self.stop_periods >= STOP_PERIODS;
    for (size_t i = 0; i < self.listed.count; i++) {
        const struct slot *slot = self.listed.at[i];
        if (!slot->stop_called || slot->stop_done)
            continue;
        if (gives_up)
            log_error(slot->entry.id, "did not stop within %d seconds, so the host exits",
                      STOP_PERIODS * WAIT_PERIOD_MS / 1000);
        else if (self.stop_periods == 1)
            log_warn(slot->entry.id, "still stopping; a second SIGINT or SIGTERM exits at once");
    }
    if (gives_up)
        _exit(EXIT_FAILURE);
    timer_start(self.wait_timer, WAIT_PERIOD_MS);
}

static void on_wait_timeout(void *data) {
    (void)data;
    if (self.phase == RETIRING) {
        await_stop();
        return;
    }
    for (size_t i = 0; i < self.listed.count; i++) {
        const struct slot *slot = self.listed.at[i];
        if (is_of_current_tier(slot) && slot->entry.state == ENTRY_STARTING)
            log_warn(slot->entry.id, "still starting; `moontail status` may say why");
    }
    self.has_timed_out = true;
    supervisor_notice();
}

static bool tier_has_settled(void) {
    for (size_t i = 0; i < self.listed.count; i++)
        if (is_of_current_tier(self.listed.at[i]) &&
            self.listed.at[i]->entry.state == ENTRY_STARTING)
            return self.has_timed_out && !must_run();
    return true;
}

/* An entry that has failed, and that a reload leaves as it is, gets a fresh try too. */
static void start_next_tier(void) {
    self.tier++;
    self.has_timed_out = false;
    timer_start(self.wait_timer, WAIT_PERIOD_MS);
    for (size_t i = 0; i < self.ordered.count; i++) {
        struct slot *slot = self.ordered.at[i];
        enum entry_state state = slot->entry.state;
        if (is_of_current_tier(slot) && (state == ENTRY_UNKNOWN || state == ENTRY_FAULTED)) {
            slot->failures = 0;
            entry_restart(&slot->entry);
        }
    }
}

static void finish(void) {
    struct error *error = self.error;
    self.error = NULL;
    self.phase = IDLE;
    self.applied = true;
    timer_destroy(self.wait_timer);
    self.wait_timer = NULL;
    self.done(error, self.changes);
}

static void advance(struct post *post) {
    (void)post;
    if (self.phase == RETIRING && stop_retiring()) {
        bool has_entries = self.incoming != NULL;
        replace_retired();
        cJSON_Delete(self.incoming);
        self.incoming = NULL;
        self.error = error_with_code(self.error, "BAD_MANIFEST");
        if (has_entries)
            keep_first(choose_wanted());
        self.phase = STARTING;
    }
    while (self.phase == STARTING) {
        bool must_abort =
            self.error && (!self.applied || error_has_code(self.error, "BAD_MANIFEST"));
        if (!must_abort && !tier_has_settled())
            return;
        if (must_abort || self.tier == TIER_CONSUMER)
            finish();
        else
            start_next_tier();
    }
}

void supervisor_apply(cJSON *entries, const struct host_plan *plan, supervisor_done_fn *done) {
    cJSON_Delete(self.incoming);
    error_free(self.error);
    self.incoming = entries;
    self.error = NULL;
    self.plan = plan;
    self.done = done;
    self.changes = (struct changes){0};
    self.tier = -1;
    self.phase = RETIRING;
    if (!self.wait_timer)
        self.wait_timer = timer_create_for(on_wait_timeout, NULL);
    timer_start(self.wait_timer, WAIT_PERIOD_MS);
    for (size_t i = 0; i < self.ordered.count; i++)
        self.ordered.at[i]->retiring |= must_retire(self.ordered.at[i]);
    supervisor_notice();
}
