/* A feed's webhooks in the state store. `feed->webhooks` changes once a write is durable. */
#pragma once

#include "consumers/feed/feed.h"

/* Owns `error`. */
typedef void webhooks_done_fn(void *data, struct error *error);

void webhooks_load(struct feed *feed, webhooks_done_fn *done, void *data);
/* Takes `settings`, and adds the webhook or replaces it; NULL deletes it. */
void webhooks_save(struct feed *feed, const char *id, cJSON *settings, webhooks_done_fn *done,
                   void *data);
