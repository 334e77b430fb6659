/* An operator's requests about backfills. */
#include "consumers/subscription/engine.h"
#include "consumers/subscription/operate.h"
#include "pipeline/source/scan.h"

/* A name is looked up among the view's names for tables first, and then among the source's. */
static struct error *resolve_table(struct subscription *subscription, const char *name,
                                   struct relation **relation) {
    const struct relations *tables = source_tables(subscription->source);
    const struct view *view = subscription->options.view;
    *relation = NULL;
    for (size_t i = 0; view && i < tables->count; i++) {
        const char *shown = view->name_of(view, tables->items[i]);
        if (shown && strcmp(shown, name) == 0)
            *relation = tables->items[i];
    }
    if (!*relation)
        TRY(relations_resolve(tables, name, relation));
    if (!reading_wants(subscription, *relation))
        return error_new(ERROR_INVALID, "%s does not subscribe to %s", subscription->record.id,
                         (*relation)->name);
    return NULL;
}

/* With no names, every table that the subscription reads. */
static struct error *resolve_tables(struct subscription *subscription, const cJSON *names,
                                    struct relations *found) {
    const struct relations *tables = source_tables(subscription->source);
    for (size_t i = 0; !names && i < tables->count; i++)
        if (reading_wants(subscription, tables->items[i]))
            relations_add(found, tables->items[i]);
    CONFIG_EACH (name, names) {
        struct relation *relation;
        TRY(resolve_table(subscription, name->valuestring, &relation));
        relations_add(found, relation);
    }
    return NULL;
}

static void request_all(struct subscription *subscription, bool discards, const char *actor) {
    struct record *record = &subscription->record;
    bool has_lost = discards || record->state == SUBSCRIPTION_STALE ||
                    (record->snapshot && record->snapshot != SNAPSHOT_REQUESTED);
    record->snapshot = has_lost ? SNAPSHOT_REQUESTED_REPAIR : SNAPSHOT_REQUESTED;
    free(record->snapshot_tables);
    record->snapshot_tables = NULL;
    if (discards || !record->has_checkpoint)
        engine_seek(subscription,
                    (struct checkpoint){.sequence = discards ? source_head(subscription->source)
                                                             : source_tail(subscription->source)});
    const char *detail = discards ? "in place of the events that it had not handled" : NULL;
    operate_reactivate(subscription,
                       (struct audit){.action = "snapshot", .actor = actor, .detail = detail});
}

/* A request for a backfill with a condition, which waits while the database checks that
 * condition. */
struct partial {
    struct subscription *subscription;
    struct relations tables;
    char *where;
    char *actor;
    subscription_done_fn *done;
    void *data;
};

static void request_part(const struct partial *partial) {
    struct subscription *subscription = partial->subscription;
    unsigned flags = partial->where ? 0 : SCOPE_REPLACES | SCOPE_REQUESTED;
    struct buffer detail = {0};
    for (size_t i = 0; i < partial->tables.count; i++) {
        struct planned_table *table = plan_get(&subscription->plan, partial->tables.items[i]);
        table->named_at = source_head(subscription->source);
        repair_request(subscription, table, (struct scope){flags, text_copy(partial->where), NULL});
        buffer_printf(&detail, "%s%s", i ? ", " : "", table->name);
    }
    if (partial->where)
        buffer_printf(&detail, " where %s", partial->where);
    subscription->repair.not_before_ms = 0;
    operate_reactivate(subscription, (struct audit){.action = "snapshot",
                                                    .actor = partial->actor,
                                                    .detail = buffer_text(&detail)});
    buffer_free(&detail);
}

static struct error *check_not_stale(const struct subscription *subscription) {
    if (subscription->record.state != SUBSCRIPTION_STALE)
        return NULL;
    return error_new(
        ERROR_CONFLICT,
        "%s is stale, so any of its tables may have missed changes: take a snapshot of "
        "them all",
        subscription->record.id);
}

static void on_checked(void *data, struct error *error, const uint64_t *rows) {
    (void)rows;
    struct partial *partial = data;
    if (!error && !(error = check_not_stale(partial->subscription)))
        request_part(partial);
    operate_conclude(partial->subscription, error, partial->done, partial->data);
    engine_release(partial->subscription);
    relations_free(&partial->tables);
    free(partial->where);
    free(partial->actor);
    free(partial);
}

static struct error *check_part(struct partial *partial, const cJSON *names) {
    TRY(check_not_stale(partial->subscription));
    TRY(resolve_tables(partial->subscription, names, &partial->tables));
    bool sends_rows = !partial->subscription->policy.backfills_itself;
    for (size_t i = 0; partial->where && sends_rows && i < partial->tables.count; i++)
        if (!scan_has_key(partial->tables.items[i]))
            return error_new(ERROR_INVALID,
                             "%s has no key, so rows that came again would be there twice: "
                             "backfill all of it",
                             partial->tables.items[i]->name);
    return NULL;
}

void subscription_snapshot(struct subscription *subscription, struct backfill_request request,
                           const char *actor, subscription_done_fn *done, void *data) {
    struct error *error = operate_check_has_journal(subscription);
    if (error || (!request.tables && !request.where)) {
        if (!error)
            request_all(subscription, request.discards_backlog, actor);
        operate_conclude(subscription, error, done, data);
        return;
    }
    struct partial *partial = memory_alloc(sizeof *partial);
    *partial = (struct partial){
        subscription, {0}, text_copy(request.where), text_copy(actor), done, data,
    };
    subscription->holds++;
    error = check_part(partial, request.tables);
    if (error || !request.where)
        on_checked(partial, error, NULL);
    else
        source_estimate(subscription->source, &partial->tables, request.where, on_checked, partial);
}

/* If the consumer has been told that the backfill began, it is told of the cancellation too, when
 * it next runs. */
static void cancel_table(struct subscription *subscription, struct planned_table *table) {
    struct plan *plan = &subscription->plan;
    bool runs = table->stage == STAGE_COPYING || table->stage == STAGE_COPIED;
    bool is_wrong = (table->due.flags | (runs ? table->run.flags : 0)) & SCOPE_NEEDED;
    if (is_wrong && !table->need)
        repair_report(subscription, table, "its backfill was canceled");
    if (table->due.flags)
        plan_drop_due(plan, table);
    if (runs) {
        backfill_release(subscription, table, true);
        plan_set_stage(plan, table, STAGE_CANCELED);
    }
}

/* Without the backfill that the consumer runs for itself, any of its tables may be wrong. */
static void report_all(struct subscription *subscription) {
    struct relations tables = {0};
    error_free(resolve_tables(subscription, NULL, &tables));
    for (size_t i = 0; i < tables.count; i++)
        repair_report(subscription, plan_get(&subscription->plan, tables.items[i]),
                      "its backfill was canceled");
    relations_free(&tables);
}

static struct error *cancel(struct subscription *subscription, const char *actor) {
    struct plan *plan = &subscription->plan;
    if (!subscription_info(subscription).in_snapshot)
        return error_new(ERROR_CONFLICT, "%s has no backfill to cancel", subscription->record.id);
    TRY(operate_check_has_journal(subscription));
    if (subscription->policy.backfills_itself &&
        subscription->options.consumer->report(subscription->options.data).backfill_needed)
        report_all(subscription);
    if (subscription->record.snapshot > SNAPSHOT_NONE)
        repair_list_tables(subscription);
    LIST_EACH (link, &plan->tables) {
        cancel_table(subscription, TABLE_OF(link, link));
    }
    subscription->reading.restart = true;
    if (subscription->record.state < SUBSCRIPTION_DEAD)
        delivery_reset_failures(subscription);
    engine_audit(subscription, (struct audit){.action = "cancel", .actor = actor});
    return NULL;
}

struct cancellation {
    struct subscription *subscription;
    subscription_done_fn *done;
    void *data;
};

/* The tables that will need a backfill are stored before the consumer cancels its own. Otherwise a
 * crash in between would leave a wrong copy with nothing to show it. */
static void on_cancel_stored(void *data, struct error *error) {
    struct cancellation self = *(struct cancellation *)data;
    const struct subscription_options *options = &self.subscription->options;
    free(data);
    if (error || !options->consumer->cancel_backfill)
        self.done(self.data, error);
    else
        options->consumer->cancel_backfill(options->data, self.done, self.data);
}

void subscription_cancel_snapshot(struct subscription *subscription, const char *actor,
                                  subscription_done_fn *done, void *data) {
    struct cancellation *cancellation = memory_alloc(sizeof *cancellation);
    *cancellation = (struct cancellation){subscription, done, data};
    operate_conclude(subscription, cancel(subscription, actor), on_cancel_stored, cancellation);
}

/* A table that needs a backfill may no longer be captured, so its name in the plan counts first. */
static struct error *find_in_need(struct subscription *subscription, const char *name,
                                  struct planned_table **table) {
    struct relation *relation;
    if (!(*table = plan_find(&subscription->plan, name)) && subscription->source) {
        TRY(resolve_table(subscription, name, &relation));
        *table = plan_find(&subscription->plan, relation->name);
    }
    if (!*table || !(*table)->need)
        return error_new(ERROR_CONFLICT, "%s needs no backfill of %s", subscription->record.id,
                         name);
    return NULL;
}

static void accept_table(struct subscription *subscription, struct planned_table *table,
                         const char *actor) {
    char *detail = text_format("%s: %s", table->name, table->need);
    engine_audit(subscription,
                 (struct audit){.action = "accept", .actor = actor, .detail = detail});
    free(detail);
    plan_set_need(&subscription->plan, table, NULL);
    repair_prune(subscription, table);
}

static struct error *accept_tables(struct subscription *subscription, const cJSON *names,
                                   const char *actor) {
    struct planned_table *table;
    if (!subscription->plan.needs)
        return error_new(ERROR_CONFLICT, "%s needs no backfill", subscription->record.id);
    CONFIG_EACH (name, names) {
        TRY(find_in_need(subscription, name->valuestring, &table));
    }
    CONFIG_EACH (name, names) {
        struct error *is_repeated = find_in_need(subscription, name->valuestring, &table);
        if (!is_repeated)
            accept_table(subscription, table, actor);
        error_free(is_repeated);
    }
    LIST_EACH (link, &subscription->plan.tables) {
        if (!names && TABLE_OF(link, link)->need)
            accept_table(subscription, TABLE_OF(link, link), actor);
    }
    return NULL;
}

void subscription_accept(struct subscription *subscription, const cJSON *tables, const char *actor,
                         subscription_done_fn *done, void *data) {
    operate_conclude(subscription, accept_tables(subscription, tables, actor), done, data);
}
