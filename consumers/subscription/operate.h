/* What people and programs do to an open subscription. `actor` goes to the audit log. Each `done`
 * is called on a later turn, also for a refusal, and always before the subscription has closed. */
#pragma once

#include "consumers/subscription/subscription.h"

/* Pauses or resumes. ERROR_CONFLICT, with the code INVALID_TRANSITION, when it is dead or stale, or
 * is resumed while disabled. */
void subscription_set_paused(struct subscription *subscription, bool paused, const char *actor,
                             subscription_done_fn *done, void *data);

/* Stores new settings, and reads again from the checkpoint: call it when the filter of the view or
 * the consumer has changed. */
void subscription_update(struct subscription *subscription, const char *settings, const char *actor,
                         subscription_done_fn *done, void *data);

/* Moves the checkpoint of a consumer that pulls. ERROR_INVALID for a bad cursor; ERROR_CONFLICT
 * with the code ACK_REGRESSION for one before the last ack, or INVALID_TRANSITION
 * when it is stale. A backfill row's cursor moves nothing: the consumer ends the row's batch. */
void subscription_ack(struct subscription *subscription, const char *cursor,
                      subscription_done_fn *done, void *data);

/* Makes it active, from after `cursor` or, if that is NULL, from the events committed at or after
 * `time_us`. ERROR_INVALID, with the code REPLAY_OUT_OF_RETENTION if those are gone. */
void subscription_replay(struct subscription *subscription, const char *cursor, int64_t time_us,
                         const char *actor, subscription_done_fn *done, void *data);

/* Makes it active, from its own checkpoint. ERROR_CONFLICT when it is stale. */
void subscription_revive(struct subscription *subscription, const char *actor,
                         subscription_done_fn *done, void *data);

struct backfill_request {
    const cJSON *tables;   /* a JSON list of names, or NULL for all */
    const char *where;     /* NULL, or a condition in the source's SQL that picks the rows */
    bool discards_backlog; /* only for all rows of all tables */
};

/* Makes it active, and backfills once it has handled what the journal has of its backlog. `done` is
 * called when the request is stored. */
void subscription_snapshot(struct subscription *subscription, struct backfill_request request,
                           const char *actor, subscription_done_fn *done, void *data);

/* Gives up the backfills that are due or running. A table that this leaves wrong needs one. */
void subscription_cancel_snapshot(struct subscription *subscription, const char *actor,
                                  subscription_done_fn *done, void *data);

/* Takes tables off its `needs_backfill`. `tables` is a JSON list of names, or NULL for all. */
void subscription_accept(struct subscription *subscription, const cJSON *tables, const char *actor,
                         subscription_done_fn *done, void *data);

/* For the consumer itself: its copy of the table `schema.table`, or of all for NULL, cannot be
 * trusted. The backfill that follows is stored with the next checkpoint. */
void subscription_repair(struct subscription *subscription, const char *table, const char *reason);
/* For a consumer that cannot repair its copy of the table `schema.table`: lists that under
 * `needs_backfill`. */
void subscription_list_table(struct subscription *subscription, const char *table,
                             const char *reason);

/* For a consumer that pulls: it has read this change for itself, through its view. */
void subscription_pulled(struct subscription *subscription, const struct event *change);

/* Sets aside the one event that blocks it; the audit log keeps the event. */
void subscription_skip(struct subscription *subscription, const char *actor,
                       subscription_done_fn *done, void *data);

/* These two act on the dead letters with the `numbers`, a JSON list of texts, or on all for NULL,
 * and return how many those are. A redrive tries them again; the audit log keeps one that is
 * discarded. Either way, the changes that waited behind them follow. ERROR_NOT_FOUND if one is not
 * there. */
size_t subscription_redrive(struct subscription *subscription, const cJSON *numbers,
                            const char *actor, subscription_done_fn *done, void *data);
size_t subscription_discard(struct subscription *subscription, const cJSON *numbers,
                            const char *actor, subscription_done_fn *done, void *data);
/* A JSON list, oldest first: `number`, `description`, `error`, `attempts`, `failed_at`, `event`,
 * and how many changes are `waiting` behind it. */
void subscription_write_dead_letters(const struct subscription *subscription,
                                     struct json_writer *json);

/* Tries now, without waiting out a backoff. */
void subscription_dispatch(struct subscription *subscription);

/* Counts the items that it has yet to handle, and the age of the oldest, by reading the journal
 * through its filter; so it shows nothing of what the view hides. It counts at most
 * SUBSCRIPTION_LAG_LIMIT. It also notices at once a gap or expiry that makes it stale. */
enum { SUBSCRIPTION_LAG_LIMIT = 100000 };
typedef void subscription_lag_fn(void *data, uint64_t items, int64_t behind_ms);
void subscription_measure(struct subscription *subscription, subscription_lag_fn *measured,
                          void *data);

/* `records` is a JSON list, newest first, valid during the call. Owns `error`. */
typedef void subscription_page_fn(void *data, struct error *error, struct slice records);
/* The newest of the delivery log: `id`, `eventIdFrom`, `eventIdTo`, `eventCount`, `attempt`,
 * `status`, `httpStatus`, `errorMessage`, `url`, `responseBody`, `durationMs`, `createdAt`. */
void subscription_deliveries(struct subscription *subscription, bool only_failures, uint64_t limit,
                             subscription_page_fn *read, void *data);
