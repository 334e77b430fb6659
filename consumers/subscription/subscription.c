/* The life of a subscription: its steps, its states and its end. */
#include "consumers/subscription/engine.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum { LAG_CHECK_MS = 30000 };

static struct list subscriptions;

struct subscription *subscription_next(struct subscription *previous) {
    struct list *link = previous ? previous->link.next : subscriptions.next;
    for (; link && link != &subscriptions; link = link->next) {
        struct subscription *subscription = CONTAINER_OF(link, struct subscription, link);
        if (subscription->ready && !subscription->closed)
            return subscription;
    }
    return NULL;
}

struct subscription *subscription_find(const char *id) {
    struct subscription *subscription = subscription_next(NULL);
    while (subscription && strcmp(subscription->record.id, id) != 0)
        subscription = subscription_next(subscription);
    return subscription;
}

struct input *subscription_input(const struct subscription *subscription) {
    return subscription->reading.input;
}

const char *engine_backfill_id(const struct subscription *subscription) {
    return subscription->source ? subscription->record.id : "kafka:NAME";
}

void engine_schedule(void *data) {
    struct subscription *subscription = data;
    loop_post(&subscription->step);
}

void engine_release(struct subscription *subscription) {
    subscription->holds--;
    engine_schedule(subscription);
}

void engine_answer(struct subscription *subscription, struct error *error,
                   subscription_done_fn *done, void *data) {
    struct waiter *waiter = memory_alloc(sizeof *waiter);
    *waiter = (struct waiter){.done = done, .data = data, .error = error};
    list_append(&subscription->answers, &waiter->link);
    engine_schedule(subscription);
}

enum subscription_state engine_state(const struct subscription *subscription) {
    enum subscription_state state = subscription->record.state;
    return state == SUBSCRIPTION_ACTIVE && subscription->options.disabled ? SUBSCRIPTION_PAUSED
                                                                          : state;
}

bool engine_backfills(const struct subscription *subscription) {
    return subscription->record.snapshot || plan_has_backfills(&subscription->plan);
}

bool engine_delivers(const struct subscription *subscription) {
    return !subscription->policy.pulls || engine_backfills(subscription);
}

void engine_set_error(struct subscription *subscription, const char *message) {
    free(subscription->record.error);
    subscription->record.error = text_copy(message);
}

void engine_audit(struct subscription *subscription, struct audit audit) {
    audit.subscription = subscription->record.id;
    history_add_audit(&subscription->saving.history, &audit, subscription->retention_us);
    subscription->record.updated_us = clock_wall_us();
}

/* A scan's bookmark is valid only if the consumer has had every change since the scan began. A jump
 * breaks that, so each running backfill starts over. */
void engine_seek(struct subscription *subscription, struct checkpoint checkpoint) {
    struct record *record = &subscription->record;
    uint32_t journal = source_origin(subscription->source)->journal;
    dead_letters_move(subscription, journal, checkpoint_read_point(checkpoint).sequence);
    if (subscription->policy.pulls || checkpoint_before(checkpoint, record->acked))
        record->acked = checkpoint;
    if (!subscription->policy.pulls && (!record->has_checkpoint || record->journal != journal))
        record->acked = (struct checkpoint){0};
    record->has_checkpoint = true;
    record->journal = journal;
    record->checkpoint = checkpoint;
    record->schema_sequence = checkpoint_read_point(checkpoint).sequence;
    free(record->skipped_events);
    record->skipped_events = NULL;
    delivery_supersede(subscription);
    LIST_EACH (link, &subscription->plan.tables) {
        struct planned_table *table = TABLE_OF(link, link);
        if (table->stage)
            repair_start_over(subscription, table);
        if (table->named_at)
            plan_touch(&subscription->plan, table);
        table->named_at = 0;
    }
    subscription->repair.is_reviewed = false;
    saving_soon(subscription);
}

static void notify(void *data, struct error *error) {
    struct subscription *subscription = data;
    const struct upstream *upstream = upstream_of(subscription->options.from);
    error_free(error);
    if (upstream->notify && subscription->record.state >= SUBSCRIPTION_DEAD)
        upstream->notify(subscription->options.from, subscription);
}

void engine_halt(struct subscription *subscription, enum subscription_state state,
                 struct error *cause) {
    const char *id = subscription->record.id, *name = subscription_state_name(state);
    subscription->record.state = state;
    subscription->reading.restart = true;
    engine_set_error(subscription, cause->message);
    engine_audit(subscription, (struct audit){.action = name, .detail = cause->message});
    log_error(subscription->record.owner, "subscription %s is %s: %s", id, name, cause->message);
    error_free(cause);
    saving_now(subscription, notify, subscription);
    engine_schedule(subscription);
}

/* The advice for an operator on how to recover from lost events. */
static char *remedy(const struct subscription *subscription, uint64_t sequence) {
    const char *id = subscription->record.id;
    char cursor[CURSOR_TEXT_SIZE];
    cursor_format(cursor, (struct cursor){.journal = source_origin(subscription->source)->journal,
                                          .sequence = sequence});
    return text_format("`moontail subscription snapshot %s` copies the tables again, and `moontail "
                       "subscription replay %s --after %s` goes on without the events",
                       id, id, cursor);
}

void engine_lost(struct subscription *subscription, struct error *cause, uint64_t sequence) {
    struct record *record = &subscription->record;
    const struct consumer_policy *policy = &subscription->policy;
    if ((record->snapshot && !record->snapshot_tables) || (policy->refreshes && policy->sweeps)) {
        log_warn(record->owner, "the snapshot of %s stands in for lost events: %s", record->id,
                 cause->message);
        engine_audit(subscription, (struct audit){.action = "snapshot", .detail = cause->message});
        record->snapshot = snapshot_as_repair(record->snapshot);
        free(record->snapshot_tables);
        record->snapshot_tables = NULL;
        engine_seek(subscription, (struct checkpoint){.sequence = sequence});
    } else {
        delivery_supersede(subscription);
        char *advice = remedy(subscription, sequence);
        engine_halt(subscription, SUBSCRIPTION_STALE,
                    error_new(cause->kind, "%s; %s", cause->message, advice));
        free(advice);
    }
    error_free(cause);
}

/* Runs periodically, to notice what no event announces, such as retention passing the checkpoint of
 * a subscription that is not reading. */
static void on_lag_timer(void *data) {
    struct subscription *subscription = data;
    if (!subscription->ready || subscription->closed)
        return;
    if (subscription->saving.history.deliveries.bytes.size)
        saving_soon(subscription);
    bool reads = !subscription->policy.pulls && engine_state(subscription) == SUBSCRIPTION_ACTIVE &&
                 !subscription->record.error;
    if (reads)
        engine_schedule(subscription);
    else
        lag_refresh(subscription);
}

/* Only the lag timer moves an idle consumer that pulls past filtered events, and must do that
 * before retention removes them. */
static uint64_t lag_check_period_ms(const struct subscription *subscription) {
    uint64_t in_time_ms = (uint64_t)subscription->retention_us / 1000 / 4 + 1;
    return subscription->policy.pulls && in_time_ms < LAG_CHECK_MS ? in_time_ms : LAG_CHECK_MS;
}

static void destroy(struct subscription *subscription) {
    if (subscription->deleting)
        dormant_forget(subscription->record.id);
    else if (subscription->stored)
        dormant_add(&subscription->record);
    list_remove(&subscription->link);
    loop_unpost(&subscription->step);
    timer_destroy(subscription->backoff);
    timer_destroy(subscription->stall);
    timer_destroy(subscription->lag_timer);
    saving_withdraw(subscription);
    history_free(&subscription->saving.history);
    delivery_free(subscription);
    letters_free(&subscription->aside.letters);
    plan_free(&subscription->plan);
    record_free(&subscription->record);
    free((char *)subscription->options.group_id);
    free(subscription);
}

static void on_input_closed(void *data) {
    engine_release(data);
}

static void on_last_save(void *data, struct error *error) {
    struct subscription *subscription = data;
    subscription->close_error = error;
}

/* Takes closing as far as it can go now. Whatever it has to wait for schedules another step when it
 * ends. */
static void close_step(struct subscription *subscription) {
    delivery_cancel_batches(subscription);
    if (dispatcher_has(&subscription->dispatcher, BATCH_OUT))
        return;
    reading_stop(subscription);
    struct input *input = subscription->reading.input;
    if (input) {
        subscription->reading.input = NULL;
        subscription->holds++;
        input->close(input, on_input_closed, subscription);
    }
    if (subscription->holds || !list_empty(&subscription->answers))
        return;
    bool is_unsaved =
        subscription->saving.dirty || subscription->saving.history.deliveries.bytes.size;
    if (subscription->stored && is_unsaved && !subscription->close_error) {
        saving_now(subscription, on_last_save, subscription);
        return;
    }
    subscription_done_fn *closed = subscription->closed;
    void *data = subscription->closed_data;
    struct error *error = subscription->close_error;
    destroy(subscription);
    closed(data, error);
}

static void step(struct post *post) {
    struct subscription *subscription = CONTAINER_OF(post, struct subscription, step);
    struct list due = {0};
    list_move(&due, &subscription->answers);
    for (struct list *link; (link = list_pop(&due));) {
        struct waiter *waiter = CONTAINER_OF(link, struct waiter, link);
        waiter->done(waiter->data, waiter->error);
        free(waiter);
    }
    lag_step(subscription);
    if (subscription->closed)
        close_step(subscription);
    else if (subscription->ready)
        delivery_step(subscription);
}

struct subscription *subscription_open(const struct subscription_options *options,
                                       subscription_done_fn *opened) {
    struct subscription *subscription = memory_alloc(sizeof *subscription);
    struct source *source = upstream_source(options->from);
    const struct entry *entry = source ? source_entry(source) : NULL;
    *subscription = (struct subscription){
        .options = *options,
        .policy = options->consumer->policy(options->data),
        .source = source,
        .retention_us =
            entry ? config_integer(entry->config, "retention") * 1000 : DEFAULT_RETENTION_US,
        .record = {.id = text_copy(options->id),
                   .owner = text_copy(options->owner),
                   .kind = text_copy(options->consumer->kind),
                   .source = entry ? text_copy(entry->id) : NULL,
                   .settings = text_copy(options->settings)},
        .step.run = step,
        .backoff = timer_create_for(engine_schedule, subscription),
        .stall = timer_create_for(engine_schedule, subscription),
        .lag_timer = timer_create_for(on_lag_timer, subscription),
        .opened = opened,
    };
    struct subscription_options *own = &subscription->options;
    own->id = subscription->record.id;
    own->owner = subscription->record.owner;
    own->settings = subscription->record.settings;
    own->group_id = text_copy(options->group_id);
    own->actor = NULL;
    delivery_init(subscription);
    list_append(&subscriptions, &subscription->link);
    timer_repeat(subscription->lag_timer, lag_check_period_ms(subscription));
    opening_start(subscription, options->actor);
    return subscription;
}

void subscription_close(struct subscription *subscription, subscription_done_fn *closed,
                        void *data) {
    subscription->closed = closed;
    subscription->closed_data = data;
    engine_schedule(subscription);
}

void subscription_delete(struct subscription *subscription, const char *actor,
                         subscription_done_fn *closed, void *data) {
    subscription->deleting = true;
    engine_audit(subscription, (struct audit){.action = "delete", .actor = actor});
    saving_soon(subscription);
    subscription_close(subscription, closed, data);
}
