/* Sends messages and counts their acknowledgements. Its calls block, and belong to one thread.
 * After an error, close it: the next call opens it afresh. */
#pragma once

#include "consumers/kafka/client.h"

/* The code of the error for a message that was sent alone and is too large. */
#define PRODUCER_TOO_LARGE "MESSAGE_TOO_LARGE"
/* The code for messages that were too large together. The next try packs fewer. */
#define PRODUCER_REPACK "KAFKA_REPACK"
/* The code for a message without a key that its topic refused, as a compacted topic does. */
#define PRODUCER_NEEDS_KEY "KAFKA_NEEDS_KEY"

extern const struct client_role producer_role;

struct producer;

struct header {
    const char *name;
    struct slice value; /* if it is empty, the header is left out */
};

enum { OUTGOING_HEADERS = 9 };

/* An empty key or value is null. */
struct outgoing {
    const char *topic;
    /* It goes to `partition`, wherever its key points. So does a message without a key. */
    bool has_partition;
    int32_t partition;
    struct slice key;
    struct slice value;
    struct header headers[OUTGOING_HEADERS];
};

/* How a topic is made. A zero leaves the number to the broker. */
struct topic_plan {
    int partitions;
    int replicas;
    bool is_compacted;
    bool is_missing; /* it is known not to exist, so being refused the right to make it is an error
                      */
};

/* It does no I/O. For `is_auxiliary`, see struct client. */
struct producer *producer_create(const struct entry *entry, struct wait_limit limit,
                                 bool is_auxiliary);
/* It must be closed. */
void producer_destroy(struct producer *producer);

/* Starts to connect, unless it is open. */
MUST_CHECK struct error *producer_open(struct producer *producer);
/* Drops what is not yet sent, and waits briefly for the answers to the rest. */
void producer_close(struct producer *producer);

/* Goes on after PRODUCER_NEEDS_KEY, when no other message is on its way. */
MUST_CHECK struct error *producer_resume(struct producer *producer);

/* Notes a topic that will be sent to; producer_create_topics then makes those that are missing. */
void producer_need_topic(struct producer *producer, const char *topic,
                         const struct topic_plan *plan);
MUST_CHECK struct error *producer_create_topics(struct producer *producer);

/* Copies the message, and waits only while too many bytes are on their way. A message that is
 * larger than its topic is known to take goes alone, so when it fails, all before it is
 * acknowledged. So does a topic's first message without a key.
 *
 * `taken` may be NULL. A message whose `*taken` is set is not sent. The next flush or close sets it
 * if the brokers have the message, and every one that was sent to its partition before it. */
MUST_CHECK struct error *producer_send(struct producer *producer, const struct outgoing *message,
                                       bool *taken);
/* Returns once the brokers have acknowledged everything. */
MUST_CHECK struct error *producer_flush(struct producer *producer);
