/* What the hosts of a consumer group must know beside its offsets. Kafka forgets the offsets of a
 * group that stays away, and workers come and go with their disks, so it is kept in a compacted
 * topic. Its calls block for a few seconds at most.
 *
 *   key                                                value
 *   "start PREFIX GROUP"                               a line "TOPIC PARTITION OFFSET" for each
 *                                                      partition that was trimmed when it began
 *   "rewind TOPIC PARTITION OFFSET PREFIX GROUP"       "due", and a tombstone once it is done
 *   "mark TOPIC PARTITION PREFIX GROUP"                "OFFSET AT_MS CURRENT_MS PARTITIONS"
 *
 * Where the brokers do not let this client use the topic, the error is ERROR_PERMISSION_DENIED. */
#pragma once

#include "consumers/kafka/client.h"
#include "consumers/kafka/names.h"

#define REGISTRY_TOPIC "__moontail_groups"

/* What the group last knew of a partition (marks.h). It is all zero for one that is new. */
struct mark {
    int64_t offset; /* of the first message that was no older than `at_ms`, or else the end */
    int64_t at_ms;
    int64_t current_ms;   /* the group has handled all that is older */
    int partitions;       /* of its topic */
    int64_t tombstone_ms; /* the topic's delete.retention.ms once it is needed; not stored */
};

struct group {
    const struct entry *entry;
    const char *id;
    bool has_topic;   /* the registry's topic is known to exist */
    bool needs_order; /* its consumer applies each change, as a sink does */
    struct names marks;
};

struct mark *group_mark(struct group *group, const rd_kafka_topic_partition_t *partition);
void group_forget_marks(struct group *group);

/* Appends a line "TOPIC PARTITION OFFSET" for each partition. */
void registry_write_offsets(struct buffer *out, const rd_kafka_topic_partition_list_t *offsets);
/* Adds those lines to the list, as far as they are valid. False if one is not. */
bool registry_parse_offsets(const char *text, rd_kafka_topic_partition_list_t *offsets);

struct registration {
    bool exists;
    rd_kafka_topic_partition_list_t *starts;
    rd_kafka_topic_partition_list_t *rewinds; /* a partition may be there more than once */
};

/* It also replaces the group's marks. Free the registration whatever the outcome. */
MUST_CHECK struct error *registry_read(struct group *group, struct registration *registration);
void registration_free(struct registration *registration);

MUST_CHECK struct error *registry_add_group(struct group *group,
                                            const rd_kafka_topic_partition_list_t *starts);
MUST_CHECK struct error *registry_set_marks(struct group *group,
                                            const rd_kafka_topic_partition_list_t *partitions);
/* Asks the next readers of these partitions to go back to these offsets, or says that they have. */
MUST_CHECK struct error *
registry_set_rewinds(struct group *group, const rd_kafka_topic_partition_list_t *offsets, bool due);
