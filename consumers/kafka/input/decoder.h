/* Turns the messages that a member reads into events. What a message means can depend on the one
 * before it, so it keeps a little for each partition. It belongs to the member's thread. */
#pragma once

#include "consumers/kafka/client.h"
#include "consumers/kafka/input/message_set.h"
#include "consumers/subscription/upstream.h"

struct decoder;

/* Both arguments outlive it. */
struct decoder *decoder_create(const char *topic_prefix, const struct input_options *options);
void decoder_destroy(struct decoder *decoder);

/* The partition is read afresh, from its `offset`. */
void decoder_start(struct decoder *decoder, const rd_kafka_topic_partition_t *partition);
/* The offset after the last message that was read from it. */
int64_t decoder_next_offset(struct decoder *decoder, const rd_kafka_topic_partition_t *partition);

/* Adds the message's event to the chunk, if it has one. A malformed message is an OP_GAP. */
struct receipt decoder_add(struct decoder *decoder, rd_kafka_t *kafka,
                           struct chunk_builder *builder, const rd_kafka_message_t *raw);
