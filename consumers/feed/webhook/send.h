/* Sending one signed request to a webhook, whose settings are `url`, `secret` and `headers`, and
 * after a rotation `old_secret` and `overlap_ends_ms`. */
#pragma once

#include "runtime/entry/config.h"
#include "runtime/http/client.h"

/* Whether its `url` and `headers`, where present, can be sent. Accepts NULL. */
MUST_CHECK struct error *webhook_check(const cJSON *webhook);

/* As http_call_start, but to a private address only if `allow_private` has it. It refuses a
 * webhook with no secret. */
MUST_CHECK struct error *webhook_send(const cJSON *allow_private, const cJSON *webhook,
                                      struct slice body, http_done_fn *done, void *data,
                                      struct http_call **call);
/* Takes what `done` got. NULL if the webhook accepted the request. */
MUST_CHECK struct error *webhook_outcome(struct http_answer *answer, struct error *error);
