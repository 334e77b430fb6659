/* Decides which items are set aside, and when they go back in the queue.
 *
 * An item that fails alone is set aside at once, as a "letter", so that other rows go on. It is
 * retried from there, and becomes a dead letter when it has used its attempts.
 *
 * An outage makes items fail too, and must leave no dead letters. So when an error is of a kind
 * that an outage gives, the item counts as the cause only if it fails again after another batch has
 * succeeded. Until then it is retried whenever a batch succeeds. */
#include "consumers/subscription/engine.h"
#include "consumers/subscription/naming.h"
#include "consumers/subscription/operate.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum { DEFAULT_ATTEMPTS = 3, MOST_LETTERS = 10000, MOST_BYTES = 32 << 20 };

static bool has_attempts_left(const struct subscription *subscription,
                              const struct letter *letter) {
    int64_t attempts = config_integer(subscription->options.retry, "attempts");
    return letter->failures < (attempts ? (uint64_t)attempts : DEFAULT_ATTEMPTS);
}

bool letter_is_dead(const struct subscription *subscription, const struct letter *letter) {
    return !has_attempts_left(subscription, letter) && !letter->is_redriven &&
           (letter->is_to_blame || !letter->may_be_outage);
}

bool dead_letters_are_full(const struct subscription *subscription) {
    const struct letters *letters = &subscription->aside.letters;
    return letters->count >= MOST_LETTERS || letters->bytes >= MOST_BYTES;
}

/* Recomputes the counts in `aside`. Adding a letter that has never failed does not affect them; any
 * other change does. */
static void recount(struct subscription *subscription) {
    struct aside *aside = &subscription->aside;
    aside->failed = aside->dead = 0;
    aside->may_be_outage = false;
    aside->error = NULL;
    LIST_EACH (link, &aside->letters.all) {
        const struct letter *letter = LETTER_OF(link);
        bool is_dead = letter_is_dead(subscription, letter);
        aside->failed += letter->failures != 0;
        aside->dead += is_dead;
        aside->may_be_outage |= letter->failures && !letter->is_to_blame;
        if (!aside->error && !is_dead && !letter->is_redriven)
            aside->error = letter->error;
    }
}

static void block_rows(struct letters *letters) {
    letters_unblock_rows(letters);
    LIST_EACH (link, &letters->all) {
        if (!LETTER_OF(link)->is_queued)
            letters_block_row(letters, LETTER_OF(link));
    }
}

void dead_letters_changed(struct subscription *subscription) {
    block_rows(&subscription->aside.letters);
    recount(subscription);
    subscription->aside.review_ms = 1;
    saving_soon(subscription);
    engine_schedule(subscription);
}

/* Makes a letter of a queued item, or takes back the letter that it came from. The caller removes
 * the item from the dispatcher. */
static struct letter *set_aside(struct subscription *subscription, struct queued *item) {
    struct letters *letters = &subscription->aside.letters;
    struct letter *letter =
        item->letter ? item->letter : letters_add(letters, &item->event, item->part);
    if (letter->is_queued)
        queue_at(&subscription->queue, letter->item)->letter = NULL;
    letter->is_queued = false;
    letters_block_row(letters, letter);
    saving_soon(subscription);
    return letter;
}

/* For a transactional consumer, an item cannot simply be passed over, since it may be the one that
 * ends its transaction. The transaction is read again instead, and dead_letters_take then sets the
 * item aside before it is queued. */
void dead_letters_withhold(struct subscription *subscription, uint64_t from) {
    struct dispatcher *dispatcher = &subscription->dispatcher;
    if (!map_count(&subscription->aside.letters.blocked_rows))
        return;
    for (uint64_t number = from; number < dispatcher->end; number++) {
        struct queued *item = queue_at(&subscription->queue, number);
        if (number < dispatcher->first ||
            dispatcher_item(dispatcher, number)->flags & ITEM_HANDLED ||
            !letters_hold(&subscription->aside.letters, &item->event, item->part))
            continue;
        if (subscription->policy.transactional && !item->letter && !item->event.in_snapshot) {
            subscription->reading.restart = true;
            return;
        }
        set_aside(subscription, item);
        dispatcher_withdraw(dispatcher, number);
    }
}

bool dead_letters_take(struct subscription *subscription, const struct event *event) {
    if (dead_letters_are_full(subscription))
        return false;
    letters_add(&subscription->aside.letters, event, 0);
    saving_soon(subscription);
    return true;
}

void dead_letters_note_send(struct subscription *subscription, struct lane_batch *lane_batch) {
    lane_batch->number = ++subscription->aside.batches;
    lane_batch->last_success = subscription->aside.last_success;
}

void dead_letters_note_failure(struct subscription *subscription, const struct lane *lane) {
    for (size_t i = 0; subscription->policy.dead_letters && i < lane->count; i++) {
        struct queued *item = queue_at(&subscription->queue, lane->items[i]);
        if (!item->first_failure)
            item->first_failure = subscription->aside.batches;
    }
}

bool dead_letters_accept(struct subscription *subscription, struct lane_batch *lane_batch,
                         const struct error *error, enum outcome_kind kind) {
    struct aside *aside = &subscription->aside;
    const struct retry_policy *retry = &subscription->dispatcher.policy.retry;
    struct lane *lane = &subscription->dispatcher.lanes[lane_batch->batch.lane];
    struct queued *item = queue_at(&subscription->queue, lane->items[0]);
    if (!subscription->policy.dead_letters || !lane->blocked || !event_has_row(&item->event) ||
        (!item->letter && aside->failed >= DEAD_LETTERS_LIMIT))
        return false;
    struct letter *letter = set_aside(subscription, item);
    if (!letter->failures)
        letter->first_failure = item->first_failure;
    free(letter->error);
    letter->error = text_copy(error->message);
    letter->failures++;
    letter->failed_us = clock_wall_us();
    letter->may_be_outage = kind != OUTCOME_ERROR;
    letter->is_to_blame |= lane_batch->last_success > letter->first_failure;
    letter->is_redriven = false;
    letter->last_failure = lane_batch->last_success;
    letter->due_ms = clock_monotonic_ms() +
                     (int64_t)backoff_ms(retry->initial_ms, retry->max_ms, letter->failures);
    letters_touch(&aside->letters, letter);
    log_warn(subscription->record.owner, "%s failed on %s, and %s: %s", subscription->record.id,
             lane_batch->blocker.description,
             letter_is_dead(subscription, letter) ? "keeps it as a dead letter"
                                                  : "sets it aside to try it again",
             error->message);
    dispatcher_set_aside(&subscription->dispatcher, lane, kind);
    if (!subscription->dispatcher.must_rewind)
        dead_letters_withhold(subscription, subscription->dispatcher.first);
    recount(subscription);
    aside->review_ms = 1;
    return true;
}

/* When to try a letter that no earlier one holds back. Among those that have used their attempts on
 * what may be an outage, only the first is retried on a timer, as a probe. The others wait for some
 * batch to succeed. */
static int64_t due_ms(const struct subscription *subscription, const struct letter *letter,
                      bool *has_probe) {
    if (!letter->failures || letter->is_redriven)
        return 0;
    if (has_attempts_left(subscription, letter))
        return letter->due_ms;
    if (letter->is_to_blame)
        return INT64_MAX;
    if (subscription->aside.last_success > letter->last_failure)
        return 0;
    bool is_probe = !*has_probe;
    *has_probe = true;
    return is_probe ? letter->due_ms : INT64_MAX;
}

static void enqueue(struct subscription *subscription, struct letter *letter) {
    letter->is_queued = true;
    letter->item = subscription->queue.end;
    queue_add(&subscription->queue, NULL, &letter->event, 0);
    struct queued *item = queue_at(&subscription->queue, letter->item);
    item->part = letter->part;
    item->letter = letter;
}

bool dead_letters_need_review(const struct subscription *subscription) {
    int64_t review_ms = subscription->aside.review_ms;
    return review_ms && review_ms <= clock_monotonic_ms();
}

/* After a restart, a letter may be ahead of what has been read. Queuing it would put it before
 * earlier changes of its row, so it is not queued. If it has never failed, or was redriven, it is
 * dropped, since reading will come to its event again. */
void dead_letters_review(struct subscription *subscription) {
    struct aside *aside = &subscription->aside;
    int64_t now_ms = clock_monotonic_ms(), next_ms = INT64_MAX;
    bool has_probe = false;
    letters_unblock_rows(&aside->letters);
    LIST_EACH (link, &aside->letters.all) {
        struct letter *letter = LETTER_OF(link);
        if (letter->is_queued)
            continue;
        int64_t at_ms = letters_hold(&aside->letters, &letter->event, letter->part)
                            ? INT64_MAX
                            : due_ms(subscription, letter, &has_probe);
        bool is_ahead = letter->event.sequence > subscription->reading.sequence;
        if (at_ms <= now_ms && !is_ahead) {
            enqueue(subscription, letter);
        } else if (at_ms <= now_ms && (!letter->failures || letter->is_redriven)) {
            letters_remove(&aside->letters, letter);
            saving_soon(subscription);
        } else {
            letters_block_row(&aside->letters, letter);
            at_ms = at_ms > now_ms
                        ? at_ms
                        : now_ms + (int64_t)subscription->dispatcher.policy.retry.initial_ms;
            next_ms = at_ms < next_ms ? at_ms : next_ms;
        }
    }
    aside->review_ms = next_ms == INT64_MAX ? 0 : next_ms;
    recount(subscription);
    delivery_admit(subscription, true);
}

void dead_letters_advance(struct subscription *subscription) {
    size_t count = subscription->aside.letters.count;
    for (uint64_t number = subscription->queue.first;
         count && number < subscription->dispatcher.first; number++) {
        struct letter *letter = queue_at(&subscription->queue, number)->letter;
        if (letter)
            letters_remove(&subscription->aside.letters, letter);
    }
    if (count == subscription->aside.letters.count)
        return;
    recount(subscription);
    saving_soon(subscription);
}

void dead_letters_rewind(struct subscription *subscription) {
    bool had_queued = false;
    LIST_EACH (link, &subscription->aside.letters.all) {
        had_queued |= LETTER_OF(link)->is_queued;
        LETTER_OF(link)->is_queued = false;
    }
    if (had_queued)
        dead_letters_changed(subscription);
}

void dead_letters_write_event(struct json_writer *json, const struct subscription *subscription,
                              const struct letter *letter) {
    batch_write_item(json,
                     &(struct batch){.origin = source_origin(subscription->source),
                                     .view = subscription->options.view,
                                     .events = &letter->event,
                                     .parts = &letter->part},
                     0);
}

void dead_letters_discard(struct subscription *subscription, struct letter *letter,
                          const char *actor, const char *reason) {
    if (reason) {
        struct buffer json = {0};
        dead_letters_write_event(&(struct json_writer){.out = &json}, subscription, letter);
        engine_audit(subscription, (struct audit){.action = "discard",
                                                  .actor = actor,
                                                  .detail = reason,
                                                  .event = buffer_slice(&json)});
        buffer_free(&json);
    }
    if (letter->is_queued) {
        queue_at(&subscription->queue, letter->item)->letter = NULL;
        dispatcher_withdraw(&subscription->dispatcher, letter->item);
    }
    letters_remove(&subscription->aside.letters, letter);
}

void dead_letters_move(struct subscription *subscription, uint32_t journal, uint64_t sequence) {
    const struct record *record = &subscription->record;
    const char *reason =
        record->has_checkpoint && record->journal == journal ? NULL : "its journal was replaced";
    if (!subscription->aside.letters.count)
        return;
    LIST_EACH (link, &subscription->aside.letters.all) {
        if (record->journal != journal || LETTER_OF(link)->event.sequence > sequence)
            dead_letters_discard(subscription, LETTER_OF(link), NULL, reason);
    }
    dead_letters_changed(subscription);
}

bool letter_is_of_table(const struct letter *letter, const struct relation *table) {
    const struct relation *own = letter->event.relation;
    return own->table_id && table->table_id ? own->table_id == table->table_id
                                            : strcmp(own->name, table->name) == 0;
}

/* Discards a table's letters up to a sequence, and says whether it had any. */
static bool supersede(struct subscription *subscription, const struct relation *table,
                      uint64_t sequence, const char *reason) {
    size_t count = subscription->aside.letters.count;
    LIST_EACH (link, &subscription->aside.letters.all) {
        const struct event *event = &LETTER_OF(link)->event;
        if (letter_is_of_table(LETTER_OF(link), table) &&
            (event->sequence < sequence || (event->sequence == sequence && !event->in_snapshot)))
            dead_letters_discard(subscription, LETTER_OF(link), NULL, reason);
    }
    if (count == subscription->aside.letters.count)
        return false;
    dead_letters_changed(subscription);
    return true;
}

/* Discards the letters that a successful batch has made obsolete. Delivered later, a letter would
 * bring back a row that was truncated or a column that was dropped, or would add a second time a
 * row without a key that a backfill brings. */
static void follow_barrier(struct subscription *subscription, const struct batch *batch) {
    const struct event *event = batch->count ? batch->events : NULL;
    if (event && event->op == OP_TRUNCATE)
        supersede(subscription, event->relation, event->sequence + event->in_snapshot,
                  "its table was truncated");
    if (event && event->op == OP_SCHEMA && subscription->policy.refreshes &&
        supersede(subscription, event->previous ? event->previous : event->relation,
                  event->sequence, "its table changed") &&
        !event->dropped)
        subscription_repair(subscription, event->relation->name,
                            "it changed while some of its events were set aside");
    for (size_t i = 0; batch->kind == BATCH_SNAPSHOT_BEGIN && i < batch->tables->count; i++)
        if (subscription->policy.sweeps && !relation_key(batch->tables->items[i], 1) &&
            !batch->coverage[i].where && !batch->coverage[i].bounds)
            supersede(subscription, batch->tables->items[i], subscription->reading.sequence + 1,
                      "its table is being copied again");
}

void dead_letters_note_success(struct subscription *subscription,
                               const struct lane_batch *lane_batch) {
    struct aside *aside = &subscription->aside;
    if (lane_batch->batch.count && lane_batch->number > aside->last_success)
        aside->last_success = lane_batch->number;
    if (aside->may_be_outage)
        aside->review_ms = 1;
    if (aside->letters.count)
        follow_barrier(subscription, &lane_batch->batch);
}
