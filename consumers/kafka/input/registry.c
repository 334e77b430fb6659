#include "consumers/kafka/input/registry.h"

#include <inttypes.h>

#include "consumers/kafka/producer.h"
#include "consumers/kafka/replay.h"
#include "runtime/base/clock.h"

enum { CALL_MS = 4000 };

#define REWIND "rewind "
#define MARK "mark "

struct reading {
    struct group *group;
    struct registration *registration;
    char *owner;
};

static char *owner_of(const struct group *group) {
    return text_format(" %s %s", config_text(group->entry->config, "topic_prefix"), group->id);
}

static struct mark *mark_named(struct group *group, const char *name) {
    struct named *named = names_get(&group->marks, name);
    if (!named->value)
        named->value = memory_alloc(sizeof(struct mark));
    return named->value;
}

struct mark *group_mark(struct group *group, const rd_kafka_topic_partition_t *partition) {
    char *name = text_format("%s %d", partition->topic, partition->partition);
    struct mark *mark = mark_named(group, name);
    free(name);
    return mark;
}

void group_forget_marks(struct group *group) {
    names_free(&group->marks, free);
}

static void put_offset(struct buffer *out, const rd_kafka_topic_partition_t *partition) {
    buffer_printf(out, "%s %d %" PRId64, partition->topic, partition->partition, partition->offset);
}

/* Gives the text after the offset, or NULL if there is none. The topic is cut out of `text`. */
static char *take_offset(char *text, rd_kafka_topic_partition_t *partition) {
    char *rest = strchr(text, ' ');
    if (!rest)
        return NULL;
    *rest = '\0';
    partition->topic = text;
    partition->partition = (int32_t)strtol(rest + 1, &rest, 10);
    partition->offset = strtoll(rest, &rest, 10);
    return rest;
}

void registry_write_offsets(struct buffer *out, const rd_kafka_topic_partition_list_t *offsets) {
    for (int i = 0; i < offsets->cnt; i++) {
        put_offset(out, &offsets->elems[i]);
        buffer_put_byte(out, '\n');
    }
}

bool registry_parse_offsets(const char *text, rd_kafka_topic_partition_list_t *offsets) {
    char *copy = text_copy(text), *line = copy;
    rd_kafka_topic_partition_t found;
    for (char *end; (end = take_offset(line, &found)); line = end + 1) {
        if (*end != '\n' || strpbrk(found.topic, "\t\n") || found.offset < 0)
            break;
        offsets_add(offsets, &found, found.offset);
    }
    bool is_whole = !text[line - copy];
    free(copy);
    return is_whole;
}

static void read_starts(struct registration *registration, const rd_kafka_message_t *message) {
    rd_kafka_topic_partition_list_destroy(registration->starts);
    registration->starts = rd_kafka_topic_partition_list_new(0);
    registration->exists = message->payload;
    char *text = text_copy_n(message->len ? message->payload : "", message->len);
    registry_parse_offsets(text, registration->starts);
    free(text);
}

static void read_rewind(rd_kafka_topic_partition_list_t *rewinds,
                        const rd_kafka_topic_partition_t *rewind, bool due) {
    for (int i = rewinds->cnt; i-- > 0;) {
        const rd_kafka_topic_partition_t *known = &rewinds->elems[i];
        if (known->partition == rewind->partition && known->offset == rewind->offset &&
            strcmp(known->topic, rewind->topic) == 0)
            rd_kafka_topic_partition_list_del_by_idx(rewinds, i);
    }
    if (due)
        offsets_add(rewinds, rewind, rewind->offset);
}

/* `key` is what follows the word "mark". */
static void read_mark(struct reading *reading, char *key, const rd_kafka_message_t *message) {
    char *partition = strchr(key, ' ');
    char *owner = partition ? strchr(partition + 1, ' ') : NULL;
    if (!owner || strcmp(owner, reading->owner) != 0)
        return;
    *owner = '\0';
    struct mark *mark = mark_named(reading->group, key);
    char *text = text_copy_n(message->len ? message->payload : "", message->len), *rest = text;
    mark->offset = strtoll(rest, &rest, 10);
    mark->at_ms = strtoll(rest, &rest, 10);
    mark->current_ms = strtoll(rest, &rest, 10);
    mark->partitions = (int)strtol(rest, &rest, 10);
    free(text);
}

static struct error *read_record(void *data, const rd_kafka_message_t *message) {
    struct reading *reading = data;
    char *key = text_copy_n(message->key_len ? message->key : "", message->key_len);
    rd_kafka_topic_partition_t rewind;
    if (text_has_prefix(key, "start") && strcmp(key + strlen("start"), reading->owner) == 0) {
        read_starts(reading->registration, message);
    } else if (text_has_prefix(key, MARK)) {
        read_mark(reading, key + strlen(MARK), message);
    } else if (text_has_prefix(key, REWIND)) {
        const char *owner = take_offset(key + strlen(REWIND), &rewind);
        if (owner && strcmp(owner, reading->owner) == 0)
            read_rewind(reading->registration->rewinds, &rewind, message->payload);
    }
    free(key);
    return NULL;
}

static struct wait_limit call_limit(void) {
    return (struct wait_limit){.deadline_ms = clock_monotonic_ms() + CALL_MS};
}

struct error *registry_read(struct group *group, struct registration *registration) {
    *registration = (struct registration){
        .starts = rd_kafka_topic_partition_list_new(0),
        .rewinds = rd_kafka_topic_partition_list_new(0),
    };
    group_forget_marks(group);
    struct reading reading = {group, registration, owner_of(group)};
    struct replay replay = {
        .entry = group->entry,
        .topic = REGISTRY_TOPIC,
        .limit = call_limit(),
        .each = read_record,
        .data = &reading,
    };
    struct error *error = replay_topic(&replay);
    group->has_topic |= replay.exists;
    free(reading.owner);
    return error_wrap(error, "cannot read the topic " REGISTRY_TOPIC);
}

void registration_free(struct registration *registration) {
    rd_kafka_topic_partition_list_destroy(registration->starts);
    rd_kafka_topic_partition_list_destroy(registration->rewinds);
}

/* `kinds` has a line for each record: the start of its key, and after a tab any value that it has
 * in place of `value`. */
static struct error *send_records(struct producer *producer, const struct group *group,
                                  const char *owner, const char *kinds, struct slice value) {
    TRY(producer_open(producer));
    struct topic_plan plan = {
        .partitions = 1, .is_compacted = true, .is_missing = !group->has_topic};
    producer_need_topic(producer, REGISTRY_TOPIC, &plan);
    TRY(producer_create_topics(producer));
    for (size_t size; *kinds; kinds += size + 1) {
        size = strcspn(kinds, "\n");
        size_t key_size = strcspn(kinds, "\t\n");
        char *key = text_format("%.*s%s", (int)key_size, kinds, owner);
        struct outgoing record = {.topic = REGISTRY_TOPIC, .key = slice_of(key), .value = value};
        if (key_size < size)
            record.value = (struct slice){kinds + key_size + 1, size - key_size - 1};
        struct error *error = producer_send(producer, &record, NULL);
        free(key);
        TRY(error);
    }
    return producer_flush(producer);
}

static struct error *write_records(struct group *group, const char *kinds, struct slice value) {
    struct producer *producer = producer_create(group->entry, call_limit(), true);
    char *owner = owner_of(group);
    struct error *error = send_records(producer, group, owner, kinds, value);
    group->has_topic |= !error;
    free(owner);
    producer_close(producer);
    producer_destroy(producer);
    return error_wrap(error, "cannot write to the topic " REGISTRY_TOPIC);
}

struct error *registry_add_group(struct group *group,
                                 const rd_kafka_topic_partition_list_t *starts) {
    struct buffer lines = {0};
    for (int i = 0; i < starts->cnt; i++) {
        if (starts->elems[i].offset > 0) {
            put_offset(&lines, &starts->elems[i]);
            buffer_put_byte(&lines, '\n');
        }
    }
    /* An empty value would be a tombstone. */
    struct error *error =
        write_records(group, "start\n", lines.size ? buffer_slice(&lines) : slice_of("\n"));
    buffer_free(&lines);
    return error;
}

struct error *registry_set_marks(struct group *group,
                                 const rd_kafka_topic_partition_list_t *partitions) {
    if (!partitions->cnt)
        return NULL;
    struct buffer lines = {0};
    for (int i = 0; i < partitions->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &partitions->elems[i];
        const struct mark *mark = group_mark(group, partition);
        buffer_printf(&lines, MARK "%s %d\t%" PRId64 " %" PRId64 " %" PRId64 " %d\n",
                      partition->topic, partition->partition, mark->offset, mark->at_ms,
                      mark->current_ms, mark->partitions);
    }
    struct error *error = write_records(group, buffer_text(&lines), slice_of(""));
    buffer_free(&lines);
    return error;
}

struct error *registry_set_rewinds(struct group *group,
                                   const rd_kafka_topic_partition_list_t *offsets, bool due) {
    if (!offsets->cnt)
        return NULL;
    struct buffer kinds = {0};
    for (int i = 0; i < offsets->cnt; i++) {
        buffer_put_text(&kinds, REWIND);
        put_offset(&kinds, &offsets->elems[i]);
        buffer_put_byte(&kinds, '\n');
    }
    struct error *error = write_records(group, buffer_text(&kinds), slice_of(due ? "due" : ""));
    buffer_free(&kinds);
    return error;
}
