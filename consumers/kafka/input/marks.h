/* Notices three things that can happen to a topic while a group's offsets stay valid: it is created
 * again, it gains partitions, or compaction removes tombstones that the group has not read. Each is
 * reported as an error with the code GAP, which says how to recover. The calls block for a few
 * seconds at most. */
#pragma once

#include "consumers/kafka/input/registry.h"

/* Compares newly assigned partitions with the group's marks. Those that fail are taken off the
 * list, and `*gap` says why for one of them. */
MUST_CHECK struct error *marks_check(struct client *client, struct group *group,
                                     rd_kafka_topic_partition_list_t *partitions,
                                     struct error **gap);

/* Moves on and stores the marks of partitions that have been handled up to these offsets. */
MUST_CHECK struct error *marks_advance(struct client *client, struct group *group,
                                       const rd_kafka_topic_partition_list_t *partitions);

/* For a partition whose next offset is missing: whether it may have been a delete. */
MUST_CHECK struct error *marks_check_hole(struct client *client, struct group *group,
                                          const rd_kafka_topic_partition_t *partition);
