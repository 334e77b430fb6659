#include "consumers/kafka/producer.h"

#include <stdio.h>

#include "consumers/kafka/names.h"
#include "runtime/base/clock.h"

enum {
    MOST_PENDING_BYTES = 4 << 20,
    MESSAGE_OVERHEAD = 256, /* the library's own record of a message, about */
    TRUSTED_BYTES = 32 << 10,
    POLL_MS = 100,
    LONGEST_SILENCE_MS = 5000,
    CLOSE_MS = 1000,
    CREATE_TIMEOUT_MS = 30000,
};

const struct client_role producer_role = {
    .type = RD_KAFKA_PRODUCER,
    .defaults =
        (const struct setting[]){
            {"compression.codec", "lz4"},
            {"batch.size", "524288"},
            {"message.timeout.ms", "120000"},
            /* Just under the largest request that a broker reads, so that it judges the size. */
            {"message.max.bytes", "100000000"},
            {0},
        },
    .fixed =
        (const struct setting[]){
            {"acks", "all"},
            {"enable.idempotence", "true"},
            {"partitioner", "murmur2_random"},
            {0},
        },
};

struct destination {
    rd_kafka_topic_t *handle; /* NULL until the first message */
    size_t trusted_bytes;     /* the size of message that the topic is expected to take */
    bool takes_keyless;
    bool is_missing;
};

/* A message that was sent since the last time that all were acknowledged. */
struct sent {
    const struct destination *destination;
    bool *taken;
    size_t size;
    int32_t partition; /* RD_KAFKA_PARTITION_UA until its report says */
    bool acknowledged;
};

struct producer {
    struct client client;
    struct wait_limit limit;
    size_t pack_bytes; /* the library's batch.size; 0 before it is first open */

    struct names destinations;
    rd_kafka_NewTopic_t **new_topics;
    size_t new_topic_count;

    struct buffer sent; /* an array of struct sent */
    size_t pending_bytes;
    uint64_t acknowledged;
    rd_kafka_resp_err_t failure; /* the first */
    char *failed_topic;
};

struct producer *producer_create(const struct entry *entry, struct wait_limit limit,
                                 bool is_auxiliary) {
    struct producer *producer = memory_alloc(sizeof *producer);
    client_init(&producer->client, entry, &producer_role);
    producer->client.is_auxiliary = is_auxiliary;
    producer->limit = limit;
    return producer;
}

void producer_destroy(struct producer *producer) {
    client_free(&producer->client);
    buffer_free(&producer->sent);
    free(producer);
}

static void note_failure(struct producer *producer, rd_kafka_resp_err_t code, const char *topic) {
    if (producer->failure)
        return;
    producer->failure = code;
    producer->failed_topic = text_copy(topic);
}

static void on_report(rd_kafka_t *kafka, const rd_kafka_message_t *message, void *client) {
    (void)kafka;
    struct producer *producer = CONTAINER_OF(client, struct producer, client);
    struct sent *sent = (struct sent *)producer->sent.data + (uintptr_t)message->_private;
    producer->pending_bytes -= sent->size;
    sent->partition = message->partition;
    sent->acknowledged = !message->err;
    if (message->err)
        note_failure(producer, message->err, rd_kafka_topic_name(message->rkt));
    else
        producer->acknowledged++;
}

static void adjust(struct client *client, rd_kafka_conf_t *conf) {
    struct producer *producer = CONTAINER_OF(client, struct producer, client);
    char number[24];
    size_t size = sizeof number;
    rd_kafka_conf_set_dr_msg_cb(conf, on_report);
    if (!producer->pack_bytes && rd_kafka_conf_get(conf, "batch.size", number, &size) == 0)
        producer->pack_bytes = strtoul(number, NULL, 10);
    (void)snprintf(number, sizeof number, "%zu", producer->pack_bytes);
    rd_kafka_conf_set(conf, "batch.size", number, NULL, 0);
}

struct error *producer_open(struct producer *producer) {
    return producer->client.kafka ? NULL : client_open(&producer->client, adjust);
}

static void drop_handle(struct destination *destination) {
    if (destination->handle)
        rd_kafka_topic_destroy(destination->handle);
    destination->handle = NULL;
}

static void free_destination(void *data) {
    drop_handle(data);
    free(data);
}

static void forget_new_topics(struct producer *producer) {
    rd_kafka_NewTopic_destroy_array(producer->new_topics, producer->new_topic_count);
    free(producer->new_topics);
    producer->new_topics = NULL;
    producer->new_topic_count = 0;
}

static bool may_share_partition(const struct sent *failed, const struct sent *later) {
    return failed->destination == later->destination &&
           (failed->partition == later->partition || failed->partition == RD_KAFKA_PARTITION_UA);
}

/* A message that overtook a failed one has to come again after it, or a key's order would break. */
static void mark_taken(struct producer *producer) {
    struct sent *sent = (struct sent *)producer->sent.data;
    size_t failures = 0; /* the first of each partition, gathered at the front of the array */
    for (size_t i = 0; i < producer->sent.size / sizeof *sent; i++) {
        size_t failure = 0;
        while (failure < failures && !may_share_partition(&sent[failure], &sent[i]))
            failure++;
        if (failure < failures)
            continue;
        if (!sent[i].acknowledged)
            sent[failures++] = sent[i];
        else if (sent[i].taken)
            *sent[i].taken = true;
    }
    producer->sent.size = 0;
}

static void disconnect(struct producer *producer) {
    rd_kafka_t *kafka = producer->client.kafka;
    if (kafka && producer->pending_bytes) {
        rd_kafka_purge(kafka, RD_KAFKA_PURGE_F_QUEUE);
        rd_kafka_flush(kafka, CLOSE_MS);
        rd_kafka_purge(kafka, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT |
                                  RD_KAFKA_PURGE_F_NON_BLOCKING);
        rd_kafka_flush(kafka, POLL_MS);
    }
    mark_taken(producer);
    for (size_t i = 0; i < producer->destinations.count; i++)
        drop_handle(producer->destinations.items[i].value);
    client_close(&producer->client);
    free(producer->failed_topic);
    producer->pending_bytes = 0;
    producer->failure = RD_KAFKA_RESP_ERR_NO_ERROR;
    producer->failed_topic = NULL;
}

void producer_close(struct producer *producer) {
    forget_new_topics(producer);
    disconnect(producer);
    names_free(&producer->destinations, free_destination);
}

struct error *producer_resume(struct producer *producer) {
    disconnect(producer);
    return producer_open(producer);
}

void producer_need_topic(struct producer *producer, const char *topic,
                         const struct topic_plan *plan) {
    struct named *named = names_get(&producer->destinations, topic);
    if (named->value)
        return;
    struct destination *destination = named->value = memory_alloc(sizeof *destination);
    destination->trusted_bytes = TRUSTED_BYTES;
    destination->is_missing = plan->is_missing;
    producer->new_topics = memory_resize(producer->new_topics, producer->new_topic_count + 1,
                                         sizeof *producer->new_topics);
    rd_kafka_NewTopic_t *request =
        rd_kafka_NewTopic_new(topic, plan->partitions ? plan->partitions : -1,
                              plan->replicas ? plan->replicas : -1, NULL, 0);
    if (plan->is_compacted)
        rd_kafka_NewTopic_set_config(request, "cleanup.policy", "compact");
    producer->new_topics[producer->new_topic_count++] = request;
}

/* A slow broker is waited for; one that cannot be reached fails the batch, so that status
 * shows it. */
static struct error *reason_to_give_up(struct producer *producer, int64_t silent_since_ms) {
    TRY(wait_limit_check(&producer->limit));
    if (clock_monotonic_ms() - silent_since_ms < LONGEST_SILENCE_MS)
        return NULL;
    return client_last_error(&producer->client);
}

/* A client that may not create topics may still write to those that exist. */
static struct error *check_creation(struct producer *producer, rd_kafka_event_t *event) {
    struct client *client = &producer->client;
    if (rd_kafka_event_error(event))
        return error_wrap(
            client_error(client, ERROR_UNAVAILABLE, rd_kafka_event_error_string(event)),
            "cannot create topics");
    size_t count;
    const rd_kafka_topic_result_t **results =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(event), &count);
    for (size_t i = 0; i < count; i++) {
        rd_kafka_resp_err_t code = rd_kafka_topic_result_error(results[i]);
        const char *reason = rd_kafka_topic_result_error_string(results[i]);
        const char *topic = rd_kafka_topic_result_name(results[i]);
        const struct destination *destination = names_get(&producer->destinations, topic)->value;
        bool is_denied = code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
                         code == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED;
        if (!code || code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ||
            (is_denied && !destination->is_missing))
            continue;
        return error_wrap(
            client_error(client, is_denied ? ERROR_PERMISSION_DENIED : ERROR_UNAVAILABLE,
                         reason ? reason : rd_kafka_err2str(code)),
            "cannot create the topic %s%s", topic,
            code == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION ? " (`topics` can name another)" : "");
    }
    client_recovered(client);
    return NULL;
}

struct error *producer_create_topics(struct producer *producer) {
    if (!producer->new_topic_count)
        return NULL;
    rd_kafka_t *kafka = producer->client.kafka;
    rd_kafka_queue_t *queue = rd_kafka_queue_new(kafka);
    rd_kafka_AdminOptions_t *options =
        rd_kafka_AdminOptions_new(kafka, RD_KAFKA_ADMIN_OP_CREATETOPICS);
    rd_kafka_AdminOptions_set_operation_timeout(options, CREATE_TIMEOUT_MS, NULL, 0);
    rd_kafka_CreateTopics(kafka, producer->new_topics, producer->new_topic_count, options, queue);
    rd_kafka_AdminOptions_destroy(options);
    forget_new_topics(producer);

    struct error *error = NULL;
    rd_kafka_event_t *event = NULL;
    for (int64_t started = clock_monotonic_ms(); !error && !event;)
        if (!(event = rd_kafka_queue_poll(queue, POLL_MS)))
            error = reason_to_give_up(producer, started);
    if (event) {
        error = check_creation(producer, event);
        rd_kafka_event_destroy(event);
    }
    rd_kafka_queue_destroy(queue);
    return error;
}

static bool means_too_large(rd_kafka_resp_err_t code) {
    return code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE ||
           code == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
}

static struct error *failure_error(struct producer *producer, const struct outgoing *alone) {
    if (alone && !alone->key.size && producer->failure == RD_KAFKA_RESP_ERR_INVALID_RECORD)
        return error_with_code(
            error_new(ERROR_INVALID,
                      "the topic %s is compacted, and so refuses a message without a key; give the "
                      "table a primary key, or set the topic's cleanup.policy to delete",
                      producer->failed_topic),
            PRODUCER_NEEDS_KEY);
    if (!means_too_large(producer->failure))
        return error_wrap(client_failure(&producer->client, producer->failure),
                          "Kafka did not take a message for %s", producer->failed_topic);
    if (!alone)
        producer->pack_bytes = (producer->pack_bytes + 3) / 4;
    return error_with_code(error_new(ERROR_INVALID,
                                     "too large for Kafka; raise max.message.bytes of the topic %s",
                                     producer->failed_topic),
                           alone ? PRODUCER_TOO_LARGE : PRODUCER_REPACK);
}

/* Waits until no more than so many bytes are on their way, or a message has failed. */
static struct error *drain_to(struct producer *producer, size_t bytes) {
    int64_t silent_since = clock_monotonic_ms();
    while (producer->pending_bytes > bytes && !producer->failure) {
        uint64_t acknowledged = producer->acknowledged;
        if (bytes)
            rd_kafka_poll(producer->client.kafka, POLL_MS);
        else
            rd_kafka_flush(producer->client.kafka, POLL_MS);
        if (producer->acknowledged == acknowledged) {
            TRY(reason_to_give_up(producer, silent_since));
            continue;
        }
        silent_since = clock_monotonic_ms();
        client_recovered(&producer->client);
    }
    return NULL;
}

/* `alone` is the message that is on its way, if it is the only one. */
static struct error *settle(struct producer *producer, size_t bytes, const struct outgoing *alone) {
    TRY(drain_to(producer, bytes));
    if (producer->failure)
        return failure_error(producer, alone);
    if (!producer->pending_bytes)
        mark_taken(producer);
    return NULL;
}

struct error *producer_flush(struct producer *producer) {
    return settle(producer, 0, NULL);
}

/* The message's report gets its index in `sent` back, as its opaque pointer. */
static void enqueue(struct producer *producer, struct destination *destination,
                    const struct outgoing *message, size_t size, bool *taken) {
    rd_kafka_t *kafka = producer->client.kafka;
    if (!destination->handle)
        destination->handle = rd_kafka_topic_new(kafka, message->topic, NULL);
    if (!destination->handle) {
        note_failure(producer, rd_kafka_last_error(), message->topic);
        return;
    }
    rd_kafka_headers_t *headers = rd_kafka_headers_new(OUTGOING_HEADERS);
    for (const struct header *header = message->headers;
         header < message->headers + OUTGOING_HEADERS; header++)
        if (header->value.size)
            rd_kafka_header_add(headers, header->name, -1, header->value.data,
                                (ssize_t)header->value.size);
    struct slice key = message->key, value = message->value;
    struct sent sent = {destination, taken, size, .partition = RD_KAFKA_PARTITION_UA};
    uintptr_t index = producer->sent.size / sizeof sent;
    buffer_put(&producer->sent, &sent, sizeof sent);
    rd_kafka_resp_err_t code = rd_kafka_producev(
        kafka, RD_KAFKA_V_RKT(destination->handle), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
        RD_KAFKA_V_PARTITION(key.size && !message->has_partition ? RD_KAFKA_PARTITION_UA
                                                                 : message->partition),
        RD_KAFKA_V_KEY(key.size ? key.data : NULL, key.size),
        RD_KAFKA_V_VALUE((void *)(value.size ? value.data : NULL), value.size),
        RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_OPAQUE((void *)index), RD_KAFKA_V_END);
    if (code) {
        rd_kafka_headers_destroy(headers);
        note_failure(producer, code, message->topic);
    } else {
        producer->pending_bytes += size;
    }
}

struct error *producer_send(struct producer *producer, const struct outgoing *message,
                            bool *taken) {
    if (taken && *taken)
        return NULL;
    struct destination *destination = names_get(&producer->destinations, message->topic)->value;
    size_t size = message->key.size + message->value.size + MESSAGE_OVERHEAD;
    for (size_t i = 0; i < OUTGOING_HEADERS; i++)
        size += message->headers[i].value.size;
    bool alone = size > destination->trusted_bytes || size > producer->pack_bytes ||
                 (!message->key.size && !destination->takes_keyless);
    if (alone || producer->pending_bytes > MOST_PENDING_BYTES)
        TRY(settle(producer, alone ? 0 : MOST_PENDING_BYTES * 3 / 4, NULL));
    enqueue(producer, destination, message, size, taken);
    if (alone || producer->failure)
        TRY(settle(producer, 0, alone ? message : NULL));
    destination->takes_keyless |= !message->key.size;
    if (size > destination->trusted_bytes)
        destination->trusted_bytes = size + size / 4;
    return NULL;
}
