#include "consumers/kafka/replay.h"

#include "runtime/base/clock.h"

enum { POLL_MS = 20, REQUEST_MS = 2500, SILENCE_MS = 60000 };

static const struct client_role role = {
    .type = RD_KAFKA_CONSUMER,
    .defaults = (const struct setting[]){{0}},
    .fixed =
        (const struct setting[]){
            {"enable.auto.commit", "false"},
            {"enable.auto.offset.store", "false"},
            {"enable.partition.eof", "true"},
            {"allow.auto.create.topics", "false"},
            {"auto.offset.reset", "error"},
            {"fetch.wait.max.ms", "10"},
            {"fetch.max.bytes", "262144"},
            {"message.max.bytes", "262144"},
            {"queued.max.messages.kbytes", "6144"},
            {0},
        },
};

static struct error *read_until(struct replay *replay, struct client *client,
                                rd_kafka_topic_t *topic, int32_t partition, int64_t end) {
    int64_t heard_ms = clock_monotonic_ms();
    for (int64_t next = 0; next < end;) {
        TRY(wait_limit_check(&replay->limit));
        rd_kafka_message_t *message = rd_kafka_consume(topic, partition, POLL_MS);
        if (!message) {
            if (clock_monotonic_ms() - heard_ms > SILENCE_MS)
                return client_failure(client, RD_KAFKA_RESP_ERR__TIMED_OUT);
            /* Once its queue has been full, the library fetches again only when its broker thread
             * next wakes, up to a second later. A request wakes it now. */
            int64_t low, high;
            rd_kafka_query_watermark_offsets(client->kafka, replay->topic, partition, &low, &high,
                                             REQUEST_MS);
            continue;
        }
        struct error *error = NULL;
        if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
            next = end;
        } else {
            next = message->offset + 1;
            error = message->err ? client_failure(client, message->err)
                                 : replay->each(replay->data, message);
        }
        rd_kafka_message_destroy(message);
        TRY(error);
        heard_ms = clock_monotonic_ms();
    }
    return NULL;
}

static struct error *read_partition(struct replay *replay, struct client *client,
                                    rd_kafka_topic_t *topic, int32_t partition) {
    int64_t low, high;
    TRY(wait_limit_check(&replay->limit));
    TRY(client_failure(client,
                       rd_kafka_query_watermark_offsets(client->kafka, replay->topic, partition,
                                                        &low, &high, REQUEST_MS)));
    replay->trimmed |= low > 0;
    if (low == high)
        return NULL;
    if (rd_kafka_consume_start(topic, partition, replay->last_only ? high - 1 : low))
        return client_failure(client, rd_kafka_last_error());
    struct error *error = read_until(replay, client, topic, partition, high);
    rd_kafka_consume_stop(topic, partition);
    return error;
}

static struct error *read_partitions(struct replay *replay, struct client *client,
                                     rd_kafka_topic_t *topic) {
    const struct rd_kafka_metadata *metadata;
    TRY(client_failure(client,
                       rd_kafka_metadata(client->kafka, false, topic, &metadata, REQUEST_MS)));
    rd_kafka_resp_err_t code = metadata->topic_cnt ? metadata->topics[0].err : 0;
    int count = metadata->topic_cnt ? metadata->topics[0].partition_cnt : 0;
    rd_kafka_metadata_destroy(metadata);
    if (code != RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
        TRY(client_failure(client, code));
    replay->exists = count > 0;
    for (int partition = 0; partition < count; partition++)
        TRY(read_partition(replay, client, topic, partition));
    return NULL;
}

struct error *replay_topic(struct replay *replay) {
    struct client client;
    client_init(&client, replay->entry, &role);
    client.is_auxiliary = true;
    struct error *error = client_open(&client, NULL);
    if (!error) {
        rd_kafka_topic_t *topic = rd_kafka_topic_new(client.kafka, replay->topic, NULL);
        error = topic ? read_partitions(replay, &client, topic)
                      : client_failure(&client, rd_kafka_last_error());
        if (topic)
            rd_kafka_topic_destroy(topic);
    }
    client_close(&client);
    client_free(&client);
    return error;
}
