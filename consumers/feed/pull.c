#include "consumers/feed/pull.h"

#include "consumers/subscription/operate.h"

static void end_batch(struct pull *pull, struct subscription *subscription, struct error *error) {
    const struct batch *batch = pull->batch;
    *pull = (struct pull){0};
    subscription_delivered(subscription, batch, error, 0);
}

/* Whether a client that holds `cursor` has had the batch's item at `index`. The cursors of changes
 * are ordered, so one covers every earlier change. A backfill row's cursor matches only that very
 * row, and neither kind is compared with the other. */
static bool is_reached(const struct batch *batch, size_t index, struct cursor cursor) {
    struct cursor own = cursor_of_event(batch->origin->journal, &batch->events[index]);
    if (own.journal != cursor.journal || own.in_snapshot != cursor.in_snapshot)
        return false;
    if (own.in_snapshot)
        return own.sequence == cursor.sequence && own.part == cursor.part;
    return own.sequence == cursor.sequence ? !cursor.part || batch->parts[index] <= cursor.part
                                           : own.sequence < cursor.sequence;
}

size_t pull_items_behind(const struct pull *pull, struct cursor cursor) {
    size_t count = pull->batch ? pull->batch->count : 0;
    while (count > pull->acked && !is_reached(pull->batch, count - 1, cursor))
        count--;
    return count;
}

static void acknowledge(struct pull *pull, struct subscription *subscription,
                        struct cursor cursor) {
    if (!pull->batch || pull->batch->kind != BATCH_EVENTS)
        return;
    pull->acked = pull_items_behind(pull, cursor);
    if (pull->acked == pull->batch->count)
        end_batch(pull, subscription, NULL);
}

/* Before this batch was made, a client may have read some of its changes from the journal and acked
 * them. Those count as acked at once. */
void pull_deliver(struct pull *pull, struct subscription *subscription, const struct batch *batch) {
    pull->batch = batch;
    if (batch->kind == BATCH_EVENTS)
        acknowledge(pull, subscription, subscription_info(subscription).cursor);
    else if (batch->kind != BATCH_SNAPSHOT_BEGIN)
        end_batch(pull, subscription, NULL);
}

void pull_recall(struct pull *pull, struct subscription *subscription) {
    if (pull->batch)
        end_batch(pull, subscription, error_new(ERROR_CANCELED, "the batch was recalled"));
}

void pull_start_backfill(struct pull *pull, struct subscription *subscription) {
    if (pull->batch && pull->batch->kind == BATCH_SNAPSHOT_BEGIN)
        end_batch(pull, subscription, NULL);
}

/* An ack of a backfill's row is applied to the batch before subscription_ack, so that the
 * backfill's progress is stored before the client gets its answer. An ack of a change is applied
 * afterwards, since the engine may refuse its cursor. */
void pull_ack(struct pull *pull, struct subscription *subscription, const char *cursor,
              subscription_done_fn *done, void *data) {
    struct cursor parsed;
    if (cursor_parse(slice_of(cursor), &parsed) && parsed.in_snapshot)
        acknowledge(pull, subscription, parsed);
    subscription_ack(subscription, cursor, done, data);
    acknowledge(pull, subscription, subscription_info(subscription).cursor);
}
