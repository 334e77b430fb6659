#include "consumers/subscription/operate.h"

#include "consumers/subscription/engine.h"
#include "runtime/base/clock.h"

/* An operation changes the record at once, and is answered when that is stored. */
void operate_conclude(struct subscription *subscription, struct error *refusal,
                      subscription_done_fn *done, void *data) {
    delivery_cancel_batches(subscription);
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
    /* A pause closes the scans, and rolls back any transaction that the consumer has open. */
    if (subscription->backfilling || subscription->policy.transactional)
        subscription->reading.restart = true;
    delivery_retry_now(subscription);
    engine_audit(subscription,
                 (struct audit){.action = paused ? "pause" : "resume", .actor = actor});
    return NULL;
}

void subscription_set_paused(struct subscription *subscription, bool paused, const char *actor,
                             subscription_done_fn *done, void *data) {
    operate_conclude(subscription, set_paused(subscription, paused, actor), done, data);
}

void subscription_update(struct subscription *subscription, const char *settings, const char *actor,
                         subscription_done_fn *done, void *data) {
    char *copy = text_copy(settings);
    free(subscription->record.settings);
    subscription->options.settings = subscription->record.settings = copy;
    subscription->reading.restart = true;
    subscription->is_policy_outdated = true;
    subscription->repair.is_reviewed = false;
    subscription->lag.valid = false;
    engine_audit(subscription, (struct audit){.action = "update", .actor = actor});
    operate_conclude(subscription, NULL, done, data);
}

struct error *operate_check_has_journal(const struct subscription *subscription) {
    if (subscription->source)
        return NULL;
    return error_new(ERROR_INVALID, "%s reads from %s, which has no journal here",
                     subscription->record.id, subscription->options.from->id);
}

/* `*checkpoint` is also set for a cursor that has expired. */
static struct error *parse_checkpoint(const struct subscription *subscription, const char *text,
                                      struct checkpoint *checkpoint) {
    TRY(operate_check_has_journal(subscription));
    struct cursor cursor = {0};
    struct error *error = source_parse_cursor(subscription->source, slice_of(text), &cursor);
    *checkpoint =
        (struct checkpoint){cursor.sequence, subscription->options.view ? cursor.part : 0, 0};
    if (!error && cursor.in_snapshot)
        return error_new(ERROR_INVALID, "the cursor is a snapshot row's, and marks no change");
    return error;
}

static bool marks_row(const struct subscription *subscription, const char *text) {
    struct cursor cursor;
    return cursor_parse(slice_of(text), &cursor) && cursor.in_snapshot &&
           cursor.journal == subscription->record.journal;
}

static struct error *ack(struct subscription *subscription, const char *cursor) {
    struct record *record = &subscription->record;
    if (marks_row(subscription, cursor))
        return check_not_halted(subscription);
    struct checkpoint checkpoint = {0};
    struct error *error = parse_checkpoint(subscription, cursor, &checkpoint);
    if (error && !error_has_code(error, "CURSOR_EXPIRED"))
        return error;
    error_free(error);
    TRY(check_not_halted(subscription));
    if (checkpoint_before(checkpoint, record->acked))
        return error_with_code(
            error_new(ERROR_CONFLICT, "the cursor is before the last ack; a replay goes back"),
            "ACK_REGRESSION");
    record->acked = checkpoint;
    record->updated_us = record->delivered_us = clock_wall_us();
    checkpoint.cutoff = record->checkpoint.cutoff;
    if (checkpoint_before(record->checkpoint, checkpoint))
        record->checkpoint = checkpoint;
    if ((checkpoint.sequence ^ source_head(subscription->source)) >> SEQUENCE_GAP_SHIFT)
        subscription_measure(subscription, NULL, NULL);
    return NULL;
}

void subscription_ack(struct subscription *subscription, const char *cursor,
                      subscription_done_fn *done, void *data) {
    operate_conclude(subscription, ack(subscription, cursor), done, data);
}

void operate_reactivate(struct subscription *subscription, struct audit audit) {
    subscription->record.state = SUBSCRIPTION_ACTIVE;
    subscription->reading.restart = true;
    delivery_reset_failures(subscription);
    engine_audit(subscription, audit);
}

static struct error *replay_from(struct subscription *subscription, struct error *error,
                                 struct checkpoint checkpoint, const char *actor) {
    if (error_has_code(error, "CURSOR_EXPIRED")) {
        error->kind = ERROR_INVALID;
        return error_with_code(error, "REPLAY_OUT_OF_RETENTION");
    }
    TRY(error);
    engine_seek(subscription, checkpoint);
    char cursor[CURSOR_TEXT_SIZE];
    cursor_format(cursor, subscription_info(subscription).cursor);
    operate_reactivate(subscription,
                       (struct audit){.action = "replay", .actor = actor, .detail = cursor});
    return NULL;
}

struct timed_replay {
    struct subscription *subscription;
    char *actor;
    subscription_done_fn *done;
    void *data;
};

static void on_time_found(void *data, struct error *error, struct read_point point) {
    struct timed_replay *replay = data;
    struct subscription *subscription = replay->subscription;
    operate_conclude(subscription,
                     replay_from(subscription, error, checkpoint_at(point), replay->actor),
                     replay->done, replay->data);
    engine_release(subscription);
    free(replay->actor);
    free(replay);
}

void subscription_replay(struct subscription *subscription, const char *cursor, int64_t time_us,
                         const char *actor, subscription_done_fn *done, void *data) {
    if (cursor) {
        struct checkpoint checkpoint = {0};
        struct error *error = parse_checkpoint(subscription, cursor, &checkpoint);
        operate_conclude(subscription, replay_from(subscription, error, checkpoint, actor), done,
                         data);
        return;
    }
    if (!subscription->source) {
        operate_conclude(subscription, operate_check_has_journal(subscription), done, data);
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
        operate_reactivate(subscription, (struct audit){.action = "replay", .actor = actor});
    operate_conclude(subscription, refusal, done, data);
}

static struct error *skip(struct subscription *subscription, const char *actor) {
    const struct record *record = &subscription->record;
    const struct blocker *blocker = delivery_blocker(subscription);
    TRY(check_not_halted(subscription));
    if (!blocker)
        return error_new(ERROR_CONFLICT, "no single event blocks %s%s%s", record->id,
                         record->error ? ", which fails with: " : "",
                         record->error ? record->error : "");
    engine_audit(subscription, (struct audit){.action = "skip",
                                              .actor = actor,
                                              .detail = record->error,
                                              .event = slice_of(blocker->json)});
    delivery_skip(subscription);
    return NULL;
}

void subscription_skip(struct subscription *subscription, const char *actor,
                       subscription_done_fn *done, void *data) {
    operate_conclude(subscription, skip(subscription, actor), done, data);
}

void subscription_dispatch(struct subscription *subscription) {
    delivery_retry_now(subscription);
    if (!engine_delivers(subscription))
        subscription_measure(subscription, NULL, NULL);
}

struct page_request {
    struct subscription *subscription;
    enum history_log log;
    uint64_t limit;
    subscription_page_fn *read;
    void *data;
};

static void on_page(void *data, struct error *error, struct slice records) {
    struct page_request *request = data;
    request->read(request->data, error, records);
    engine_release(request->subscription);
    free(request);
}

/* If the newest attempts could not be stored, the older ones are still worth reading. */
static void on_flushed(void *data, struct error *error) {
    struct page_request *request = data;
    error_free(error);
    history_read(request->log, request->subscription->record.id, request->limit, on_page, request);
}

void subscription_deliveries(struct subscription *subscription, bool only_failures, uint64_t limit,
                             subscription_page_fn *read, void *data) {
    struct page_request *request = memory_alloc(sizeof *request);
    *request = (struct page_request){subscription,
                                     only_failures ? HISTORY_FAILURE_LOG : HISTORY_DELIVERY_LOG,
                                     limit, read, data};
    subscription->holds++;
    if (subscription->saving.history.deliveries.bytes.size)
        saving_now(subscription, on_flushed, request);
    else
        on_flushed(request, NULL);
}
