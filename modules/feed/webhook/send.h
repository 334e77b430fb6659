/* Sending one signed request to a webhook, whose settings are `url`, `secret` and `headers`. */
#pragma once

#include "modules/feed/feed.h"
#include "runtime/http/client.h"

/* Whether its `url` and `headers`, where present, can be sent. Accepts NULL. */
MUST_CHECK struct error *webhook_check(const cJSON *webhook);
/* Accepts NULL. */
bool webhook_has_secret(const cJSON *webhook);

/* As http_call_start, behind the feed's address guard. It refuses a webhook with no secret. */
MUST_CHECK struct error *webhook_send(const struct feed *feed, const cJSON *webhook,
                                      struct slice body, http_done_fn *done, void *data,
                                      struct http_call **call);
/* Takes what `done` got. NULL if the webhook accepted the request. */
MUST_CHECK struct error *webhook_outcome(struct http_answer *answer, struct error *error);
