/* Subscribers: the pull and webhook subscriptions that are made through a feed's API. The engine
 * stores their settings: `site`, `name`, `kind`, `collections`, `operations`,
 * `payload_mode`, `webhook_id`, `start`, `refresh`, and any of delivery_fields.lua that differ from
 * the feed's. */
#pragma once

#include "consumers/feed/feed.h"
#include "consumers/feed/pull.h"
#include "runtime/loop/loop.h"

struct subscriber {
    struct feed *feed;
    char *id;
    cJSON *settings;
    struct filter filter;
    struct subscription *subscription;
    bool open; /* from when it is stored until it begins to close */
    struct pull pull;
    struct list link;

    /* The rest is subscriber.c's. */
    struct feed_task closing;
    subscription_done_fn *done;
    void *done_data;
    struct error *failure;
    struct list requests; /* to its webhook */
    struct timer *grace;
    struct post wake; /* for the reads that wait */
};

#define SUBSCRIBER_OF(member) CONTAINER_OF(member, struct subscriber, link)

/* NULL for a subscription that the manifest owns. */
struct subscriber *subscriber_of(const struct subscription *subscription);
bool subscription_pulls(const struct subscription *subscription);
/* The site that a subscription from a feed belongs to. */
const char *subscription_site(const struct subscription *subscription);
/* The collection that it gets a table as, or NULL. */
const char *subscription_collection(const struct subscription *subscription,
                                    const struct relation *relation);
/* Its name in the API. */
const char *subscription_name(const struct subscription *subscription);

/* Opens the stored ones that are not open yet, and calls `done` with the feed. */
void subscribers_load(struct feed *feed, subscription_done_fn *done);
/* Begins to close each one, as a task of the feed. */
void subscribers_close(struct feed *feed);

/* These take `settings`. */
void subscriber_create(struct feed *feed, const char *id, cJSON *settings,
                       enum subscription_start start, const char *actor, subscription_done_fn *done,
                       void *data);
void subscriber_update(struct subscriber *subscriber, cJSON *settings, const char *actor,
                       subscription_done_fn *done, void *data);

void subscriber_delete(struct subscriber *subscriber, const char *actor, subscription_done_fn *done,
                       void *data);
