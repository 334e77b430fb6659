#include "consumers/kafka/input/marks.h"

#include "consumers/kafka/input/offsets.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum { REQUEST_MS = 2500, DEFAULT_TOMBSTONE_MS = 24 * 60 * 60 * 1000 };

#define ACCEPT "start once with `auto.offset.reset: earliest` in `options`"

static int64_t now_ms(void) {
    return clock_wall_us() / 1000;
}

/* Each offset of the list is a time, and becomes that of the first message that is no older, or
 * else the partition's end. */
static struct error *find_times(struct client *client, rd_kafka_topic_partition_list_t *list) {
    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_copy(list);
    for (int i = 0; i < ends->cnt; i++)
        ends->elems[i].offset = RD_KAFKA_OFFSET_END;
    struct error *error = offsets_look_up(client, ends);
    if (!error)
        error = offsets_look_up(client, list);
    for (int i = 0; !error && i < list->cnt; i++)
        if (list->elems[i].offset < 0)
            list->elems[i].offset = ends->elems[i].offset;
    rd_kafka_topic_partition_list_destroy(ends);
    return error_wrap(error, "cannot look up offsets by time");
}

static int count_partitions(const struct rd_kafka_metadata *metadata, const char *topic) {
    for (int i = 0; i < metadata->topic_cnt; i++)
        if (strcmp(metadata->topics[i].topic, topic) == 0)
            return metadata->topics[i].partition_cnt;
    return 0;
}

/* In one topic, the first message of a given time never moves to a lower offset. A projection
 * reads rows as they are now, so their order does not matter to it. */
static struct error *compare(const struct group *group, const struct mark *mark,
                             const rd_kafka_topic_partition_t *at_time, int partitions) {
    if (at_time->offset < mark->offset)
        return error_new(ERROR_NOT_FOUND,
                         "%s was made again or cut short, so the group may have missed messages; "
                         "to go on, " ACCEPT ", then send a new snapshot",
                         at_time->topic);
    if (group->needs_order && mark->partitions && partitions > mark->partitions)
        return error_new(ERROR_CONFLICT,
                         "%s has gone from %d to %d partitions, so a row's old version may be read "
                         "after its new one; to go on, " ACCEPT ", let the group catch up, then "
                         "send a new snapshot, and another if the topic is compacted",
                         at_time->topic, mark->partitions, partitions);
    return NULL;
}

struct error *marks_check(struct client *client, struct group *group,
                          rd_kafka_topic_partition_list_t *partitions, struct error **gap) {
    const struct rd_kafka_metadata *metadata;
    TRY(client_failure(client,
                       rd_kafka_metadata(client->kafka, true, NULL, &metadata, REQUEST_MS)));
    rd_kafka_topic_partition_list_t *found = rd_kafka_topic_partition_list_new(partitions->cnt);
    for (int i = 0; i < partitions->cnt; i++)
        offsets_add(found, &partitions->elems[i], group_mark(group, &partitions->elems[i])->at_ms);
    struct error *error = find_times(client, found);
    for (int i = found->cnt; !error && i-- > 0;) {
        struct mark *mark = group_mark(group, &found->elems[i]);
        int count = count_partitions(metadata, found->elems[i].topic);
        struct error *problem = compare(group, mark, &found->elems[i], count);
        if (problem && !offsets_accept_loss(group->entry)) {
            rd_kafka_topic_partition_list_del_by_idx(partitions, i);
            error_free(*gap);
            *gap = error_with_code(problem, "GAP");
            continue;
        }
        if (problem)
            log_warn(group->entry->id, "group %s goes on, as auto.offset.reset allows: %s",
                     group->id, problem->message);
        if (offsets_accept_loss(group->entry))
            *mark = (struct mark){0};
        mark->partitions = count > mark->partitions ? count : mark->partitions;
        error_free(problem);
    }
    rd_kafka_topic_partition_list_destroy(found);
    rd_kafka_metadata_destroy(metadata);
    return error;
}

/* A mark stays until the group has reached it. A group that begins has no rows to delete yet. */
static void advance(struct mark *mark, int64_t handled, int64_t offset, int64_t at_ms) {
    if (mark->offset > 0 && handled < mark->offset)
        return;
    mark->current_ms = !mark->at_ms || offset == 0 || handled >= offset ? at_ms : mark->at_ms;
    mark->offset = offset;
    mark->at_ms = at_ms;
}

struct error *marks_advance(struct client *client, struct group *group,
                            const rd_kafka_topic_partition_list_t *partitions) {
    int64_t at_ms = now_ms();
    rd_kafka_topic_partition_list_t *found = rd_kafka_topic_partition_list_new(partitions->cnt);
    for (int i = 0; i < partitions->cnt; i++)
        offsets_add(found, &partitions->elems[i], at_ms);
    struct error *error = find_times(client, found);
    for (int i = 0; !error && i < found->cnt; i++)
        advance(group_mark(group, &found->elems[i]), partitions->elems[i].offset,
                found->elems[i].offset, at_ms);
    if (!error)
        error = registry_set_marks(group, found);
    rd_kafka_topic_partition_list_destroy(found);
    if (!error || error->kind != ERROR_PERMISSION_DENIED)
        return error;
    error_free(error);
    return NULL;
}

static int64_t read_tombstone_ms(const rd_kafka_ConfigResource_t *topic) {
    size_t count;
    const rd_kafka_ConfigEntry_t **settings = rd_kafka_ConfigResource_configs(topic, &count);
    int64_t kept_ms = DEFAULT_TOMBSTONE_MS;
    for (size_t i = 0; i < count; i++) {
        const char *name = rd_kafka_ConfigEntry_name(settings[i]);
        const char *value = rd_kafka_ConfigEntry_value(settings[i]);
        if (value && strcmp(name, "cleanup.policy") == 0 && !strstr(value, "compact"))
            return INT64_MAX;
        if (value && strcmp(name, "delete.retention.ms") == 0)
            kept_ms = strtoll(value, NULL, 10);
    }
    return kept_ms;
}

/* How long a topic keeps its tombstones, or Kafka's default if the brokers do not say. */
static int64_t find_tombstone_ms(struct client *client, const char *name) {
    rd_kafka_ConfigResource_t *topic = rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, name);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client->kafka);
    rd_kafka_DescribeConfigs(client->kafka, &topic, 1, NULL, queue);
    rd_kafka_event_t *event = rd_kafka_queue_poll(queue, REQUEST_MS);
    size_t count = 0;
    const rd_kafka_ConfigResource_t **described =
        event && !rd_kafka_event_error(event)
            ? rd_kafka_DescribeConfigs_result_resources(
                  rd_kafka_event_DescribeConfigs_result(event), &count)
            : NULL;
    int64_t kept_ms = count ? read_tombstone_ms(described[0]) : DEFAULT_TOMBSTONE_MS;
    rd_kafka_event_destroy(event);
    rd_kafka_queue_destroy(queue);
    rd_kafka_ConfigResource_destroy(topic);
    return kept_ms;
}

/* A projection is rebuilt at any hole. */
struct error *marks_check_hole(struct client *client, struct group *group,
                               const rd_kafka_topic_partition_t *partition) {
    if (!group->needs_order || offsets_accept_loss(group->entry))
        return NULL;
    struct mark *mark = group_mark(group, partition);
    if (!mark->tombstone_ms)
        mark->tombstone_ms = find_tombstone_ms(client, partition->topic);
    if (!mark->current_ms || now_ms() - mark->current_ms <= mark->tombstone_ms)
        return NULL;
    return error_with_code(
        error_new(ERROR_NOT_FOUND,
                  "the group is further behind in %s, partition %d than its delete.retention.ms, "
                  "and compaction may have removed deletes; empty the copy and give the sink a new "
                  "`group_id`, or to keep rows that may be deleted, " ACCEPT,
                  partition->topic, partition->partition),
        "GAP");
}
