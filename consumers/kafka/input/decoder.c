#include "consumers/kafka/input/decoder.h"

#include <inttypes.h>

#include "consumers/kafka/format/field.h"
#include "consumers/kafka/format/parse.h"
#include "consumers/kafka/names.h"

/* What was last read from a partition, since it was assigned. */
struct partition_reading {
    int64_t next_offset;
    int64_t covered_to; /* where the partition ended when its last truncate was read */
    bool was_removal;   /* a delete or a truncate, which a tombstone may follow */
};

struct topic_reading {
    struct partition_reading *partitions;
    size_t count;
};

struct decoder {
    struct parser *parser;
    struct names topics; /* struct topic_reading; the names are for receipts */
};

struct decoder *decoder_create(const char *topic_prefix, const struct input_options *options) {
    struct decoder *decoder = memory_alloc(sizeof *decoder);
    decoder->parser = parser_create(topic_prefix, options);
    return decoder;
}

static void free_topic_reading(void *topic) {
    free(((struct topic_reading *)topic)->partitions);
    free(topic);
}

void decoder_destroy(struct decoder *decoder) {
    parser_destroy(decoder->parser);
    names_free(&decoder->topics, free_topic_reading);
    free(decoder);
}

/* `*name` gets a copy of the topic's name that lasts as long as the decoder, unless it is NULL. */
static struct partition_reading *reading_of(struct decoder *decoder, const char *topic,
                                            int32_t partition, const char **name) {
    struct named *named = names_get(&decoder->topics, topic);
    if (!named->value)
        named->value = memory_alloc(sizeof(struct topic_reading));
    if (name)
        *name = named->name;
    struct topic_reading *reading = named->value;
    size_t needed = (size_t)partition + 1;
    if (reading->count < needed)
        reading->partitions =
            memory_resize(reading->partitions, needed, sizeof *reading->partitions);
    while (reading->count < needed)
        reading->partitions[reading->count++] = (struct partition_reading){0};
    return &reading->partitions[partition];
}

void decoder_start(struct decoder *decoder, const rd_kafka_topic_partition_t *partition) {
    *reading_of(decoder, partition->topic, partition->partition, NULL) =
        (struct partition_reading){.next_offset = partition->offset};
}

int64_t decoder_next_offset(struct decoder *decoder, const rd_kafka_topic_partition_t *partition) {
    return reading_of(decoder, partition->topic, partition->partition, NULL)->next_offset;
}

/* Each partition counts from its own place in 62 bits. */
static uint64_t sequence_of(const char *topic, int32_t partition, int64_t offset) {
    const uint64_t scatter = 0x9e3779b97f4a7c15;
    uint64_t base = (slice_hash(slice_of(topic)) + ((uint64_t)partition << 20)) * scatter >> 2;
    return base + (uint64_t)offset + 1;
}

struct receipt decoder_add(struct decoder *decoder, rd_kafka_t *kafka,
                           struct chunk_builder *builder, const rd_kafka_message_t *raw) {
    struct message message = {
        .key = {raw->key, raw->key_len},
        .value = {raw->payload, raw->len},
        .table_header = message_header(raw, HEADER_TABLE),
        .identities_header = message_header(raw, HEADER_IDENTITIES),
        .exact_header = message_header(raw, HEADER_EXACT),
        .truncate_header = message_header(raw, HEADER_TRUNCATE),
    };
    struct partition_reading *reading =
        reading_of(decoder, rd_kafka_topic_name(raw->rkt), raw->partition, &message.topic);
    message.follows_hole = raw->offset > reading->next_offset;
    message.is_covered = raw->offset < reading->covered_to;
    if (!raw->len) {
        int64_t time_ms = rd_kafka_message_timestamp(raw, NULL);
        message.time_us = time_ms > 0 && time_ms < INT64_MAX / 1000 ? time_ms * 1000 : 0;
        message.prefix_header = message_header(raw, HEADER_PREFIX);
        message.follows_removal = reading->was_removal && !message.follows_hole;
    }
    struct event event;
    struct error *error = error_wrap(parse_message(decoder->parser, &message, &event),
                                     "the message at offset %" PRId64 " of %s, partition %d",
                                     raw->offset, message.topic, raw->partition);
    if (error)
        event = (struct event){
            .op = OP_GAP, .before = message.value, .after = slice_of(error->message)};
    struct receipt receipt = {
        .topic = message.topic,
        .partition = raw->partition,
        .has_event = error || event.relation,
        .offset = raw->offset,
        .sequence = sequence_of(message.topic, raw->partition, raw->offset),
    };
    reading->next_offset = raw->offset + 1;
    reading->was_removal = raw->len && (event.op == OP_DELETE || event.op == OP_TRUNCATE);
    int64_t low;
    if (event.op == OP_TRUNCATE)
        rd_kafka_get_watermark_offsets(kafka, message.topic, raw->partition, &low,
                                       &reading->covered_to);
    if (receipt.has_event) {
        chunk_put_transaction(builder, &event.transaction, 0);
        chunk_put_event(builder, &event);
    }
    error_free(error);
    return receipt;
}
