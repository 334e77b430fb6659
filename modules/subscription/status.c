/* What a subscription shows of itself. */
#include "modules/subscription/engine.h"
#include "modules/subscription/naming.h"
#include "runtime/base/clock.h"
#include "runtime/entry/host.h"

const char *subscription_state_name(enum subscription_state state) {
    static const char *const names[] = {"active", "paused", "dead", "stale"};
    return names[state];
}

static struct subscription_info info_of_record(const struct record *record,
                                               const struct source *source) {
    struct subscription_info info = {
        .state = record->state,
        .has_cursor = record->placed,
        .cursor = {record->journal, record->position.sequence, record->position.part, false},
        .resume = position_place(record->position),
        .resume_part = record->position.part,
        .in_snapshot = record->snapshot,
        .failures = record->failures,
        .exhausted_rounds = record->rounds,
        .error = record->error,
        .created_us = record->created_us,
        .updated_us = record->updated_us,
        .last_delivered_us = record->delivered_us,
    };
    if (source && record->placed)
        info.lag_events = sequence_distance(info.resume.sequence, source_head(source));
    if (info.lag_events)
        info.lag_ms = (clock_wall_us() - source_head_time(source)) / 1000;
    return info;
}

/* The commit time of the oldest event that waits, or 0 if that has not been read. */
static int64_t oldest_waiting_us(const struct subscription *subscription) {
    const struct event *front = queue_front(&subscription->queue);
    const struct lag *lag = &subscription->lag;
    if (front)
        return front->transaction.time_us;
    bool current = lag->valid && position_equal(lag->from, subscription->record.position);
    return current && lag->items ? lag->oldest_us : 0;
}

struct subscription_info subscription_info(const struct subscription *subscription) {
    struct subscription_info info = info_of_record(&subscription->record, subscription->source);
    info.options = &subscription->options;
    info.state = engine_state(subscription);
    info.delivered = subscription->delivery.delivered;
    if (!subscription->options.consumer->deliver) {
        info.cursor.sequence = subscription->record.acked.sequence;
        info.cursor.part = subscription->record.acked.part;
    }
    struct input *input = subscription->reading.input;
    if (input) {
        const struct error *trouble = input->trouble(input);
        info.lag_events = input->lag(input) + queue_size(&subscription->queue);
        if (trouble && !info.error)
            info.error = trouble->message;
    }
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
    json_time_field(json, "last_delivered_at", info->last_delivered_us);
    json_text_field(json, "error", info->error);
}

static void write_warning(struct json_writer *json, char *warning) {
    JSON_KEY(json, "warnings");
    json_open(json, '[');
    json_text(json, warning);
    json_close(json, ']');
    free(warning);
}

static void write_blocker(struct json_writer *json, const struct subscription *subscription) {
    const struct batch *batch = &subscription->delivery.batch;
    struct buffer id = {0}, event = {0};
    batch_write_id(&id, batch, 0);
    event_describe(&event, &batch->events[0]);
    JSON_KEY(json, "blocked_by");
    json_open(json, '{');
    json_text_field(json, "id", buffer_text(&id));
    json_text_field(json, "event", buffer_text(&event));
    json_close(json, '}');
    write_warning(json, text_format("blocked by %s; `moontail subscription skip %s` sets it aside",
                                    buffer_text(&event), subscription->record.id));
    buffer_free(&id);
    buffer_free(&event);
}

static void write_open(struct json_writer *json, const struct subscription *subscription) {
    struct subscription_info info = subscription_info(subscription);
    const char *snapshot =
        subscription->reading.phase == PHASE_ROWS && subscription->reading.snapshot ? "running"
                                                                                    : "due";
    json_open(json, '{');
    write_common(json, &subscription->record, &info);
    json_text_field(json, "snapshot", info.in_snapshot ? snapshot : NULL);
    if (subscription->delivery.blocked)
        write_blocker(json, subscription);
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
    write_warning(json, host_entry(record->owner)
                            ? text_format("%s is not running it", record->owner)
                            : text_format("%s is not in the manifest; `moontail subscription "
                                          "delete %s` lets go of the checkpoint",
                                          record->owner, record->id));
    json_close(json, '}');
}

void status_write_all(struct json_writer *json) {
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        write_open(json, each);
    const struct records *dormant = dormant_records();
    for (size_t i = 0; i < dormant->count; i++)
        write_dormant(json, &dormant->items[i]);
}
