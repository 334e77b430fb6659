/* The answers that a feed writes itself, straight from the journal and the engine. The routes of
 * server/api/routes/ check a request, and then hand it to one of these. */
#pragma once

#include "consumers/feed/api/call.h"
#include "consumers/subscription/subscription.h"

route_fn events_read, status_read, records_list, record_get, record_ack, item_get;

/* Call this when a subscription has changed or has a new batch. The long polls that wait on it then
 * start over if they need to. */
void events_refresh(const char *subscription_id);

/* Whether the call may see the subscriptions and webhooks of `site`. */
bool call_sees(const struct call *call, const char *site);
/* The subscription with this id, if it is of the call's feed and site. */
MUST_CHECK struct error *record_find(const struct call *call, const char *id,
                                     struct subscription **subscription);
