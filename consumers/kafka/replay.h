/* Reads what a topic holds now, outside any consumer group. It blocks. */
#pragma once

#include "consumers/kafka/client.h"

struct replay {
    const struct entry *entry; /* for its `brokers` and `options` */
    const char *topic;
    struct wait_limit limit;
    bool last_only; /* of each partition, only the last message */
    /* Gets one partition after another, each in order. An error ends the replay. */
    struct error *(*each)(void *data, const rd_kafka_message_t *message);
    void *data;
    bool exists;  /* set if the topic does */
    bool trimmed; /* set if retention has removed the start of any partition */
};

/* A topic that does not exist is empty. */
MUST_CHECK struct error *replay_topic(struct replay *replay);
