/* The routes of every `http.server`. routes.c has the table; openapi.yaml describes each. */
#pragma once

#include "modules/feed/api/call.h"
#include "modules/subscription/subscription.h"

void routes_handle(struct http_request *request);

/* events.c */
route_fn events_read;
/* Looks again at the reads that wait for this subscription, which has changed or has a batch. */
void events_refresh(const char *subscription_id);

/* subscriptions.c */
route_fn subscriptions_create, subscriptions_patch, subscriptions_delete, subscriptions_ack,
    subscriptions_replay, subscriptions_dispatch, subscriptions_deliveries;

/* backfills.c */
route_fn backfills_request, backfills_cancel, backfills_accept;
/* Counts a call that may make a table be read again, and refuses it past its site's limit. */
MUST_CHECK struct error *backfills_charge(const struct call *call);
/* Whether a copy can be kept from the feed's source. */
MUST_CHECK struct error *backfills_check_source(const struct call *call);
/* Those of a record's `refresh`, `backfill` and `needsBackfill` that have anything to say. */
void backfills_write(struct call *call, struct subscription *subscription);

/* records.c */
route_fn subscriptions_list, subscriptions_get;
/* The subscription with this id, if it is of the call's feed and site. */
MUST_CHECK struct error *record_find(const struct call *call, const char *id,
                                     struct subscription **subscription);
/* Ends the call at `data` with `error`, or else with the record of its id. */
subscription_done_fn record_answer;

/* webhooks.c */
route_fn webhooks_list, webhooks_get, webhooks_create, webhooks_patch, webhooks_delete;
MUST_CHECK struct error *webhooks_find(const struct call *call, const char *id,
                                       const cJSON **webhook);
/* Runs `route` once no webhook of the feed is being saved, so that what it finds is up to date. */
MUST_CHECK struct error *webhooks_when_saved(struct call *call, route_fn *route);

/* status.c */
route_fn status_read;

/* monitor.c: these are for the whole host. They answer at once, or return an error. */
MUST_CHECK struct error *monitor_health(struct http_request *request);
MUST_CHECK struct error *monitor_metrics(struct http_request *request);
