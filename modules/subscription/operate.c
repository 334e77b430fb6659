#include "modules/subscription/engine.h"
#include "runtime/base/clock.h"

/* An operation changes the record at once, and is answered when that is stored. */
static void conclude(struct subscription *subscription, struct error *refusal,
                     subscription_done_fn *done, void *data) {
    if (refusal)
        engine_answer(subscription, refusal, done, data);
    else
        saving_now(subscription, done, data);
    engine_schedule(subscription);
}

static struct error *check_not_halted(const struct subscription *subscription) {
    enum subscription_state state = subscription->record.state;
    if (state < SUBSCRIPTION_DEAD)
        return NULL;
    return error_with_code(
        error_new(ERROR_CONFLICT, "the subscription is %s: only a replay or a snapshot revives it",
                  subscription_state_name(state)),
        "INVALID_TRANSITION");
}

static struct error *set_paused(struct subscription *subscription, bool paused, const char *actor) {
    TRY(check_not_halted(subscription));
    if (!paused && subscription->options.disabled)
        return error_with_code(error_new(ERROR_CONFLICT, "%s has `enabled: false` in the manifest",
                                         subscription->record.owner),
                               "INVALID_TRANSITION");
    enum subscription_state state = paused ? SUBSCRIPTION_PAUSED : SUBSCRIPTION_ACTIVE;
    if (subscription->record.state == state)
        return NULL;
    subscription->record.state = state;
    /* An open snapshot holds up the database, so a pause gives it up. */
    if (subscription->reading.snapshot)
        subscription->reading.restart = true;
    timer_stop(subscription->backoff);
    engine_audit(subscription,
                 (struct audit){.action = paused ? "pause" : "resume", .actor = actor});
    return NULL;
}

void subscription_set_paused(struct subscription *subscription, bool paused, const char *actor,
                             subscription_done_fn *done, void *data) {
    conclude(subscription, set_paused(subscription, paused, actor), done, data);
}

void subscription_update(struct subscription *subscription, const char *settings, const char *actor,
                         subscription_done_fn *done, void *data) {
    char *copy = text_copy(settings);
    free(subscription->record.settings);
    subscription->options.settings = subscription->record.settings = copy;
    subscription->reading.restart = true;
    /* The queue was filtered the old way, so the position must not pass what that left out. */
    subscription->reading.has_end = false;
    subscription->lag.valid = false;
    engine_audit(subscription, (struct audit){.action = "update", .actor = actor});
    conclude(subscription, NULL, done, data);
}

static struct error *check_has_journal(const struct subscription *subscription) {
    if (subscription->source)
        return NULL;
    return error_new(ERROR_INVALID, "%s reads from %s, which has no journal here",
                     subscription->record.id, subscription->options.from->id);
}

/* `*position` is also set for a cursor that has expired. */
static struct error *parse_position(const struct subscription *subscription, const char *text,
                                    struct position *position) {
    TRY(check_has_journal(subscription));
    struct cursor cursor = {0};
    struct error *error = source_parse_cursor(subscription->source, slice_of(text), &cursor);
    *position = (struct position){cursor.sequence, subscription->options.view ? cursor.part : 0, 0};
    if (!error && cursor.in_snapshot)
        return error_new(ERROR_INVALID, "the cursor is a snapshot row's, and marks no change");
    return error;
}

static struct error *ack(struct subscription *subscription, const char *cursor) {
    struct record *record = &subscription->record;
    struct position position = {0};
    struct error *error = parse_position(subscription, cursor, &position);
    if (error && !error_has_code(error, "CURSOR_EXPIRED"))
        return error;
    error_free(error);
    TRY(check_not_halted(subscription));
    if (position_before(position, record->acked))
        return error_with_code(
            error_new(ERROR_CONFLICT, "the cursor is before the last ack; a replay goes back"),
            "ACK_REGRESSION");
    record->acked = position;
    record->updated_us = record->delivered_us = clock_wall_us();
    position.floor = record->position.floor;
    if (position_before(record->position, position))
        record->position = position;
    if ((position.sequence ^ source_head(subscription->source)) >> SEQUENCE_GAP_SHIFT)
        subscription_measure(subscription, NULL, NULL);
    return NULL;
}

void subscription_ack(struct subscription *subscription, const char *cursor,
                      subscription_done_fn *done, void *data) {
    conclude(subscription, ack(subscription, cursor), done, data);
}

static void reactivate(struct subscription *subscription, struct audit audit) {
    subscription->record.state = SUBSCRIPTION_ACTIVE;
    subscription->reading.restart = true;
    delivery_forgive(subscription);
    engine_audit(subscription, audit);
}

static struct error *replay_from(struct subscription *subscription, struct error *error,
                                 struct position position, const char *actor) {
    if (error_has_code(error, "CURSOR_EXPIRED")) {
        error->kind = ERROR_INVALID;
        return error_with_code(error, "REPLAY_OUT_OF_RETENTION");
    }
    TRY(error);
    engine_place(subscription, position);
    subscription->delivery.superseded = true;
    char cursor[CURSOR_TEXT_SIZE];
    cursor_format(cursor, subscription_info(subscription).cursor);
    reactivate(subscription, (struct audit){.action = "replay", .actor = actor, .detail = cursor});
    return NULL;
}

struct timed_replay {
    struct subscription *subscription;
    char *actor;
    subscription_done_fn *done;
    void *data;
};

static void on_time_found(void *data, struct error *error, struct place place) {
    struct timed_replay *replay = data;
    struct subscription *subscription = replay->subscription;
    conclude(subscription, replay_from(subscription, error, position_of(place), replay->actor),
             replay->done, replay->data);
    engine_release(subscription);
    free(replay->actor);
    free(replay);
}

void subscription_replay(struct subscription *subscription, const char *cursor, int64_t time_us,
                         const char *actor, subscription_done_fn *done, void *data) {
    if (cursor) {
        struct position position = {0};
        struct error *error = parse_position(subscription, cursor, &position);
        conclude(subscription, replay_from(subscription, error, position, actor), done, data);
        return;
    }
    if (!subscription->source) {
        conclude(subscription, check_has_journal(subscription), done, data);
        return;
    }
    struct timed_replay *replay = memory_alloc(sizeof *replay);
    *replay = (struct timed_replay){subscription, text_copy(actor), done, data};
    subscription->holds++;
    source_find_time(subscription->source, time_us, on_time_found, replay);
}

void subscription_revive(struct subscription *subscription, const char *actor,
                         subscription_done_fn *done, void *data) {
    struct error *refusal = NULL;
    if (subscription->record.state == SUBSCRIPTION_STALE)
        refusal = error_new(ERROR_CONFLICT, "%s is stale: %s", subscription->record.id,
                            subscription->record.error);
    else
        reactivate(subscription, (struct audit){.action = "replay", .actor = actor});
    conclude(subscription, refusal, done, data);
}

/* A view's names come before the tables' own. */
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

static struct error *add_tables(struct subscription *subscription, const cJSON *names,
                                char **list) {
    CONFIG_EACH (name, names) {
        struct relation *relation;
        TRY(resolve_table(subscription, name->valuestring, &relation));
        record_list_add(list, relation->name);
    }
    return NULL;
}

static struct error *check_can_snapshot(const struct subscription *subscription, bool partial) {
    const struct record *record = &subscription->record;
    TRY(check_has_journal(subscription));
    if (!subscription->options.consumer->deliver)
        return error_new(ERROR_INVALID, "%s pulls its events, so it takes no snapshot", record->id);
    if (partial && record->state == SUBSCRIPTION_STALE)
        return error_new(ERROR_CONFLICT,
                         "%s is stale, so any of its tables may have missed changes: take a "
                         "snapshot of them all",
                         record->id);
    if (partial && record->snapshot && !record->snapshot_tables)
        return error_new(ERROR_CONFLICT, "a snapshot of all the tables of %s is due already",
                         record->id);
    return NULL;
}

static struct error *request_snapshot(struct subscription *subscription, const cJSON *tables,
                                      bool discards, const char *actor) {
    struct record *record = &subscription->record;
    TRY(check_can_snapshot(subscription, tables));
    char *names = tables ? text_copy(record->snapshot_tables) : NULL;
    struct error *error = tables ? add_tables(subscription, tables, &names) : NULL;
    if (error) {
        free(names);
        return error;
    }
    free(record->snapshot_tables);
    record->snapshot_tables = names;
    record->snapshot = SNAPSHOT_BACKFILL;
    free(record->skipped_rows);
    record->skipped_rows = NULL;
    if (discards)
        record->placed = false;
    else if (!record->placed && record->state == SUBSCRIPTION_STALE)
        engine_place(subscription,
                     (struct position){.sequence = source_tail(subscription->source)});
    if (discards || subscription->reading.phase != PHASE_LIVE)
        subscription->delivery.superseded = true;
    const char *detail =
        discards ? "in place of the events that it had not handled" : record->snapshot_tables;
    reactivate(subscription,
               (struct audit){.action = "snapshot", .actor = actor, .detail = detail});
    return NULL;
}

void subscription_snapshot(struct subscription *subscription, const cJSON *tables,
                           const char *actor, subscription_done_fn *done, void *data) {
    conclude(subscription, request_snapshot(subscription, tables, false, actor), done, data);
}

void subscription_start_over(struct subscription *subscription, const char *actor,
                             subscription_done_fn *done, void *data) {
    conclude(subscription, request_snapshot(subscription, NULL, true, actor), done, data);
}

static void write_first_item(struct json_writer *json, const struct batch *batch) {
    const struct event *event = &batch->events[0];
    if (batch->kind == BATCH_MALFORMED)
        json_string(json, event->before);
    else if (batch->view)
        batch->view->write_json(batch->view, json, batch->origin, event, batch->parts[0]);
    else
        change_write_json(json, batch->origin, event);
}

static struct error *skip(struct subscription *subscription, const char *actor) {
    struct delivery *delivery = &subscription->delivery;
    struct record *record = &subscription->record;
    TRY(check_not_halted(subscription));
    if (!delivery->blocked)
        return error_new(ERROR_CONFLICT, "no single event blocks %s%s%s", record->id,
                         record->error ? ", which fails with: " : "",
                         record->error ? record->error : "");
    struct buffer event = {0};
    write_first_item(&(struct json_writer){.out = &event}, &delivery->batch);
    engine_audit(subscription, (struct audit){.action = "skip",
                                              .actor = actor,
                                              .detail = record->error,
                                              .event = buffer_slice(&event)});
    buffer_free(&event);
    if (subscription->source && delivery->batch.events[0].op == OP_SNAPSHOT)
        reading_skip_row(subscription, &delivery->batch.events[0]);
    delivery_forgive(subscription);
    delivery->suspects = 0;
    if (!delivery->out) {
        reading_handled(subscription, 1);
        return NULL;
    }
    /* The consumer is trying it again, and keeps it until that is over. */
    delivery->skipping = true;
    if (subscription->source)
        record->position = reading_position_after(subscription, 1);
    return NULL;
}

void subscription_skip(struct subscription *subscription, const char *actor,
                       subscription_done_fn *done, void *data) {
    conclude(subscription, skip(subscription, actor), done, data);
}

void subscription_dispatch(struct subscription *subscription) {
    timer_stop(subscription->backoff);
    if (subscription->options.consumer->deliver)
        engine_schedule(subscription);
    else
        subscription_measure(subscription, NULL, NULL);
}

struct page_request {
    struct subscription *subscription;
    uint64_t limit;
    uint64_t offset;
    subscription_page_fn *read;
    void *data;
};

static void on_page(void *data, struct error *error, struct slice records, uint64_t total) {
    struct page_request *request = data;
    request->read(request->data, error, records, total);
    engine_release(request->subscription);
    free(request);
}

/* If the newest attempts could not be stored, the older ones are still worth reading. */
static void on_flushed(void *data, struct error *error) {
    struct page_request *request = data;
    error_free(error);
    history_read(HISTORY_DELIVERY_LOG, request->subscription->record.id, request->limit,
                 request->offset, on_page, request);
}

void subscription_deliveries(struct subscription *subscription, uint64_t limit, uint64_t offset,
                             subscription_page_fn *read, void *data) {
    struct page_request *request = memory_alloc(sizeof *request);
    *request = (struct page_request){subscription, limit, offset, read, data};
    subscription->holds++;
    if (subscription->saving.dirty)
        saving_now(subscription, on_flushed, request);
    else
        on_flushed(request, NULL);
}
