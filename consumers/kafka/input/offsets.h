/* Where a member starts to read the partitions that it is given, and how it gives them up. Its
 * calls block for a few seconds at most, and may be repeated after a failure. */
#pragma once

#include "consumers/kafka/input/registry.h"

enum { OFFSETS_REQUEST_MS = 2500 };

/* Sets the offset of each partition, and the metadata that was last committed with it. An offset
 * that Kafka no longer has is set all the same, so that the first fetch reports it. */
MUST_CHECK struct error *offsets_choose(struct client *client, struct group *group,
                                        rd_kafka_topic_partition_list_t *partitions);

/* Whether `auto.offset.reset` says to go on past a loss. */
bool offsets_accept_loss(const struct entry *entry);

/* Replaces each time in the list, or each logical offset, by the brokers' answer. */
MUST_CHECK struct error *offsets_look_up(struct client *client,
                                         rd_kafka_topic_partition_list_t *list);

/* It succeeds only while the partitions are this member's. */
MUST_CHECK struct error *offsets_commit(struct client *client,
                                        const rd_kafka_topic_partition_list_t *offsets,
                                        int timeout_ms);

static inline struct slice offsets_metadata(const rd_kafka_topic_partition_t *partition) {
    return (struct slice){partition->metadata, partition->metadata_size};
}

/* For an item that has none. Its list owns the copy. */
void offsets_set_metadata(rd_kafka_topic_partition_t *partition, struct slice metadata);
