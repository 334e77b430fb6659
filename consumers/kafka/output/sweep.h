/* Applies a truncate to a compacted topic. Such a topic is a copy of its table, so each key that it
 * holds needs a tombstone, and the topic has to be read to find those keys. The calls block. */
#pragma once

#include "consumers/kafka/format/layout.h"
#include "consumers/kafka/producer.h"

/* Sends the tombstones, and waits for them. `*complete` says that they cover every row that the
 * topic has ever carried, so that a reader who applies them needs nothing else. */
MUST_CHECK struct error *sweep_topic(struct producer *producer, const struct entry *entry,
                                     const struct layout *layout, struct wait_limit limit,
                                     bool *complete);
