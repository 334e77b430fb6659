/* Stores a subscription's record and its new history, one save at a time. Delivery does not wait
 * for it: the record only ever says what is handled, so a crash repeats a little and loses
 * nothing. */
#include "modules/subscription/engine.h"
#include "runtime/base/fault.h"
#include "runtime/log/log.h"
#include "runtime/store/state.h"

enum { SAVE_DELAY_MS = 100, SAVE_RETRY_MS = 1000 };

struct save {
    struct state_request request;
    struct subscription *subscription;
    struct record record;
    struct history history;
    struct list waiters;
    bool deleting;
};

static void start(struct subscription *subscription);

static struct error *run(struct state_request *request, struct store *store) {
    struct save *save = CONTAINER_OF(request, struct save, request);
    if (FAULT(subscription_before_checkpoint))
        return error_new(ERROR_UNAVAILABLE, "fault injected before the checkpoint");
    TRY(history_store(store, save->record.id, &save->history));
    return save->deleting ? record_remove(store, save->record.id)
                          : record_store(store, &save->record);
}

/* The record is still in memory; the audit trail goes back there, ahead of what is newer. */
static void keep_for_retry(struct save *save, const struct error *error) {
    struct saving *saving = &save->subscription->saving;
    struct buffer newer = saving->history.audits;
    buffer_put(&save->history.audits, newer.data, newer.size);
    saving->history.audits = save->history.audits;
    save->history.audits = newer;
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
    saving->failing = error;
    saving->running = false;
    LIST_EACH (link, &save->waiters) {
        CONTAINER_OF(link, struct waiter, link)->error = error_copy(error);
    }
    list_move(&subscription->answers, &save->waiters);
    if (saving->urgent)
        start(subscription);
    else if (saving->dirty)
        timer_start(saving->timer, error ? SAVE_RETRY_MS : SAVE_DELAY_MS);
    engine_release(subscription);
    error_free(error);
    record_free(&save->record);
    history_free(&save->history);
    free(save);
}

static void start(struct subscription *subscription) {
    struct saving *saving = &subscription->saving;
    struct save *save = memory_alloc(sizeof *save);
    *save = (struct save){
        .request = {.run = run, .done = on_saved},
        .subscription = subscription,
        .record = record_copy(&subscription->record),
        .history = saving->history,
        .deleting = subscription->deleting,
    };
    list_move(&save->waiters, &saving->waiters);
    saving->history = (struct history){0};
    saving->dirty = saving->urgent = false;
    saving->running = true;
    timer_stop(saving->timer);
    subscription->holds++;
    state_submit(&save->request);
}

void saving_on_timer(void *data) {
    struct subscription *subscription = data;
    if (subscription->stored)
        start(subscription);
}

void saving_soon(struct subscription *subscription) {
    struct saving *saving = &subscription->saving;
    if (!saving->dirty && !saving->running)
        timer_start(saving->timer, SAVE_DELAY_MS);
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
