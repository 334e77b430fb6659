#include "consumers/kafka/output/receipts.h"

static bool is_for(const struct event_receipt *receipt, const struct event *event) {
    return receipt->sequence == event->sequence && receipt->ordinal == event->ordinal &&
           receipt->time_us == event->transaction.time_us;
}

void receipts_drop(struct receipts *receipts, size_t count) {
    receipts->count -= count;
    if (count)
        memmove(receipts->items, receipts->items + count,
                receipts->count * sizeof *receipts->items);
}

void receipts_align(struct receipts *receipts, const struct batch *batch) {
    size_t skipped = 0, known = 0;
    while (skipped < receipts->count &&
           !(batch->count && is_for(&receipts->items[skipped], batch->events)))
        skipped++;
    receipts_drop(receipts, skipped);
    while (known < receipts->count && known < batch->count &&
           is_for(&receipts->items[known], &batch->events[known]))
        known++;
    if (known == batch->count)
        return;
    receipts->count = batch->count;
    receipts->items = memory_resize(receipts->items, batch->count, sizeof *receipts->items);
    for (size_t i = known; i < batch->count; i++) {
        const struct event *event = &batch->events[i];
        receipts->items[i] = (struct event_receipt){
            .sequence = event->sequence,
            .time_us = event->transaction.time_us,
            .ordinal = event->ordinal,
        };
    }
}
