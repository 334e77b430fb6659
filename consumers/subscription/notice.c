#include "consumers/subscription/notice.h"

#include "consumers/subscription/shaping.h"
#include "pipeline/source/scan.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum {
    /* The source's list of tables can be a little ahead of the events that rename or drop them. */
    MISSING_POLL_MS = 500,
    MISSING_FOR_GOOD_MS = 10000,
};

/* Above the ordinal of any row, so that a backfill's truncates have cursors of their own. */
#define TRUNCATE_ORDINAL ((uint64_t)1 << 40)

/* A backfill's id is the present time, raised if need be to make it unique. */
static uint64_t new_backfill_id(void) {
    static uint64_t last;
    uint64_t now = (uint64_t)clock_wall_us();
    return last = now > last ? now : last + 1;
}

/* At the end of a backfill, a consumer that sweeps removes every row that the backfill did not
 * bring. So it is told only of the backfills that are meant to remove rows. */
static bool is_announced(const struct subscription *subscription, const struct scope *scope) {
    return !subscription->policy.sweeps || subscription->policy.backfills_itself ||
           scope->flags & SCOPE_REMOVES;
}

static bool is_truncated(const struct subscription *subscription, const struct scope *scope) {
    return !subscription->policy.sweeps && scope->flags & SCOPE_TRUNCATES &&
           reading_ops(subscription) & OP_BIT(OP_TRUNCATE);
}

/* Without a key, a consumer that sweeps cannot match new rows with old ones. Such a table therefore
 * gets a beginning and an end of its own, with only its rows between them. */
static bool begins_alone(const struct subscription *subscription, const struct relation *relation) {
    return subscription->policy.sweeps && !subscription->policy.backfills_itself &&
           !scan_has_key(relation);
}

static void announce(struct subscription *subscription, struct notice *notice,
                     struct relation *relation, const struct scope *scope) {
    size_t index = notice->announced.count;
    relations_add(&notice->announced, shaping_definition(subscription, relation));
    notice->coverage = memory_resize(notice->coverage, index + 1, sizeof *notice->coverage);
    notice->coverage[index] = (struct coverage){
        text_copy(scope->where),     text_copy(scope->bounds),   scope->flags & SCOPE_REQUESTED,
        scope->flags & SCOPE_NEEDED, scope->flags & SCOPE_FIRST, scope->flags & SCOPE_REMOVES};
}

static void queue_event(struct subscription *subscription, const struct notice *notice, enum op op,
                        struct relation *relation, uint64_t ordinal) {
    struct event event = {
        .op = op,
        .relation = relation,
        .transaction = {.position = source_position(subscription->source),
                        .time_us = (int64_t)notice->backfill},
        .ordinal = TRUNCATE_ORDINAL + ordinal,
        .sequence = subscription->reading.sequence,
        .in_snapshot = true,
    };
    if (relation && !shaping_truncate(subscription, &event))
        return;
    queue_add(&subscription->queue, relation ? subscription->options.view : NULL, &event, 0);
    delivery_admit(subscription, true);
}

static void queue_marker(struct subscription *subscription, struct notice *notice, enum op op) {
    notice->is_queued = true;
    if (notice->announced.count)
        queue_event(subscription, notice, op, NULL, 0);
}

/* A backfill of a table without a key must replace all the rows that the consumer has, or it would
 * duplicate them. So it is widened to the whole table. If the consumer has no way to drop the old
 * rows, the table is listed as needing a backfill instead, and this returns false. */
static bool fit_to_keyless(struct subscription *subscription, struct planned_table *table) {
    struct scope *due = &table->due;
    unsigned flags = due->flags | SCOPE_REMOVES;
    if (subscription->policy.backfills_itself)
        return true;
    if (subscription->policy.sweeps || flags & (SCOPE_FIRST | SCOPE_TRUNCATES)) {
        scope_free(due);
        due->flags = flags;
        return true;
    }
    plan_drop_due(&subscription->plan, table);
    repair_report(subscription, table,
                  "its rows have changed, and without a key they cannot be sent "
                  "again unless a truncate comes first");
    return false;
}

static bool may_begin(const struct planned_table *table) {
    return table && table->due.flags && !table->stage;
}

static void choose_tables(struct subscription *subscription, struct notice *notice) {
    const struct relations *tables = source_tables(subscription->source);
    for (size_t i = 0; i < tables->count; i++) {
        struct relation *relation = tables->items[i];
        struct planned_table *table = plan_find(&subscription->plan, relation->name);
        if (!may_begin(table) || !reading_wants(subscription, relation) ||
            (!scan_has_key(relation) && !fit_to_keyless(subscription, table)))
            continue;
        table->is_beginning = true;
        relations_add(&notice->tables, relation);
        if (is_announced(subscription, &table->due) && !begins_alone(subscription, relation))
            announce(subscription, notice, relation, &table->due);
    }
}

/* Whether a table that is due and was not chosen is worth waiting for. One that the source lacks is
 * forgotten only when no unread event could give it another name. */
static bool await_missing(struct subscription *subscription, int64_t now_ms) {
    bool waits = false;
    LIST_EACH (link, &subscription->plan.due) {
        struct planned_table *table = TABLE_OF(link, due_link);
        if (!may_begin(table) || table->is_beginning)
            continue;
        if (!table->missing_since_ms)
            table->missing_since_ms = now_ms;
        if (now_ms - table->missing_since_ms < MISSING_FOR_GOOD_MS ||
            !reading_caught_up(subscription))
            waits = true;
        else
            repair_forget(subscription, table);
    }
    return waits;
}

/* Whether any table may begin. A truncate can be handled although its notice is never completed, so
 * the plan notes beforehand that the copy depends on the backfill. */
static bool prepare_candidates(struct subscription *subscription) {
    bool has_any = false;
    LIST_EACH (link, &subscription->plan.due) {
        struct planned_table *table = TABLE_OF(link, due_link);
        if (!may_begin(table))
            continue;
        has_any = true;
        if (is_truncated(subscription, &table->due))
            plan_rely_on_due(&subscription->plan, table);
    }
    return has_any;
}

int64_t notice_begin(struct subscription *subscription, struct notice *notice) {
    int64_t now_ms = clock_monotonic_ms();
    if (now_ms < subscription->repair.not_before_ms)
        return subscription->repair.not_before_ms;
    if (!prepare_candidates(subscription) || !saving_commit_plan(subscription))
        return 0;
    choose_tables(subscription, notice);
    int64_t again_ms = await_missing(subscription, now_ms) ? now_ms + MISSING_POLL_MS : 0;
    if (!notice->tables.count)
        return again_ms;

    notice->kind = BATCH_SNAPSHOT_BEGIN;
    notice->backfill = new_backfill_id();
    log_info(subscription->record.owner, "the snapshot for %s begins", subscription->record.id);
    queue_marker(subscription, notice, OP_SNAPSHOT_BEGIN);
    for (size_t i = 0; i < notice->tables.count; i++) {
        struct relation *relation = notice->tables.items[i];
        if (scan_has_key(relation) &&
            is_truncated(subscription, &plan_find(&subscription->plan, relation->name)->due))
            queue_event(subscription, notice, OP_TRUNCATE, relation, i);
    }
    return again_ms;
}

void notice_keyless_table(struct subscription *subscription, struct notice *notice,
                          struct planned_table *table) {
    notice->kind = BATCH_SNAPSHOT_BEGIN;
    notice->backfill = new_backfill_id();
    if (begins_alone(subscription, table->relation)) {
        table->backfill->id = notice->backfill;
        announce(subscription, notice, table->relation, &table->run);
    }
    queue_marker(subscription, notice, OP_SNAPSHOT_BEGIN);
    if (is_truncated(subscription, &table->run))
        queue_event(subscription, notice, OP_TRUNCATE, table->relation, 0);
    /* From here on the consumer may have some of its rows. */
    table->run.flags |= SCOPE_TRUNCATES | SCOPE_NEEDED;
    plan_touch(&subscription->plan, table);
    subscription->plan.commitments++;
}

void notice_end(struct subscription *subscription, struct notice *notice) {
    if (!saving_commit_plan(subscription))
        return;
    const struct backfill *backfill =
        CONTAINER_OF(subscription->plan.finished.next, struct backfill, link);
    notice->kind = BATCH_SNAPSHOT_END;
    notice->backfill = backfill->id;
    LIST_EACH (link, &backfill->tables) {
        const struct planned_table *table = TABLE_OF(link, backfill_link);
        if (table->stage == STAGE_CANCELED)
            notice->kind = BATCH_SNAPSHOT_CANCEL;
        relations_add(&notice->tables, table->relation);
        if (is_announced(subscription, &table->run))
            announce(subscription, notice, table->relation, &table->run);
    }
    queue_marker(subscription, notice, OP_SNAPSHOT_END);
}

void notice_describe(const struct notice *notice, struct batch *batch) {
    batch->kind = notice->kind;
    batch->backfill = notice->backfill;
    batch->tables = &notice->announced;
    batch->coverage = notice->coverage;
}

static void start_table(struct subscription *subscription, const struct notice *notice,
                        struct planned_table *table, struct relation *relation) {
    struct plan *plan = &subscription->plan;
    if (subscription->policy.backfills_itself) {
        plan_drop_due(plan, table);
        repair_prune(subscription, table);
        return;
    }
    uint64_t id = begins_alone(subscription, relation) ? new_backfill_id() : notice->backfill;
    if (subscription->policy.sweeps)
        table->due.flags |= SCOPE_SWEPT;
    plan_start_run(plan, table, plan_backfill(plan, id), relation);
}

static void end_table(struct subscription *subscription, struct planned_table *table) {
    bool is_copied = table->stage == STAGE_COPIED;
    struct scope run = plan_end_run(&subscription->plan, table);
    if (is_copied && run.flags & SCOPE_SETTLES)
        plan_set_need(&subscription->plan, table, NULL);
    scope_free(&run);
    repair_prune(subscription, table);
}

/* If another backfill was requested for a table meanwhile, that has cleared its `is_beginning`, and
 * this notice does not start it. */
void notice_complete(struct subscription *subscription, struct notice *notice) {
    for (size_t i = 0; i < notice->tables.count; i++) {
        struct relation *relation = notice->tables.items[i];
        struct planned_table *table = plan_find(&subscription->plan, relation->name);
        if (table && table->is_beginning)
            start_table(subscription, notice, table, relation);
        else if (table && table->stage >= STAGE_COPIED && table->backfill->id == notice->backfill)
            end_table(subscription, table);
    }
    if (notice->kind == BATCH_SNAPSHOT_END && !engine_backfills(subscription))
        log_info(subscription->record.owner, "the snapshot for %s is complete",
                 subscription->record.id);
    notice_drop(subscription, notice);
    saving_now(subscription, NULL, NULL);
}

void notice_drop(struct subscription *subscription, struct notice *notice) {
    for (size_t i = 0; i < notice->tables.count; i++) {
        struct planned_table *table = plan_find(&subscription->plan, notice->tables.items[i]->name);
        if (table)
            table->is_beginning = false;
    }
    for (size_t i = 0; i < notice->announced.count; i++) {
        free((char *)notice->coverage[i].where);
        free((char *)notice->coverage[i].bounds);
    }
    free(notice->coverage);
    relations_free(&notice->tables);
    relations_free(&notice->announced);
    *notice = (struct notice){0};
}
