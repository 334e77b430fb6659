/* The life of an entry that runs one subscription: a sink, a projection or a Kafka output.
 *
 *   IDLE ─▶ PREPARING ─▶ SUBSCRIBED ─▶ CLOSING ─▶ RELEASING ─▶ IDLE
 *               └────── a failure or a stop ─────────▲
 *
 * The kind's instance embeds one as its first member, and the kind's `start` and `stop` are the two
 * functions here. */
#pragma once

#include "consumers/subscription/subscription.h"

struct consumer_entry;

struct consumer_steps {
    const struct consumer *consumer; /* its `data` is the instance */
    /* Gets ready to take batches. Leads to one consumer_entry_prepared, now or later. */
    void (*prepare)(struct consumer_entry *self);
    /* The subscription is open. NULL to call entry_running at once. */
    void (*subscribed)(struct consumer_entry *self);
    /* A stop has waited for `drain_ms`: ends what is under way with ERROR_CANCELED. */
    void (*abort)(struct consumer_entry *self);
    uint64_t drain_ms;
    /* Undoes `prepare`, however far that came. Leads to one consumer_entry_released. */
    void (*release)(struct consumer_entry *self);
};

enum consumer_phase {
    CONSUMER_IDLE,
    CONSUMER_PREPARING,
    CONSUMER_SUBSCRIBED,
    CONSUMER_CLOSING,
    CONSUMER_RELEASING,
};

struct consumer_entry {
    struct entry *entry;
    struct entry *from;
    const struct consumer_steps *steps;
    struct subscription *subscription; /* NULL unless it is subscribed or closing */
    enum consumer_phase phase;
    bool is_stopping;      /* for good */
    struct error *failure; /* why it is winding down, otherwise */
    struct timer *drain;
};

void consumer_entry_init(struct consumer_entry *self, struct entry *entry,
                         const struct consumer_steps *steps);
void consumer_entry_free(struct consumer_entry *self);
void consumer_entry_start(struct entry *entry);
void consumer_entry_stop(struct entry *entry);

/* The options that the entry's settings give: its `from`, `retry`, `group_id`, `snapshot` or its
 * source's, and `enabled`. The caller adds an id, and may change the rest. */
struct subscription_options consumer_entry_options(struct consumer_entry *self);
/* Takes `error`. Without one, the subscription is opened with `options`. */
void consumer_entry_prepared(struct consumer_entry *self, struct error *error,
                             const struct subscription_options *options);
/* Winds a subscribed entry down, to be started again after its backoff. Takes `error`. */
void consumer_entry_fail(struct consumer_entry *self, struct error *error);
void consumer_entry_released(struct consumer_entry *self);
