/* The delivery log and the audit log: records that wait in memory for one of a subscription's
 * saves. Both are bounded, and pruned by the source's retention. */
#pragma once

#include "consumers/subscription/attempts.h"
#include "runtime/store/store.h"

enum {
    HISTORY_DELIVERIES = 1000, /* for each subscription */
    HISTORY_FAILURES = 100,    /* of its failed attempts, however many successes have followed */
    HISTORY_AUDITS = 10000,
};

/* Records that are not stored yet. A zeroed one is empty. */
struct history {
    struct attempts deliveries;
    struct buffer audits; /* each an expiry and a record */
};

struct audit {
    const char *subscription;
    const char *action;
    const char *actor;  /* NULL for the host itself */
    const char *detail; /* may be NULL */
    struct slice event; /* a skipped event as JSON; a record that has one is never pruned */
};

void history_add_audit(struct history *history, const struct audit *audit, int64_t retention_us);

/* On the store's thread. */
MUST_CHECK struct error *history_store(struct store *store, const char *id,
                                       const struct history *history);
void history_free(struct history *history);

/* The failure log is the failed attempts of the delivery log. */
enum history_log { HISTORY_DELIVERY_LOG, HISTORY_FAILURE_LOG, HISTORY_AUDIT_LOG };

/* `records` is a JSON list, newest first, valid during the call. Owns `error`. */
typedef void history_page_fn(void *data, struct error *error, struct slice records);
/* Reads the newest of what is stored. For the audit log, `id` may be NULL for all. */
void history_read(enum history_log log, const char *id, uint64_t limit, history_page_fn *read,
                  void *data);
