/* What a subscription shows of itself. */
#include "consumers/subscription/engine.h"
#include "runtime/base/clock.h"
#include "runtime/entry/host.h"

/* Status warns of at most this many tables. `needs_backfill` lists them all. */
enum { WARNED_TABLES = 10 };

const char *subscription_state_name(enum subscription_state state) {
    static const char *const names[] = {"active", "paused", "dead", "stale"};
    return names[state];
}

static struct subscription_info info_of_record(const struct record *record,
                                               const struct source *source) {
    struct subscription_info info = {
        .state = record->state,
        .has_cursor = record->has_checkpoint,
        .cursor = {record->journal, record->checkpoint.sequence, record->checkpoint.part, false},
        .resume = checkpoint_read_point(record->checkpoint),
        .resume_part = record->checkpoint.part,
        .in_snapshot = record->snapshot,
        .failures = record->failures,
        .exhausted_rounds = record->rounds,
        .error = record->error,
        .created_us = record->created_us,
        .updated_us = record->updated_us,
        .last_delivered_us = record->delivered_us,
    };
    if (source && record->has_checkpoint)
        info.lag_events = sequence_distance(info.resume.sequence, source_head(source));
    if (info.lag_events)
        info.lag_ms = (clock_wall_us() - source_head_time(source)) / 1000;
    return info;
}

/* The commit time of the oldest event that waits, or 0 if that has not been read. */
static int64_t oldest_waiting_us(const struct subscription *subscription) {
    const struct queue *queue = &subscription->queue;
    const struct event *front = queue_size(queue) ? &queue_at(queue, queue->first)->event : NULL;
    const struct lag *lag = &subscription->lag;
    if (front && !front->in_snapshot)
        return front->transaction.time_us;
    bool current = lag->valid && checkpoint_equal(lag->from, subscription->record.checkpoint);
    return current && lag->items ? lag->oldest_us : 0;
}

/* A canceled backfill is over, though the consumer may have yet to hear of that. */
static bool has_backfill(const struct subscription *subscription) {
    const struct plan *plan = &subscription->plan;
    LIST_EACH (link, &plan->finished) {
        const struct backfill *backfill = CONTAINER_OF(link, struct backfill, link);
        if (TABLE_OF(backfill->tables.next, backfill_link)->stage != STAGE_CANCELED)
            return true;
    }
    return subscription->record.snapshot || !list_empty(&plan->due) || !list_empty(&plan->running);
}

static const char *scan_error_of(const struct plan *plan) {
    LIST_EACH (link, &plan->tables) {
        if (!plan->errors || TABLE_OF(link, link)->error)
            return TABLE_OF(link, link)->error;
    }
    return NULL;
}

static struct cursor last_delivered(const struct record *record) {
    if (record->acked.sequence)
        return (struct cursor){.journal = record->journal, .sequence = record->acked.sequence};
    return (struct cursor){
        .journal = record->delivered_us ? record->journal : 0, .part = 1, .in_snapshot = true};
}

static struct consumer_report report_of(const struct subscription *subscription) {
    const struct subscription_options *options = &subscription->options;
    return options->consumer->report ? options->consumer->report(options->data)
                                     : (struct consumer_report){0};
}

struct subscription_info subscription_info(const struct subscription *subscription) {
    struct subscription_info info = info_of_record(&subscription->record, subscription->source);
    info.options = &subscription->options;
    info.state = engine_state(subscription);
    info.delivered = subscription->delivered;
    struct consumer_report report = report_of(subscription);
    info.in_snapshot = has_backfill(subscription) || report.backfill;
    info.needs_backfill = subscription->plan.needs;
    info.last_delivered = last_delivered(&subscription->record);
    info.gets_batches = info.state == SUBSCRIPTION_ACTIVE && engine_delivers(subscription);
    info.dead_letters = subscription->aside.dead;
    info.lag_events += subscription->aside.letters.count - subscription->aside.dead;
    if (!info.error)
        info.error = subscription->aside.error ? subscription->aside.error : report.error;
    if (!info.error)
        info.is_scan_failing = (info.error = scan_error_of(&subscription->plan));
    if (subscription->policy.pulls) {
        info.cursor.sequence = subscription->record.acked.sequence;
        info.cursor.part = subscription->record.acked.part;
    }
    struct input *input = subscription->reading.input;
    if (input) {
        const struct error *trouble = input->last_error(input);
        info.lag_events = input->lag(input) + queue_size(&subscription->queue);
        if (trouble && !info.error)
            info.error = trouble->message;
    }
    info.is_healthy = info.state == SUBSCRIPTION_ACTIVE && !info.error && !info.needs_backfill &&
                      !info.dead_letters;
    int64_t oldest_us = oldest_waiting_us(subscription);
    if (oldest_us && info.lag_events)
        info.lag_ms = (clock_wall_us() - oldest_us) / 1000;
    if (info.lag_ms < 0)
        info.lag_ms = 0;
    return info;
}

static void write_common(struct json_writer *json, const struct record *record,
                         const struct subscription_info *info) {
    char cursor[CURSOR_TEXT_SIZE];
    json_text_field(json, "id", record->id);
    json_text_field(json, "kind", record->kind);
    json_text_field(json, "owner", record->owner);
    json_text_field(json, "source", record->source);
    json_text_field(json, "state", subscription_state_name(info->state));
    json_text_field(json, "cursor",
                    info->has_cursor ? cursor_format(cursor, info->cursor).data : NULL);
    JSON_KEY(json, "lag");
    json_open(json, '{');
    json_integer_field(json, "events", (int64_t)info->lag_events);
    json_integer_field(json, "behind_ms", info->lag_ms);
    json_close(json, '}');
    json_integer_field(json, "delivered", (int64_t)info->delivered);
    json_integer_field(json, "failures", (int64_t)info->failures);
    json_integer_field(json, "dead_letters", (int64_t)info->dead_letters);
    json_time_field(json, "last_delivered_at", info->last_delivered_us);
    json_text_field(json, "error", info->error);
}

/* Frees `warning`. */
static void put_warning(struct json_writer *json, char *warning) {
    json_text(json, warning);
    free(warning);
}

static void write_warnings(struct json_writer *json, const struct subscription *subscription) {
    const struct blocker *blocker = delivery_blocker(subscription);
    const char *id = subscription->record.id;
    size_t listed = 0;
    const struct aside *aside = &subscription->aside;
    if (!blocker && !subscription->plan.needs && !aside->dead)
        return;
    JSON_KEY(json, "warnings");
    json_open(json, '[');
    if (blocker)
        put_warning(json,
                    text_format("blocked by %s; `moontail subscription skip %s` sets it aside",
                                blocker->description, id));
    if (aside->dead)
        put_warning(
            json,
            text_format("it has %zu dead letter%s%s; `moontail subscription dead-letters %s` "
                        "has the errors, and `redrive` or `discard` settles them",
                        aside->dead, aside->dead == 1 ? "" : "s",
                        aside->failed >= DEAD_LETTERS_LIMIT || dead_letters_are_full(subscription)
                            ? " and no room for more, which blocks it"
                            : "",
                        id));
    LIST_EACH (link, &subscription->plan.tables) {
        const struct planned_table *table = TABLE_OF(link, link);
        if (table->need && listed++ < WARNED_TABLES)
            put_warning(json, text_format("%s needs a backfill: %s", table->name, table->need));
    }
    if (listed)
        put_warning(json,
                    text_format("`moontail subscription snapshot %s --tables A,B` copies tables "
                                "again, and `moontail subscription accept %s` leaves them as "
                                "they are",
                                engine_backfill_id(subscription), id));
    json_close(json, ']');
}

/* The value of `needs_backfill` in status. */
static void write_needs(const struct subscription *subscription, struct json_writer *json) {
    json_open(json, '[');
    LIST_EACH (link, &subscription->plan.tables) {
        const struct planned_table *table = TABLE_OF(link, link);
        if (!subscription->plan.needs)
            break;
        if (!table->need)
            continue;
        json_open(json, '{');
        json_text_field(json, "table", table->name);
        json_text_field(json, "reason", table->need);
        json_close(json, '}');
    }
    json_close(json, ']');
}

/* The estimate of a table that is copied is what it turned out to have. */
static uint64_t estimate_of(const struct planned_table *table) {
    return table->stage == STAGE_COPYING && table->estimated_rows > table->rows
               ? table->estimated_rows
               : table->rows;
}

/* NULL if it has no backfill. */
static const char *stage_of(const struct planned_table *table) {
    if (table->stage == STAGE_COPYING || table->stage == STAGE_COPIED)
        return table->stage == STAGE_COPYING ? "running" : "copied";
    return table->due.flags ? "due" : NULL;
}

struct table_status subscription_table(struct subscription *subscription,
                                       const struct relation *relation) {
    const struct planned_table *table = plan_find(&subscription->plan, relation->name);
    struct table_status status = {0};
    if (table)
        status =
            (struct table_status){stage_of(table), table->rows, estimate_of(table), table->need};
    if (subscription->record.snapshot && reading_wants(subscription, relation))
        status = (struct table_status){.backfill = "due", .need = status.need};
    return status;
}

static void write_table(struct json_writer *json, const struct subscription *subscription,
                        const struct planned_table *table) {
    json_open(json, '{');
    json_text_field(json, "table", table->name);
    json_text_field(json, "state", stage_of(table));
    json_text_field(json, "where", table->stage ? table->run.where : table->due.where);
    json_integer_field(json, "rows", (int64_t)table->rows);
    json_integer_field(json, "estimated_rows", (int64_t)estimate_of(table));
    json_text_field(json, "waiting", backfill_waiting(subscription, table));
    json_text_field(json, "error", table->error);
    json_close(json, '}');
}

/* The value of `backfill` in status. */
static void write_backfill(const struct subscription *subscription, struct json_writer *json) {
    uint64_t rows = 0, estimate = 0;
    const char *waiting = NULL;
    if (!has_backfill(subscription)) {
        const char *own = report_of(subscription).backfill;
        json_raw(json, slice_of(own ? own : "null"));
        return;
    }
    json_open(json, '{');
    JSON_KEY(json, "tables");
    json_open(json, '[');
    LIST_EACH (link, &subscription->plan.tables) {
        const struct planned_table *table = TABLE_OF(link, link);
        if (!stage_of(table))
            continue;
        write_table(json, subscription, table);
        rows += table->rows;
        estimate += estimate_of(table);
        waiting = waiting ? waiting : backfill_waiting(subscription, table);
    }
    json_close(json, ']');
    json_integer_field(json, "rows", (int64_t)rows);
    json_integer_field(json, "estimated_rows", (int64_t)estimate);
    json_integer_field(json, "rate", (int64_t)backfill_rate(subscription));
    json_text_field(json, "waiting", waiting);
    json_close(json, '}');
}

void status_write(struct json_writer *json, const struct subscription *subscription) {
    const struct plan *plan = &subscription->plan;
    const struct blocker *blocker = delivery_blocker(subscription);
    struct subscription_info info = subscription_info(subscription);
    bool runs = !list_empty(&plan->running) || !list_empty(&plan->finished) ||
                report_of(subscription).backfill_runs;
    json_open(json, '{');
    write_common(json, &subscription->record, &info);
    json_integer_field(json, "batch_size", (int64_t)subscription->dispatcher.batch_size);
    json_text_field(json, "snapshot", !info.in_snapshot ? NULL : runs ? "running" : "due");
    JSON_KEY(json, "backfill");
    write_backfill(subscription, json);
    JSON_KEY(json, "needs_backfill");
    write_needs(subscription, json);
    if (blocker) {
        JSON_KEY(json, "blocked_by");
        json_open(json, '{');
        json_text_field(json, "id", blocker->id);
        json_text_field(json, "event", blocker->description);
        json_close(json, '}');
    }
    write_warnings(json, subscription);
    json_close(json, '}');
}

static void write_dormant(struct json_writer *json, const struct record *record) {
    struct source *source = record->source ? source_of(host_entry(record->source)) : NULL;
    struct error *closed = source ? source_check_open(source) : NULL;
    struct subscription_info info = info_of_record(record, closed ? NULL : source);
    error_free(closed);
    if (info.state == SUBSCRIPTION_ACTIVE)
        info.state = SUBSCRIPTION_PAUSED;
    json_open(json, '{');
    write_common(json, record, &info);
    json_text_field(json, "snapshot", info.in_snapshot ? "due" : NULL);
    JSON_KEY(json, "warnings");
    json_open(json, '[');
    put_warning(json, host_entry(record->owner)
                          ? text_format("%s is not running it", record->owner)
                          : text_format("%s is not in the manifest; `moontail subscription "
                                        "delete %s` lets go of the checkpoint",
                                        record->owner, record->id));
    json_close(json, ']');
    json_close(json, '}');
}

void status_write_all(struct json_writer *json) {
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        status_write(json, each);
    const struct records *dormant = dormant_records();
    for (size_t i = 0; i < dormant->count; i++)
        write_dormant(json, &dormant->items[i]);
}
