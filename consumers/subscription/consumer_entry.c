#include "consumers/subscription/consumer_entry.h"

#include "runtime/entry/host.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

static void on_drain_over(void *data) {
    struct consumer_entry *self = data;
    self->steps->abort(self);
}

void consumer_entry_init(struct consumer_entry *self, struct entry *entry,
                         const struct consumer_steps *steps) {
    *self = (struct consumer_entry){
        .entry = entry,
        .from = host_entry(config_text(entry->config, "from")),
        .steps = steps,
        .drain = timer_create_for(on_drain_over, self),
    };
    entry->instance = self;
}

void consumer_entry_free(struct consumer_entry *self) {
    timer_destroy(self->drain);
}

void consumer_entry_start(struct entry *entry) {
    struct consumer_entry *self = entry->instance;
    self->phase = CONSUMER_PREPARING;
    self->steps->prepare(self);
}

static unsigned ops_named(const cJSON *names) {
    unsigned ops = 0;
    for (int op = 0; op <= OP_MESSAGE; op++)
        ops |= config_includes(names, op_name(op)) ? OP_BIT(op) : 0;
    return ops;
}

struct subscription_options consumer_entry_options(struct consumer_entry *self) {
    const cJSON *config = self->entry->config;
    const struct source *source = upstream_source(self->from);
    const char *group_id = config_text(config, "group_id");
    bool snapshot = config_flag(config, "snapshot") ||
                    (source && config_flag(source_entry(source)->config, "snapshot"));
    return (struct subscription_options){
        .owner = self->entry->id,
        .group_id = group_id ? group_id : self->entry->id,
        .from = self->from,
        .consumer = self->steps->consumer,
        .data = self,
        .retry = config_get(config, "retry"),
        .tables = config_get(config, "tables"),
        .transform = config_text(config, "transform"),
        .files = self->entry->files,
        .ops = ops_named(config_get(config, "ops")),
        .start = snapshot ? START_SNAPSHOT : START_OLDEST,
        .disabled = cJSON_IsFalse(config_get(config, "enabled")),
    };
}

static void release(struct consumer_entry *self) {
    self->phase = CONSUMER_RELEASING;
    timer_start(self->drain, self->steps->drain_ms);
    self->steps->release(self);
}

void consumer_entry_released(struct consumer_entry *self) {
    struct error *failure = self->failure;
    timer_stop(self->drain);
    self->failure = NULL;
    self->phase = CONSUMER_IDLE;
    if (self->is_stopping) {
        error_free(failure);
        entry_stopped(self->entry);
    } else {
        entry_failed(self->entry, failure);
    }
}

static void on_closed(void *data, struct error *error) {
    struct consumer_entry *self = data;
    if (error)
        log_error(self->entry->id, "the last checkpoint: %s", error->message);
    error_free(error);
    self->subscription = NULL;
    release(self);
}

void consumer_entry_fail(struct consumer_entry *self, struct error *error) {
    if (self->phase != CONSUMER_SUBSCRIBED) {
        error_free(error);
        return;
    }
    self->phase = CONSUMER_CLOSING;
    self->failure = error;
    timer_start(self->drain, self->steps->drain_ms);
    subscription_close(self->subscription, on_closed, self);
}

static void on_opened(void *data, struct error *error) {
    struct consumer_entry *self = data;
    if (error)
        consumer_entry_fail(self, error);
    else if (self->steps->subscribed)
        self->steps->subscribed(self);
    else
        entry_running(self->entry);
}

void consumer_entry_prepared(struct consumer_entry *self, struct error *error,
                             const struct subscription_options *options) {
    if (error || self->is_stopping) {
        self->failure = error;
        release(self);
        return;
    }
    self->phase = CONSUMER_SUBSCRIBED;
    self->subscription = subscription_open(options, on_opened);
}

/* An entry that is still preparing cannot be released yet, so that happens once it has prepared. */
void consumer_entry_stop(struct entry *entry) {
    struct consumer_entry *self = entry->instance;
    self->is_stopping = true;
    if (self->phase == CONSUMER_IDLE)
        entry_stopped(entry);
    else if (self->phase == CONSUMER_PREPARING)
        timer_start(self->drain, self->steps->drain_ms);
    else
        consumer_entry_fail(self, NULL);
}
