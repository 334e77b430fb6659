/* The delivery log and the audit log: JSON records that wait in memory for a subscription's next
 * save. Both are bounded, and pruned by the source's retention. */
#pragma once

#include "modules/subscription/operate.h"
#include "runtime/store/store.h"

enum { HISTORY_DELIVERIES = 1000 /* for each subscription */, HISTORY_AUDITS = 10000 };

/* Records that are not stored yet. A zeroed one is empty. */
struct history {
    struct buffer deliveries; /* each a number, an expiry and a record */
    struct buffer audits;     /* each an expiry and a record */
};

struct attempt {
    uint64_t number; /* in the subscription's log */
    uint64_t attempt;
    const char *first_id;
    const char *last_id;
    size_t count;
    int http_status;
    const char *error;
    int64_t duration_us;
};

void history_add_attempt(struct history *history, const struct attempt *attempt,
                         int64_t retention_us);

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

enum history_log { HISTORY_DELIVERY_LOG, HISTORY_AUDIT_LOG };

/* Reads a page of what is stored. For the audit log, `id` may be NULL for all. */
void history_read(enum history_log log, const char *id, uint64_t limit, uint64_t offset,
                  subscription_page_fn *read, void *data);
