#include "consumers/kafka/input/offsets.h"

#include <inttypes.h>
#include <strings.h>

#include "runtime/log/log.h"

/* What `auto.offset.reset` says of messages that have expired. */
enum reset_rule { RESET_ERROR, RESET_EARLIEST, RESET_LATEST };

static enum reset_rule rule_of(const struct entry *entry) {
    const cJSON *options = config_get(entry->config, "options");
    const char *rule = json_get_text(options, "auto.offset.reset");
    if (!rule || strcasecmp(rule, "error") == 0)
        return RESET_ERROR;
    bool is_latest = strcasecmp(rule, "latest") == 0 || strcasecmp(rule, "largest") == 0 ||
                     strcasecmp(rule, "end") == 0;
    return is_latest ? RESET_LATEST : RESET_EARLIEST;
}

bool offsets_accept_loss(const struct entry *entry) {
    return rule_of(entry) != RESET_ERROR;
}

/* A request about many partitions can succeed and still fail for some. */
static struct error *check_all(struct client *client, rd_kafka_resp_err_t code,
                               const rd_kafka_topic_partition_list_t *partitions) {
    TRY(client_failure(client, code));
    for (int i = 0; partitions && i < partitions->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &partitions->elems[i];
        TRY(error_wrap(client_failure(client, partition->err), "%s, partition %d", partition->topic,
                       partition->partition));
    }
    return NULL;
}

void offsets_set_metadata(rd_kafka_topic_partition_t *partition, struct slice metadata) {
    partition->metadata = metadata.size ? text_copy_n(metadata.data, metadata.size) : NULL;
    partition->metadata_size = metadata.size;
}

struct error *offsets_commit(struct client *client, const rd_kafka_topic_partition_list_t *offsets,
                             int timeout_ms) {
    if (!offsets->cnt)
        return NULL;
    rd_kafka_queue_t *queue = rd_kafka_queue_new(client->kafka);
    rd_kafka_resp_err_t code = rd_kafka_commit_queue(client->kafka, offsets, queue, NULL, NULL);
    rd_kafka_event_t *event = code ? NULL : rd_kafka_queue_poll(queue, timeout_ms);
    struct error *error = event
                              ? check_all(client, rd_kafka_event_error(event),
                                          rd_kafka_event_topic_partition_list(event))
                              : client_failure(client, code ? code : RD_KAFKA_RESP_ERR__TIMED_OUT);
    rd_kafka_event_destroy(event);
    rd_kafka_queue_destroy(queue);
    return error_wrap(error, "cannot commit offsets");
}

struct error *offsets_look_up(struct client *client, rd_kafka_topic_partition_list_t *list) {
    rd_kafka_resp_err_t code =
        list->cnt ? rd_kafka_offsets_for_times(client->kafka, list, OFFSETS_REQUEST_MS) : 0;
    return check_all(client, code, list);
}

static struct error *find_oldest(struct client *client, rd_kafka_topic_partition_list_t *list) {
    for (int i = 0; i < list->cnt; i++)
        list->elems[i].offset = RD_KAFKA_OFFSET_BEGINNING;
    return error_wrap(offsets_look_up(client, list), "cannot find the oldest messages");
}

/* A new group starts at the oldest message of every partition, whichever member gets it. */
static struct error *register_group(struct client *client, struct group *group,
                                    struct registration *registration) {
    const struct rd_kafka_metadata *metadata;
    TRY(client_failure(
        client, rd_kafka_metadata(client->kafka, true, NULL, &metadata, OFFSETS_REQUEST_MS)));
    char *prefix = text_format("%s.", config_text(group->entry->config, "topic_prefix"));
    for (int i = 0; i < metadata->topic_cnt; i++) {
        const struct rd_kafka_metadata_topic *topic = &metadata->topics[i];
        if (text_has_prefix(topic->topic, prefix))
            rd_kafka_topic_partition_list_add_range(registration->starts, topic->topic, 0,
                                                    topic->partition_cnt - 1);
    }
    free(prefix);
    rd_kafka_metadata_destroy(metadata);
    TRY(find_oldest(client, registration->starts));
    return registry_add_group(group, registration->starts);
}

/* Without the registry no group counts as new, so any trimmed partition without an offset is a
 * gap. */
static struct error *find_group(struct client *client, struct group *group,
                                struct registration *registration) {
    struct error *error = registry_read(group, registration);
    if (!error && !registration->exists)
        error = register_group(client, group, registration);
    if (!error || error->kind != ERROR_PERMISSION_DENIED)
        return error;
    log_info(group->entry->id, "group %s: %s", group->id, error->message);
    error_free(error);
    for (int i = 0; i < registration->starts->cnt; i++)
        registration->starts->elems[i].offset = 0;
    return NULL;
}

/* A partition without a committed offset was never read, or its offset has expired. Either way the
 * group needs all that it has held since the group began. */
static int64_t first_needed(const struct registration *registration,
                            const rd_kafka_topic_partition_t *oldest) {
    const rd_kafka_topic_partition_t *start = offsets_find(registration->starts, oldest);
    int64_t first = start ? start->offset : 0;
    return first < oldest->offset ? first : oldest->offset;
}

/* Adds to `moved` the offsets that jump over a loss, which the operator has accepted. */
static struct error *fill_missing(struct client *client, struct group *group,
                                  const struct registration *registration,
                                  rd_kafka_topic_partition_list_t *partitions,
                                  rd_kafka_topic_partition_list_t *moved) {
    enum reset_rule rule = rule_of(group->entry);
    rd_kafka_topic_partition_list_t *asked = rd_kafka_topic_partition_list_new(0);
    for (int i = 0; i < partitions->cnt; i++)
        if (rule == RESET_EARLIEST || partitions->elems[i].offset < 0)
            offsets_add(asked, &partitions->elems[i], RD_KAFKA_OFFSET_END);
    struct error *error =
        rule == RESET_LATEST ? offsets_look_up(client, asked) : find_oldest(client, asked);
    for (int i = 0; !error && i < asked->cnt; i++) {
        const rd_kafka_topic_partition_t *edge = &asked->elems[i];
        rd_kafka_topic_partition_t *partition = offsets_find(partitions, edge);
        if (partition->offset < 0)
            partition->offset =
                rule == RESET_LATEST ? edge->offset : first_needed(registration, edge);
        if (rule == RESET_EARLIEST && partition->offset < edge->offset) {
            log_warn(group->entry->id,
                     "group %s goes on without the offsets %" PRId64 " to %" PRId64
                     " of %s, partition %d, as auto.offset.reset allows",
                     group->id, partition->offset, edge->offset - 1, edge->topic, edge->partition);
            partition->offset = edge->offset;
            offsets_set(moved, partition, partition->offset);
        }
    }
    rd_kafka_topic_partition_list_destroy(asked);
    return error;
}

/* Adds to `done` the requests that concern these partitions. */
static void rewind_all(struct group *group, const rd_kafka_topic_partition_list_t *rewinds,
                       rd_kafka_topic_partition_list_t *partitions,
                       rd_kafka_topic_partition_list_t *moved,
                       rd_kafka_topic_partition_list_t *done) {
    for (int i = 0; i < rewinds->cnt; i++) {
        const rd_kafka_topic_partition_t *rewind = &rewinds->elems[i];
        rd_kafka_topic_partition_t *partition = offsets_find(partitions, rewind);
        if (!partition)
            continue;
        offsets_add(done, rewind, rewind->offset);
        if (partition->offset <= rewind->offset)
            continue;
        log_info(group->entry->id,
                 "group %s reads %s, partition %d again from offset %" PRId64
                 ", because old rows may have been written late",
                 group->id, rewind->topic, rewind->partition, rewind->offset);
        partition->offset = rewind->offset;
        offsets_set(moved, partition, partition->offset);
    }
}

struct error *offsets_choose(struct client *client, struct group *group,
                             rd_kafka_topic_partition_list_t *partitions) {
    if (!partitions->cnt)
        return NULL;
    TRY(error_wrap(check_all(client,
                             rd_kafka_committed(client->kafka, partitions, OFFSETS_REQUEST_MS),
                             partitions),
                   "cannot read the group's offsets"));
    rd_kafka_topic_partition_list_t *moved = rd_kafka_topic_partition_list_new(0);
    rd_kafka_topic_partition_list_t *done = rd_kafka_topic_partition_list_new(0);
    struct registration registration;
    struct error *error = find_group(client, group, &registration);
    if (!error) {
        rewind_all(group, registration.rewinds, partitions, moved, done);
        error = fill_missing(client, group, &registration, partitions, moved);
    }
    for (int i = 0; i < moved->cnt; i++)
        offsets_set_metadata(&moved->elems[i],
                             offsets_metadata(offsets_find(partitions, &moved->elems[i])));
    if (!error)
        error = offsets_commit(client, moved, OFFSETS_REQUEST_MS);
    if (!error)
        error = registry_set_rewinds(group, done, false);
    registration_free(&registration);
    rd_kafka_topic_partition_list_destroy(moved);
    rd_kafka_topic_partition_list_destroy(done);
    return error;
}
