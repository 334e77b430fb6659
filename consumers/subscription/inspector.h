/* An inspector looks at a consumer's copy at exact sequence numbers in its stream. It says how far
 * the subscription may read, and is called whenever all that was read has been handled. */
#pragma once

#include "consumers/subscription/subscription.h"

struct inspector {
    /* Before each read of the journal: the last event that may be read. It ends a transaction. */
    uint64_t (*limit)(struct inspector *self);
    /* The consumer has handled every event up to `sequence`, which ends a transaction, and has been
     * given none after it. */
    void (*at_rest)(struct inspector *self, uint64_t sequence);
    void (*read_schema)(struct inspector *self, const struct event *schema);
    /* Reading has stopped, and may start again from an earlier event. The inspector must detach. */
    void (*interrupted)(struct inspector *self);
};

/* Fails with ERROR_CONFLICT if it has one already. It must read from a source. */
MUST_CHECK struct error *inspector_attach(struct subscription *subscription,
                                          struct inspector *inspector);
void inspector_detach(struct subscription *subscription);
/* Has the limit asked for again on a later turn, and `at_rest` called if that is due. */
void inspector_wake(struct subscription *subscription);
/* Adds the source's tables that the consumer reads. */
void inspector_list_tables(struct subscription *subscription, struct relations *tables);
