/* Opens a subscription: loads its record or makes one, checks its checkpoint against the journal as
 * that is now, and calls `opened`. */
#include "consumers/subscription/engine.h"
#include "consumers/subscription/roster.h"
#include "pipeline/event/epoch.h"
#include "runtime/log/log.h"
#include "runtime/store/state.h"

struct opening {
    struct state_request request;
    struct subscription *subscription;
    char *actor;
    struct records found;
    struct buffer plan;
    struct buffer letters;
    bool is_plan_damaged;
};

/* A failure is only logged, because a subscription must still run when the disk is full. */
static void add_to_roster(const struct subscription *subscription) {
    if (!subscription->source || !source_traits(subscription->source)->resumable)
        return;
    struct error *error = roster_add(subscription->record.id);
    if (error)
        log_warn(subscription->record.owner, "%s", error->message);
    error_free(error);
}

static void on_ready(void *data, struct error *error) {
    struct subscription *subscription = data;
    if (subscription->closed) {
        error_free(error);
        return;
    }
    subscription->ready = !error;
    if (!error) {
        dormant_forget(subscription->record.id);
        add_to_roster(subscription);
    }
    subscription->opened(subscription->options.data, error);
}

static void finish(struct opening *opening, struct error *error) {
    struct subscription *subscription = opening->subscription;
    if (error) {
        engine_answer(subscription, error, on_ready, subscription);
    } else {
        subscription->stored = true;
        saving_now(subscription, on_ready, subscription);
    }
    engine_release(subscription);
    records_free(&opening->found);
    buffer_free(&opening->plan);
    buffer_free(&opening->letters);
    free(opening->actor);
    free(opening);
}

static void on_now(void *data, struct error *error, struct read_point point) {
    struct opening *opening = data;
    if (!error)
        engine_seek(opening->subscription, checkpoint_at(point));
    finish(opening, error);
}

static void start_over(struct opening *opening, enum snapshot_need snapshot) {
    struct subscription *subscription = opening->subscription;
    if (subscription->options.start == START_NOW) {
        source_find_now(subscription->source, on_now, opening);
        return;
    }
    bool has_rows = subscription->options.start == START_SNAPSHOT;
    if (has_rows)
        subscription->record.snapshot = snapshot;
    engine_seek(subscription,
                (struct checkpoint){.sequence = has_rows ? source_head(subscription->source)
                                                         : source_tail(subscription->source)});
    finish(opening, NULL);
}

/* Takes over the stored record, but keeps the owner, kind and source that the options give, since
 * those may have changed. */
static void adopt(struct subscription *subscription, struct record *stored) {
    struct record *record = &subscription->record, given = *record;
    *record = *stored;
    record->id = given.id;
    record->owner = given.owner;
    record->kind = given.kind;
    record->source = given.source;
    *stored = (struct record){.id = stored->id,
                              .owner = stored->owner,
                              .kind = stored->kind,
                              .source = stored->source,
                              .settings = given.settings};
    subscription->options.settings = record->settings;
    if (record->state == SUBSCRIPTION_ACTIVE && !record->failures)
        engine_set_error(subscription, NULL);
    dispatcher_inherit_failures(&subscription->dispatcher, record->failures);
}

static bool fits_journal(const struct subscription *subscription) {
    const struct record *record = &subscription->record;
    uint64_t sequence = record->checkpoint.sequence;
    return record->journal == source_origin(subscription->source)->journal &&
           sequence <= source_head(subscription->source) &&
           (!record->epoch || sequence <= source_tail(subscription->source) ||
            record->epoch == epoch_of(record->journal, sequence));
}

/* Takes `cause`. */
static void lose_checkpoint(struct opening *opening, struct error *cause) {
    struct subscription *subscription = opening->subscription;
    subscription->record.has_checkpoint = false;
    subscription->stored = true;
    engine_lost(subscription, cause, source_tail(subscription->source));
    finish(opening, NULL);
}

static void resume(struct opening *opening) {
    struct subscription *subscription = opening->subscription;
    struct record *record = &subscription->record;
    plan_restore(&subscription->plan, buffer_slice(&opening->plan));
    bool has_all_letters =
        letters_restore(&subscription->aside.letters, buffer_slice(&opening->letters));
    if (opening->letters.size)
        dead_letters_changed(subscription);
    if (record->is_damaged || opening->is_plan_damaged || !has_all_letters) {
        record->state = SUBSCRIPTION_ACTIVE;
        lose_checkpoint(opening, error_new(ERROR_INTERNAL, RECORD_DAMAGED));
    } else if (record->has_checkpoint ? fits_journal(subscription)
                                      : record->state == SUBSCRIPTION_STALE) {
        finish(opening, NULL);
    } else if (!record->has_checkpoint && record->snapshot) {
        engine_seek(subscription,
                    (struct checkpoint){.sequence = source_head(subscription->source)});
        finish(opening, NULL);
    } else if (!record->has_checkpoint || !source_traits(subscription->source)->resumable) {
        record->has_checkpoint = false;
        start_over(opening, SNAPSHOT_REPAIR);
    } else {
        lose_checkpoint(opening, error_new(ERROR_NOT_FOUND,
                                           "its checkpoint is not in the journal that %s has now",
                                           record->source));
    }
}

/* The roster lists the subscription, but its record has gone. If it starts at the oldest event and
 * retention has removed none, it can start over and miss nothing. Otherwise its checkpoint is
 * lost. */
static void replace_missing(struct opening *opening) {
    struct subscription *subscription = opening->subscription;
    if (source_traits(subscription->source)->resumable &&
        (subscription->options.start != START_OLDEST || source_tail(subscription->source))) {
        lose_checkpoint(opening, error_new(ERROR_NOT_FOUND, RECORD_MISSING));
        return;
    }
    log_warn(subscription->record.owner, "%s starts over: " RECORD_MISSING,
             subscription->record.id);
    start_over(opening, SNAPSHOT_FIRST);
}

/* An input has no backfills, so of a stored plan only the tables that are listed remain. */
static void restore_listed(struct opening *opening) {
    struct plan *plan = &opening->subscription->plan;
    plan_restore(plan, buffer_slice(&opening->plan));
    LIST_EACH (link, &plan->tables) {
        struct planned_table *table = TABLE_OF(link, link);
        if (!table->need || table->due.flags || table->stage)
            plan_remove(plan, table);
    }
}

static struct error *open_input(struct opening *opening) {
    struct subscription *subscription = opening->subscription;
    const struct subscription_options *options = &subscription->options;
    const struct upstream *upstream = upstream_of(options->from);
    if (!upstream->open_input)
        return error_new(ERROR_INVALID, "%s has no events to subscribe to", options->from->id);
    subscription->record.has_checkpoint = false;
    subscription->record.snapshot = SNAPSHOT_NONE;
    restore_listed(opening);
    if (subscription->closed || options->disabled)
        return NULL;
    struct input_options wanted = {
        .group_id = options->group_id,
        .exact = subscription->policy.exact,
        .wants = reading_wants,
        .wake = engine_schedule,
        .recall = delivery_recall,
        .data = subscription,
    };
    return upstream->open_input(options->from, &wanted, &subscription->reading.input);
}

static struct error *load(struct state_request *request, struct store *store) {
    struct opening *opening = CONTAINER_OF(request, struct opening, request);
    const char *id = opening->subscription->options.id;
    TRY(records_load(store, id, NULL, &opening->found));
    TRY(letters_load(store, id, &opening->letters));
    return plan_load(store, id, &opening->plan, &opening->is_plan_damaged);
}

static void on_loaded(struct state_request *request, struct error *error) {
    struct opening *opening = CONTAINER_OF(request, struct opening, request);
    struct subscription *subscription = opening->subscription;
    if (!error && subscription_find(subscription->record.id))
        error = error_new(ERROR_ALREADY_EXISTS, "the subscription %s is open already",
                          subscription->record.id);
    if (!error && subscription->source)
        error = source_check_open(subscription->source);
    if (error) {
        finish(opening, error);
        return;
    }
    bool is_missing = opening->found.count && opening->found.items[0].is_missing;
    if (opening->found.count && !is_missing) {
        adopt(subscription, &opening->found.items[0]);
    } else {
        engine_audit(subscription, (struct audit){.action = "create", .actor = opening->actor});
        subscription->record.created_us = subscription->record.updated_us;
    }
    if (!subscription->source)
        finish(opening, open_input(opening));
    else if (is_missing)
        replace_missing(opening);
    else if (opening->found.count)
        resume(opening);
    else
        start_over(opening, SNAPSHOT_FIRST);
}

void opening_start(struct subscription *subscription, const char *actor) {
    struct opening *opening = memory_alloc(sizeof *opening);
    *opening = (struct opening){
        .request = {.run = load, .done = on_loaded},
        .subscription = subscription,
        .actor = text_copy(actor),
    };
    subscription->holds++;
    state_submit(&opening->request);
}
