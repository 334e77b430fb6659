/* A pull subscription's backfill. While it has one, the engine delivers rows and changes to it in
 * batches, as to any consumer. A batch waits here, is served in pages, and ends with the ack of its
 * last item. At other times readers take their pages from the journal. */
#pragma once

#include "consumers/subscription/subscription.h"

/* A zeroed one has no batch. */
struct pull {
    const struct batch *batch;
    size_t acked;     /* how many of its items */
    bool was_overrun; /* a read has come from past its end since the last page */
};

/* These two implement `deliver` and `recall` of the pull consumer. */
void pull_deliver(struct pull *pull, struct subscription *subscription, const struct batch *batch);
void pull_recall(struct pull *pull, struct subscription *subscription);

/* Call this when a client reads. A backfill waits at its BATCH_SNAPSHOT_BEGIN until then, and this
 * completes that batch. */
void pull_start_backfill(struct pull *pull, struct subscription *subscription);
/* How many of the batch's items are acked, or behind `cursor`. */
size_t pull_items_behind(const struct pull *pull, struct cursor cursor);
/* As subscription_ack. */
void pull_ack(struct pull *pull, struct subscription *subscription, const char *cursor,
              subscription_done_fn *done, void *data);
