/* Decides what each table needs so that the consumer's copy equals it: nothing, a backfill, or an
 * entry in `needs_backfill` for an operator to act on. */
#include "consumers/subscription/engine.h"
#include "consumers/subscription/shaping.h"
#include "pipeline/event/table_change.h"
#include "pipeline/source/scan.h"
#include "runtime/base/clock.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"

/* Migrations usually come several at a time. A backfill therefore waits until none has come for
 * SETTLE_MS, so that one serves them all. */
enum { SETTLE_MS = 2000, SETTLE_AT_MOST_MS = 30000 };

static const unsigned FIRST_FILL = SCOPE_FIRST | SCOPE_REMOVES | SCOPE_NEEDED;

static bool starts_with_rows(const struct subscription *subscription) {
    return subscription->options.start == START_SNAPSHOT;
}

/* Whether a table that begins to reach the consumer comes with the rows that it has already. */
static bool fills_tables(const struct subscription *subscription) {
    return starts_with_rows(subscription) || subscription->policy.refreshes;
}

static bool keeps_copy(const struct subscription *subscription) {
    return fills_tables(subscription) || subscription->policy.sweeps ||
           subscription->options.consumer->feeds_copies;
}

static bool follows_schema(const struct subscription *subscription) {
    return reading_ops(subscription) & OP_BIT(OP_SCHEMA);
}

void repair_forget(struct subscription *subscription, struct planned_table *table) {
    backfill_release(subscription, table, true);
    plan_remove(&subscription->plan, table);
    saving_soon(subscription);
}

/* If the consumer keeps a copy, the plan keeps all its tables, so that it can tell when one stops
 * being read. */
void repair_prune(struct subscription *subscription, struct planned_table *table) {
    if (!keeps_copy(subscription) && !table->need && !table->due.flags && !table->stage)
        repair_forget(subscription, table);
}

void repair_start_over(struct subscription *subscription, struct planned_table *table) {
    backfill_release(subscription, table, true);
    bool was_canceled = table->stage == STAGE_CANCELED;
    struct scope run = plan_end_run(&subscription->plan, table);
    run.flags &= ~SCOPE_SWEPT;
    if (run.flags && !was_canceled)
        plan_add_due(&subscription->plan, table, run);
    else
        scope_free(&run);
    saving_soon(subscription);
    engine_schedule(subscription);
}

/* A backfill of a part waits for the one that runs, so that a table which gains a partition every
 * day is not copied from its first row every day. */
void repair_request(struct subscription *subscription, struct planned_table *table,
                    struct scope scope) {
    plan_add_due(&subscription->plan, table, scope);
    if (!table->due.where)
        repair_start_over(subscription, table);
    saving_soon(subscription);
    engine_schedule(subscription);
}

void repair_report(struct subscription *subscription, struct planned_table *table,
                   const char *reason) {
    const struct record *record = &subscription->record;
    plan_set_need(&subscription->plan, table, reason);
    table->run.flags &= ~SCOPE_SETTLES;
    log_error(record->owner,
              "%s needs a backfill of %s: %s; `moontail subscription snapshot %s --tables %s` "
              "copies it, and `moontail subscription accept %s` leaves it as it is",
              record->id, table->name, reason, engine_backfill_id(subscription), table->name,
              record->id);
    saving_soon(subscription);
}

static void let_settle(struct subscription *subscription) {
    struct repair *repair = &subscription->repair;
    int64_t now_ms = clock_monotonic_ms();
    if (repair->not_before_ms < now_ms)
        repair->latest_ms = now_ms + SETTLE_AT_MOST_MS;
    repair->not_before_ms = now_ms + SETTLE_MS;
    if (repair->not_before_ms > repair->latest_ms)
        repair->not_before_ms = repair->latest_ms;
}

static char *copy_of(struct slice text) {
    return text.size ? text_copy_n(text.data, text.size) : NULL;
}

static bool may_have_lost_rows(const struct table_change *change) {
    return change->rows == ROWS_REMOVED || change->rows == ROWS_UNKNOWN;
}

/* The smallest backfill that repairs a change. It covers only the affected rows, unless rows may
 * have to be removed and the consumer can sweep only whole tables. */
static struct scope scope_for(const struct subscription *subscription,
                              const struct table_change *change) {
    struct scope scope = {.flags = SCOPE_NEEDED};
    bool is_in_doubt = change->rows == ROWS_REWRITTEN && !change->lossless;
    bool sweeps = (may_have_lost_rows(change) || is_in_doubt) && subscription->policy.sweeps;
    if (change->where.size &&
        (!sweeps || (change->bounds.size && subscription->policy.sweeps_bounds))) {
        scope.where = copy_of(change->where);
        if (sweeps)
            scope.bounds = text_format("[%.*s]", (int)change->bounds.size, change->bounds.data);
    }
    if (sweeps)
        scope.flags |= SCOPE_REMOVES | (scope.where ? 0 : SCOPE_SETTLES);
    return scope;
}

/* If a backfill of the whole table with any of these flags is due, it will repair the loss too.
 * This marks it as needed, and returns true. */
static bool leave_to_due(struct subscription *subscription, struct planned_table *table,
                         unsigned flags) {
    if (!(table->due.flags & flags) || table->due.where)
        return false;
    plan_rely_on_due(&subscription->plan, table);
    saving_soon(subscription);
    return true;
}

static bool has_missed_changes(const struct table_change *change) {
    return change->rows == ROWS_UNKNOWN && !change->lossless;
}

/* Decides what to do when a table's rows have changed without change events. See
 * docs/concepts/backfills.md. */
static void plan_repair(struct subscription *subscription, struct planned_table *table,
                        const struct table_change *change) {
    const struct consumer_policy *policy = &subscription->policy;
    /* A consumer that keeps no copy only records events, so it has lost something only if changes
     * were missed. */
    if (change->rows == ROWS_SAME || (!keeps_copy(subscription) && !has_missed_changes(change)))
        return;
    if (!policy->refreshes && !may_have_lost_rows(change) &&
        leave_to_due(subscription, table, SCOPE_SET))
        return;
    char *reason = change->reason.size ? copy_of(change->reason)
                                       : text_copy("its rows changed with no change to tell of it");
    /* Copying the rows again does not remove one that has gone, and a truncate is sent only when an
     * operator asks. So only a consumer that sweeps can repair lost rows by itself. */
    bool is_repaired = policy->refreshes && (policy->sweeps || !may_have_lost_rows(change));
    if (policy->refreshes && (policy->sweeps || change->rows != ROWS_REMOVED)) {
        log_info(subscription->record.owner, "%s gets the rows of %s again: %s",
                 subscription->record.id, table->name, reason);
        repair_request(subscription, table, scope_for(subscription, change));
        let_settle(subscription);
    }
    if (!is_repaired)
        repair_report(subscription, table, reason);
    free(reason);
}

void repair_table(struct subscription *subscription, const struct relation *relation,
                  const struct table_change *change) {
    struct planned_table *table = plan_get(&subscription->plan, relation);
    plan_repair(subscription, table, change);
    repair_prune(subscription, table);
}

static void stop_reading(struct subscription *subscription, struct planned_table *table) {
    struct plan *plan = &subscription->plan;
    repair_start_over(subscription, table);
    plan_drop_due(plan, table);
    plan_set_need(plan, table, NULL);
    table->is_unread = true;
    repair_prune(subscription, table);
}

/* The source may list a new table a moment before the event that adds it. A first fill that began
 * in that moment has read nothing yet. */
static bool awaits_first_row(const struct planned_table *table) {
    return table->stage == STAGE_COPYING && table->run.flags & SCOPE_FIRST && !table->bookmark.size;
}

/* Plans for a table whose changes begin to reach the consumer. `is_whole` says that it is new and
 * empty, so that all its rows will come as changes. */
static void start_reading(struct subscription *subscription, const struct relation *relation,
                          bool is_whole) {
    struct planned_table *table = plan_get(&subscription->plan, relation);
    if (table->is_unread) {
        table->is_unread = false;
        plan_touch(&subscription->plan, table);
        plan_repair(
            subscription, table,
            &(struct table_change){.rows = ROWS_UNKNOWN,
                                   .reason = slice_of("its changes did not come for a time")});
    } else if (is_whole && table->due.flags == (FIRST_FILL | SCOPE_SET)) {
        plan_drop_due(&subscription->plan, table);
    } else if (!is_whole && !awaits_first_row(table) && fills_tables(subscription)) {
        repair_request(subscription, table, (struct scope){.flags = FIRST_FILL});
    }
}

/* The table no longer comes under this name. A consumer that gets no schema events is not told, and
 * keeps the rows, so the plan remembers that in case the name comes back. */
static void lose_name(struct subscription *subscription, struct planned_table *table,
                      const struct event *schema) {
    struct table_change change = table_change_of(schema);
    if (follows_schema(subscription) && !change.uncaptured) {
        repair_forget(subscription, table);
        return;
    }
    bool goes_stale = change.uncaptured && change.rows == ROWS_UNKNOWN && keeps_copy(subscription);
    stop_reading(subscription, table);
    if (goes_stale) {
        const char *reason = "the source cannot capture it for now";
        plan_set_need(&subscription->plan, table, reason);
        log_error(subscription->record.owner,
                  "%s gets no more changes of %s: %s, and `moontail status` says why",
                  subscription->record.id, table->name, reason);
    }
}

/* The source lists the new name before the event is read, so a backfill may be due or running under
 * that name already. The table takes it over. */
static void follow_rename(struct subscription *subscription, struct planned_table *table,
                          const struct event *schema) {
    struct planned_table *other = plan_find(&subscription->plan, schema->relation->name);
    if (other && other->stage)
        repair_start_over(subscription, other);
    if (other && other->due.flags && !other->is_unread) {
        repair_request(subscription, table, other->due);
        other->due = (struct scope){0};
    }
    backfill_release(subscription, table, false);
    plan_rename(&subscription->plan, table, schema->relation->name);
}

static void widen(struct scope *scope) {
    unsigned flags = scope->flags;
    scope_free(scope);
    scope->flags = flags;
}

/* A running scan continues under the table's new definition. It starts over if the table has gained
 * or lost its key, or if it has a condition, which may name a column that is no longer there. */
static void follow_definition(struct subscription *subscription, struct planned_table *table,
                              const struct event *schema) {
    struct relation *relation = schema->relation;
    if (schema->previous && !relation_extends(relation, schema->previous) &&
        table->named_at < schema->sequence) {
        if (table->run.where)
            repair_start_over(subscription, table);
        widen(&table->due);
        plan_touch(&subscription->plan, table);
    }
    if (!table->stage)
        return;
    if (scan_has_key(relation) != scan_has_key(table->relation)) {
        repair_start_over(subscription, table);
        return;
    }
    backfill_release(subscription, table, false);
    relation_release(table->relation);
    table->relation = relation_retain(relation);
    plan_touch(&subscription->plan, table);
}

/* To a view's consumer, a table that it shows under another name is another table. */
static bool survives_rename(const struct subscription *subscription, const struct event *schema) {
    const struct view *view = subscription->options.view;
    if (!view)
        return follows_schema(subscription);
    return strcmp(view->name_of(view, schema->previous), view->name_of(view, schema->relation)) ==
           0;
}

/* Moves or drops what the plan has under the name that a table gives up. If an operator has asked
 * for that name since, the entry stays for the table that has the name now. Returns true if the
 * renamed table has thereby lost a backfill that it needed. */
static bool leave_name(struct subscription *subscription, const struct relation *before,
                       const struct event *schema, bool continues) {
    struct planned_table *table = plan_get(&subscription->plan, before);
    if (table->named_at >= schema->sequence)
        return continues && (table->need || (table->due.flags | table->run.flags) & SCOPE_NEEDED);
    if (continues)
        follow_rename(subscription, table, schema);
    else
        lose_name(subscription, table, schema);
    return false;
}

/* A table that was not captured for a time may come back under another name. A consumer that gets
 * the event knows it by its identity, so nothing is left of it under the old one. */
static void forget_former_name(struct subscription *subscription, const struct relation *relation) {
    if (!subscription->plan.needs || !relation->table_id || !follows_schema(subscription))
        return;
    LIST_EACH (link, &subscription->plan.tables) {
        struct planned_table *table = TABLE_OF(link, link);
        if (table->is_unread && table->table_id == relation->table_id &&
            strcmp(table->name, relation->name) != 0)
            repair_forget(subscription, table);
    }
}

/* What a new definition does to rows that were passed on under the previous one. A row's key
 * includes the names of its columns, so a row that is sent under other names replaces nothing. */
static struct table_change change_of_columns(const struct relation *previous,
                                             const struct relation *relation) {
    struct table_change change = {.lossless = true};
    for (size_t i = 0; i < previous->column_count; i++) {
        const struct column *was = &previous->columns[i], *is = relation_twin(relation, was);
        if (change.rows == ROWS_UNKNOWN || (is && strcmp(is->name, was->name) == 0))
            continue;
        change.rows = was->key ? ROWS_UNKNOWN : ROWS_REWRITTEN;
        change.reason = slice_of(!is        ? "a column was dropped"
                                 : was->key ? "a column of its key was renamed"
                                            : "a column was renamed");
    }
    return change;
}

/* The copies that a consumer feeds hear of no migration, so a rename or a drop leaves them wrong
 * although no row of the source has changed. */
static struct table_change change_for_fed_copies(struct subscription *subscription,
                                                 const struct event *schema,
                                                 struct table_change change) {
    const struct subscription_options *options = &subscription->options;
    if (!options->consumer->feeds_copies(options->data, schema->relation))
        return fills_tables(subscription) || has_missed_changes(&change) ? change
                                                                         : (struct table_change){0};
    if (!schema->previous || change.rows == ROWS_UNKNOWN)
        return change;
    if (strcmp(schema->previous->name, schema->relation->name) != 0)
        return (struct table_change){.rows = ROWS_ADDED, .reason = slice_of("it was renamed")};
    struct relation *previous = relation_retain(shaping_definition(subscription, schema->previous));
    struct table_change columns =
        change_of_columns(previous, shaping_definition(subscription, schema->relation));
    relation_release(previous);
    if (columns.rows == ROWS_SAME)
        return change;
    if (change.rows == ROWS_REMOVED)
        columns.rows = ROWS_UNKNOWN;
    return columns;
}

void repair_follow_schema(struct subscription *subscription, const struct event *schema) {
    struct plan *plan = &subscription->plan;
    if (subscription->policy.backfills_itself ||
        schema->sequence <= subscription->record.schema_sequence)
        return;
    subscription->record.schema_sequence = schema->sequence;
    saving_soon(subscription);

    const struct relation *before = schema->dropped ? schema->relation : schema->previous;
    bool was_read = before && reading_wants(subscription, before);
    bool is_read = !schema->dropped && reading_wants(subscription, schema->relation);
    bool is_renamed = was_read && is_read && strcmp(before->name, schema->relation->name) != 0;
    bool continues = was_read && is_read && (!is_renamed || survives_rename(subscription, schema));
    bool lost_backfill = was_read && (!continues || is_renamed) &&
                         leave_name(subscription, before, schema, continues);
    if (!is_read)
        return;
    if (!before)
        forget_former_name(subscription, schema->relation);

    const struct view *view = subscription->options.view;
    struct table_change change = view ? view->change_of(view, schema) : table_change_of(schema);
    bool feeds_copies = subscription->options.consumer->feeds_copies;
    if (feeds_copies)
        change = change_for_fed_copies(subscription, schema, change);
    if (lost_backfill)
        change = (struct table_change){
            .rows = ROWS_UNKNOWN, .reason = slice_of("it was renamed before its backfill ended")};
    struct planned_table *table = plan_get(plan, schema->relation);
    bool leaves_rows_behind = is_renamed && feeds_copies && !fills_tables(subscription);
    bool is_new =
        !continues && !leaves_rows_behind && !table->is_unread && change.rows != ROWS_UNKNOWN;
    follow_definition(subscription, table, schema);
    if (is_new || table->is_unread) {
        start_reading(subscription, schema->relation, !before && change.rows == ROWS_SAME);
        let_settle(subscription);
    } else {
        plan_repair(subscription, table, &change);
    }
    repair_prune(subscription, table);
}

/* When the view cannot show a change, the consumer's copy misses it and needs repair. Nothing is
 * done if the table is already listed under `needs_backfill` and will stay there, or if a backfill
 * that repairs it is due. */
static void follow_hidden_change(struct subscription *subscription, const struct event *change) {
    const struct view *view = subscription->options.view;
    if (!view || !keeps_copy(subscription))
        return;
    struct table_change loss = view->change_of(view, change);
    if (loss.rows == ROWS_SAME)
        return;
    struct planned_table *table = plan_get(&subscription->plan, change->relation);
    bool is_listed = table->need && !(table->run.flags & SCOPE_SETTLES);
    if (!is_listed && !leave_to_due(subscription, table, SCOPE_SETTLES))
        plan_repair(subscription, table, &loss);
}

void subscription_pulled(struct subscription *subscription, const struct event *change) {
    if (change->op != OP_SCHEMA && change->sequence > subscription->record.checkpoint.sequence)
        follow_hidden_change(subscription, change);
}

void repair_follow_change(struct subscription *subscription, const struct event *change) {
    struct reading *reading = &subscription->reading;
    follow_hidden_change(subscription, change);
    if (!keeps_copy(subscription) || subscription->policy.transactional ||
        subscription->options.consumer->gather ||
        !collisions_notice(&reading->collisions, change, reading->started_after))
        return;
    struct planned_table *table = plan_get(&subscription->plan, change->relation);
    if (table->need || leave_to_due(subscription, table, SCOPE_SET))
        return;
    if (!subscription->policy.refreshes) {
        repair_report(subscription, table, "its rows traded a deferrable key");
        return;
    }
    /* An application may do this all the time, so a backfill that runs is left to finish first. */
    log_info(subscription->record.owner,
             "%s gets the rows of %s again: they traded a deferrable key", subscription->record.id,
             table->name);
    plan_add_due(&subscription->plan, table, (struct scope){.flags = SCOPE_NEEDED});
    let_settle(subscription);
    saving_soon(subscription);
}

/* Whether the plan has the table under a name that an event in the backlog will change. */
static bool has_earlier_name(const struct plan *plan, const struct relation *relation) {
    LIST_EACH (link, &plan->tables) {
        const struct planned_table *table = TABLE_OF(link, link);
        if (relation->table_id && table->table_id == relation->table_id && !table->is_unread)
            return true;
    }
    return false;
}

/* Grants and filters may have changed since the plan was stored. A table that the plan lacks is new
 * to the consumer only if the plan listed all its tables then. */
static void review_tables(struct subscription *subscription) {
    struct plan *plan = &subscription->plan;
    const struct relations *tables = source_tables(subscription->source);
    bool fills_new = subscription->record.lists_tables && starts_with_rows(subscription);
    for (size_t i = 0; i < tables->count; i++) {
        const struct relation *relation = tables->items[i];
        struct planned_table *table = plan_find(plan, relation->name);
        if (!reading_wants(subscription, relation)) {
            if (table && !table->is_unread)
                stop_reading(subscription, table);
        } else if (table ? table->is_unread : fills_new && !has_earlier_name(plan, relation)) {
            start_reading(subscription, relation, false);
        } else if (!table && !fills_new && keeps_copy(subscription)) {
            plan_get(plan, relation);
        }
    }
    subscription->record.lists_tables = starts_with_rows(subscription);
    saving_soon(subscription);
}

void repair_list_tables(struct subscription *subscription) {
    const unsigned flags[] = {
        [SNAPSHOT_FIRST] = FIRST_FILL | SCOPE_OPENS,
        [SNAPSHOT_REQUESTED] = SCOPE_REPLACES | SCOPE_REQUESTED,
        [SNAPSHOT_REPAIR] = SCOPE_REPLACES | SCOPE_NEEDED,
        [SNAPSHOT_REQUESTED_REPAIR] = SCOPE_REPLACES | SCOPE_REQUESTED | SCOPE_NEEDED,
    };
    struct record *record = &subscription->record;
    const struct relations *tables = source_tables(subscription->source);
    cJSON *names = NULL;
    if (record->snapshot_tables)
        error_free(json_parse(slice_of(record->snapshot_tables), &names));
    for (size_t i = 0; i < tables->count; i++) {
        const struct relation *relation = tables->items[i];
        if (!reading_wants(subscription, relation) ||
            (names && !config_includes(names, relation->name)))
            continue;
        struct planned_table *table = plan_get(&subscription->plan, relation);
        table->is_unread = false;
        repair_request(subscription, table, (struct scope){.flags = flags[record->snapshot]});
    }
    cJSON_Delete(names);
    free(record->snapshot_tables);
    record->snapshot_tables = NULL;
    record->snapshot = SNAPSHOT_NONE;
    subscription->repair.not_before_ms = 0;
    saving_soon(subscription);
}

/* A sink's script may be replaced in the middle of a backfill. If the new one sweeps and the old
 * one did not, it would remove the rows that came earlier. In the opposite case it would need a
 * truncate first. Either way the table starts over. */
static void review_runs(struct subscription *subscription) {
    LIST_EACH (link, &subscription->plan.tables) {
        struct planned_table *table = TABLE_OF(link, link);
        if (table->stage && (bool)(table->run.flags & SCOPE_SWEPT) != subscription->policy.sweeps)
            repair_start_over(subscription, table);
    }
}

/* A backfill of all tables is expanded into one for each only after the backlog is read. Until then
 * it also makes up for any gap that the backlog holds. */
bool repair_review(struct subscription *subscription) {
    const struct record *record = &subscription->record;
    if (subscription->repair.is_reviewed && !record->snapshot)
        return true;
    struct error *error = source_check_running(subscription->source);
    bool is_down = error, starts_reading = !subscription->backfilling;
    error_free(error);
    if (starts_reading)
        review_runs(subscription);
    /* The backlog is delivered while the database is down, so a change of grants cannot wait for
     * it. The tables as last seen serve until then. */
    if (is_down && starts_reading && record->snapshot != SNAPSHOT_FIRST)
        review_tables(subscription);
    if (is_down)
        return false;
    if (record->snapshot == SNAPSHOT_FIRST ||
        (record->snapshot && reading_passed_backlog(subscription)))
        repair_list_tables(subscription);
    if (!subscription->repair.is_reviewed)
        review_tables(subscription);
    subscription->repair.is_reviewed = true;
    return true;
}

/* A script may give a name without its schema, or one that a table had earlier in the backlog. */
static struct planned_table *find_named(struct subscription *subscription, const char *name) {
    struct plan *plan = &subscription->plan;
    struct planned_table *table = plan_find(plan, name);
    struct relation *relation;
    if (table)
        return table;
    struct error *unknown = relations_resolve(source_tables(subscription->source), name, &relation);
    table = plan_get(plan, unknown ? &(struct relation){.name = (char *)name} : relation);
    error_free(unknown);
    return table;
}

void subscription_repair(struct subscription *subscription, const char *name, const char *reason) {
    struct record *record = &subscription->record;
    if (!subscription->source)
        return;
    log_warn(record->owner, "%s asks for a backfill of %s: %s", record->id,
             name ? name : "all its tables", reason);
    if (name)
        repair_request(subscription,
                       find_named(subscription, shaping_source_name(subscription, name)),
                       (struct scope){.flags = SCOPE_REPLACES | SCOPE_NEEDED});
    else
        record->snapshot = snapshot_as_repair(record->snapshot);
    saving_soon(subscription);
    engine_schedule(subscription);
}

void subscription_list_table(struct subscription *subscription, const char *name,
                             const char *reason) {
    struct planned_table *table =
        subscription->source
            ? find_named(subscription, shaping_source_name(subscription, name))
            : plan_get(&subscription->plan, &(struct relation){.name = (char *)name});
    repair_report(subscription, table, reason);
}
