/* A notice tells the consumer that a backfill begins or ends. It is a marker in the queue, followed
 * by any truncates. Nothing else is queued until it is handled, and only then does the plan
 * change. A zeroed one is not queued. */
#pragma once

#include "consumers/subscription/engine.h"

struct notice {
    bool is_queued;
    enum batch_kind kind;
    uint64_t backfill;
    struct relations tables;    /* all that it is about */
    struct relations announced; /* those that the consumer hears of */
    struct coverage *coverage;  /* of those; it owns the strings */
};

/* The next three functions queue a notice if they can. The plan has to be stored first, because a
 * crash must not make it forget that a copy was emptied or that a sweep is done. */

/* For the backfills that are due. Returns when to call again, or 0 if a step will come. */
int64_t notice_begin(struct subscription *subscription, struct notice *notice);
/* For the first backfill that is finished. */
void notice_end(struct subscription *subscription, struct notice *notice);
/* Right before the first row of a table without a key, whose rows replace those that came before.
 * The caller waits for the plan to be stored. */
void notice_keyless_table(struct subscription *subscription, struct notice *notice,
                          struct planned_table *table);

void notice_describe(const struct notice *notice, struct batch *batch);
/* The consumer has handled it. */
void notice_complete(struct subscription *subscription, struct notice *notice);
void notice_drop(struct subscription *subscription, struct notice *notice);
