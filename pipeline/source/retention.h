/* Retention and subscriptions. A journal that is past `max_journal_bytes` still keeps the events
 * that a subscription has yet to consume. Events older than `retention` are removed regardless. */
#pragma once

#include "pipeline/source/source.h"

/* How sources learn the checkpoints. It runs on the state store's thread, and calls `each` for
 * every stored subscription of the source, with the last event that it has consumed whole. */
typedef void checkpoint_fn(void *data, const char *subscription_id, uint64_t sequence);
typedef struct error *checkpoints_fn(struct store *state, const char *source_id,
                                     checkpoint_fn *each, void *data);
void retention_set_checkpoints(checkpoints_fn *list);

/* The events that one subscription has yet to consume, as of retention's last round. */
struct hold {
    char *subscription_id;
    uint64_t sequence;
    uint64_t bytes;        /* their share of the journal's size */
    int64_t expires_in_us; /* for the oldest of them; the whole of `retention` if there is none */
    int64_t next_log_ms[2];
};

struct holds {
    struct hold *items;
    size_t count;
};

/* Valid until the loop's next turn. */
struct holds retention_holds(const struct source *source);
/* The size past which consumed events go early. */
uint64_t retention_limit(const struct source *source);

/* For the source itself. */

struct pruner *pruner_create(struct source *source);
void pruner_notice_growth(struct pruner *pruner);
/* Adds a string for each to an open list. Accepts NULL. */
void pruner_write_warnings(const struct pruner *pruner, struct json_writer *json);
void pruner_destroy(struct pruner *pruner);
