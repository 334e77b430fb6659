#include "runtime/host/reach.h"

#include <sys/param.h>

#include "runtime/entry/host.h"
#include "runtime/host/election.h"
#include "runtime/host/slot.h"
#include "runtime/loop/interrupt.h"
#include "runtime/loop/worker.h"

/* After a failure, the next round comes this many times sooner. */
enum { RETRY_SPEEDUP = 4 };

static struct {
    cJSON *const *entries;
    uint64_t period_ms;
    struct timer *timer; /* NULL once stopped */
    struct worker *worker;
    struct interrupt stopping;

    struct job job;
    cJSON *probed; /* a copy of the entries, during a round */
    enum host_role role;
    int count;
    int previous; /* negative if the round before was left out */
} self;

static void probe(struct job *job) {
    (void)job;
    self.count = 0;
    CONFIG_EACH (spec, self.probed) {
        const cJSON *config = config_get(spec, "config");
        const struct kind *kind = slot_find_kind(config_text(config, "kind"));
        if (kind->reaches && config_flag(config_get(config, "lifecycle"), "auto_start"))
            self.count += !kind->reaches(kind, config, &self.stopping);
    }
}

/* Tells the election how many sources this host cannot reach. Of the last two rounds, a leader
 * reports the lower count and a standby the higher. A source that is down for one round, as in a
 * restart, therefore causes no takeover. */
static void on_probed(struct job *job) {
    (void)job;
    cJSON_Delete(self.probed);
    self.probed = NULL;
    if (!self.timer) {
        interrupt_free(&self.stopping);
        return;
    }
    bool leads = host_role() == HOST_LEADER;
    if (self.role != host_role())
        self.previous = -1;
    self.role = host_role();
    int agreed = leads ? MIN(self.count, self.previous) : MAX(self.count, self.previous);
    election_set_unreachable(self.previous < 0 ? -1 : agreed);
    self.previous = self.count;
    timer_start(self.timer, leads && !self.count ? self.period_ms : self.period_ms / RETRY_SPEEDUP);
}

static void on_tick(void *data) {
    (void)data;
    if (!election_compares_sources()) {
        election_set_unreachable(self.previous = -1);
        timer_start(self.timer, self.period_ms / RETRY_SPEEDUP);
        return;
    }
    self.probed = *self.entries ? cJSON_Duplicate(*self.entries, true) : cJSON_CreateArray();
    self.job = (struct job){.work = probe, .done = on_probed};
    worker_submit(self.worker, &self.job);
}

struct error *reach_start(cJSON *const *entries, uint64_t period_ms) {
    TRY(interrupt_init(&self.stopping));
    self.entries = entries;
    self.period_ms = period_ms;
    self.previous = -1;
    self.worker = worker_create("reach");
    self.timer = timer_create_for(on_tick, NULL);
    timer_start(self.timer, period_ms / RETRY_SPEEDUP);
    return NULL;
}

void reach_stop(void) {
    if (!self.timer)
        return;
    timer_destroy(self.timer);
    self.timer = NULL;
    worker_destroy(self.worker);
    if (self.probed)
        interrupt_raise(&self.stopping);
    else
        interrupt_free(&self.stopping);
}
