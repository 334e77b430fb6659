/* Tells a feed's `notify` webhook that a subscription went dead or stale. */
#pragma once

#include "consumers/feed/subscriber.h"

/* The `notify` of an upstream. It tries five times, for as long as the feed runs. */
void notify_post(struct entry *from, struct subscription *subscription);
