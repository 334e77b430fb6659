/* Sends messages and counts their acknowledgements. Its calls block, and belong to one thread.
 * After any error, close it: the next call opens it afresh. */
#pragma once

#include <stdatomic.h>

#include "modules/kafka/client.h"
#include "runtime/base/buffer.h"

/* The code of the error for a message that was sent alone and is too large. */
#define PRODUCER_TOO_LARGE "MESSAGE_TOO_LARGE"
/* The code for messages that were too large together. The next try packs fewer. */
#define PRODUCER_REPACK "KAFKA_REPACK"

extern const struct client_role producer_role;

struct producer;

struct header {
    const char *name;
    struct slice value; /* if it is empty, the header is left out */
};

enum { OUTGOING_HEADERS = 3 };

/* An empty key or value is null. Messages without a key go to partition 0, and so stay in order. */
struct outgoing {
    const char *topic;
    struct slice key;
    struct slice value;
    struct header headers[OUTGOING_HEADERS];
};

/* It does no I/O. Every wait ends with ERROR_CANCELED once `*canceled` is set. */
struct producer *producer_create(const struct entry *entry, const atomic_bool *canceled);
/* It must be closed. */
void producer_destroy(struct producer *producer);

/* Starts to connect, unless it is open. */
MUST_CHECK struct error *producer_open(struct producer *producer);
/* Drops what is not yet acknowledged. */
void producer_close(struct producer *producer);

/* Notes a topic that will be sent to; producer_create_topics then makes those that are missing. */
void producer_need_topic(struct producer *producer, const char *topic);
MUST_CHECK struct error *producer_create_topics(struct producer *producer);

/* Copies the message, and waits only while too many bytes are on their way. A message that is
 * larger than its topic is known to take goes alone, so when it fails, all before it is
 * acknowledged. */
MUST_CHECK struct error *producer_send(struct producer *producer, const struct outgoing *message);
/* Returns once the brokers have acknowledged everything. */
MUST_CHECK struct error *producer_flush(struct producer *producer);
