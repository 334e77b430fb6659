/* Stores a subscription's record and its new history, one save at a time. Delivery does not wait
 * for it: the record only ever says what is handled, so a crash repeats a little and loses
 * nothing. */
#include "consumers/subscription/engine.h"
#include "pipeline/event/epoch.h"
#include "runtime/base/fault.h"
#include "runtime/log/log.h"
#include "runtime/store/state.h"

/* Subscriptions that are due are saved together, in one commit. The more there are, the more a
 * round writes, and the longer the next one waits. */
enum { ROUND_MS = 100, ROUND_MS_PER_SAVE = 2, ROUND_AT_MOST_MS = 1000 };

static struct {
    struct list due;
    struct timer *timer; /* exists while any is due */
    uint64_t delay_ms;
} rounds = {.delay_ms = ROUND_MS};

struct save {
    struct state_request request;
    struct subscription *subscription;
    struct record record;
    struct history history;
    struct buffer plan;
    struct buffer letters;
    uint64_t commitments;
    struct list waiters;
    bool deleting;
};

static void start(struct subscription *subscription);

void saving_withdraw(struct subscription *subscription) {
    list_remove(&subscription->saving.link);
    if (!list_empty(&rounds.due))
        return;
    timer_destroy(rounds.timer);
    rounds.timer = NULL;
}

static void on_round(void *data) {
    (void)data;
    uint64_t delay_ms = 0;
    bool is_failing = false;
    for (; !list_empty(&rounds.due); delay_ms += ROUND_MS_PER_SAVE) {
        struct subscription *next = CONTAINER_OF(rounds.due.next, struct subscription, saving.link);
        is_failing |= next->saving.failing;
        start(next);
    }
    if (is_failing || delay_ms > ROUND_AT_MOST_MS)
        delay_ms = ROUND_AT_MOST_MS;
    rounds.delay_ms = delay_ms > ROUND_MS ? delay_ms : ROUND_MS;
}

static void join_round(struct subscription *subscription) {
    if (!subscription->stored || !list_empty(&subscription->saving.link))
        return;
    list_append(&rounds.due, &subscription->saving.link);
    if (rounds.timer)
        return;
    rounds.timer = timer_create_for(on_round, NULL);
    timer_start(rounds.timer, rounds.delay_ms);
}

static struct error *run(struct state_request *request, struct store *store) {
    struct save *save = CONTAINER_OF(request, struct save, request);
    if (FAULT(subscription_before_checkpoint))
        return error_new(ERROR_UNAVAILABLE, "fault injected before the checkpoint");
    TRY(history_store(store, save->record.id, &save->history));
    TRY(plan_store(store, save->record.id, buffer_slice(&save->plan)));
    TRY(letters_store(store, save->record.id, buffer_slice(&save->letters)));
    return save->deleting ? record_remove(store, save->record.id)
                          : record_store(store, &save->record);
}

static void put_back(struct buffer *unsaved, struct buffer *taken) {
    struct buffer newer = *unsaved;
    buffer_put(taken, newer.data, newer.size);
    *unsaved = *taken;
    *taken = newer;
}

/* After a failed save, puts the audit records, letters and plan changes that it took back in front
 * of any newer ones. The record itself was only copied. */
static void keep_for_retry(struct save *save, const struct error *error) {
    struct saving *saving = &save->subscription->saving;
    put_back(&saving->history.audits, &save->history.audits);
    put_back(&save->subscription->aside.letters.unsaved, &save->letters);
    plan_return_changes(&save->subscription->plan, &save->plan);
    saving->dirty = true;
    if (!saving->failing)
        log_error(save->record.owner, "cannot store the checkpoint of %s: %s", save->record.id,
                  error->message);
}

static void on_saved(struct state_request *request, struct error *error) {
    struct save *save = CONTAINER_OF(request, struct save, request);
    struct subscription *subscription = save->subscription;
    struct saving *saving = &subscription->saving;
    if (!error && FAULT(subscription_after_checkpoint))
        error = error_new(ERROR_UNAVAILABLE, "fault injected after the checkpoint");
    if (error)
        keep_for_retry(save, error);
    else
        subscription->plan.stored_commitments = save->commitments;
    saving->failing = error;
    saving->running = false;
    LIST_EACH (link, &save->waiters) {
        CONTAINER_OF(link, struct waiter, link)->error = error_copy(error);
    }
    list_move(&subscription->answers, &save->waiters);
    if (saving->urgent)
        start(subscription);
    else if (saving->dirty)
        join_round(subscription);
    engine_release(subscription);
    error_free(error);
    record_free(&save->record);
    history_free(&save->history);
    buffer_free(&save->plan);
    buffer_free(&save->letters);
    free(save);
}

static void start(struct subscription *subscription) {
    struct saving *saving = &subscription->saving;
    struct save *save = memory_alloc(sizeof *save);
    *save = (struct save){
        .request = {.run = run, .done = on_saved},
        .subscription = subscription,
        .record = record_copy(&subscription->record),
        .history.audits = saving->history.audits,
        .plan = plan_take_changes(&subscription->plan),
        .letters = subscription->aside.letters.unsaved,
        .commitments = subscription->plan.commitments,
        .deleting = subscription->deleting,
    };
    list_move(&save->waiters, &saving->waiters);
    save->record.epoch = epoch_of(save->record.journal, save->record.checkpoint.sequence);
    saving->history.audits = subscription->aside.letters.unsaved = (struct buffer){0};
    if (saving->urgent || attempts_are_due(&saving->history.deliveries)) {
        save->history.deliveries = saving->history.deliveries;
        saving->history.deliveries = (struct attempts){0};
    }
    saving->dirty = saving->urgent = false;
    saving->running = true;
    saving_withdraw(subscription);
    subscription->holds++;
    state_submit(&save->request);
}

void saving_soon(struct subscription *subscription) {
    struct saving *saving = &subscription->saving;
    if (!saving->running)
        join_round(subscription);
    saving->dirty = true;
}

void saving_now(struct subscription *subscription, subscription_done_fn *done, void *data) {
    struct saving *saving = &subscription->saving;
    if (done) {
        struct waiter *waiter = memory_alloc(sizeof *waiter);
        *waiter = (struct waiter){.done = done, .data = data};
        list_append(&saving->waiters, &waiter->link);
    }
    saving->dirty = saving->urgent = true;
    if (!saving->running)
        start(subscription);
}

bool saving_commit_plan(struct subscription *subscription) {
    const struct plan *plan = &subscription->plan;
    if (plan->stored_commitments == plan->commitments)
        return true;
    if (!subscription->saving.running && !subscription->saving.failing)
        saving_now(subscription, NULL, NULL);
    return false;
}
