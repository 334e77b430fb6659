#include "modules/kafka/input/member.h"

#include <inttypes.h>

#include "modules/kafka/format/field.h"
#include "modules/kafka/format/parse.h"
#include "modules/kafka/names.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"
#include "runtime/loop/interrupt.h"

enum {
    POLL_MS = 200,
    REQUEST_MS = 1000,
    REVIEW_MS = 1000,
    LEAVE_MS = 3000,
    PARCEL_MESSAGES = 2000,
    BURST_BYTES = 1 << 20,
};

const struct client_role member_role = {
    .type = RD_KAFKA_CONSUMER,
    .defaults =
        (const struct setting[]){
            {"partition.assignment.strategy", "roundrobin"},
            {"session.timeout.ms", "10000"},
            {"heartbeat.interval.ms", "1000"},
            {"auto.commit.interval.ms", "500"},
            {"topic.metadata.refresh.interval.ms", "2000"}, /* to notice a new table's topic */
            /* With the schema wrapper, a fetch unpacks to twenty times its size. A larger message
             * still arrives. The library wants message.max.bytes no higher than the fetch. */
            {"fetch.max.bytes", "262144"},
            {"message.max.bytes", "262144"},
            {"queued.max.messages.kbytes", "6144"},
            {"auto.offset.reset", "error"},
            {0},
        },
    /* The library commits the offsets that are stored, and only handled ones are. */
    .fixed =
        (const struct setting[]){
            {"enable.auto.commit", "true"},
            {"enable.auto.offset.store", "false"},
            {0},
        },
};

struct member {
    struct client client;
    const struct input_options *options;
    struct parser *parser;
    struct names topics; /* for receipts */

    rd_kafka_topic_partition_list_t *offered;  /* by the group, and not yet taken */
    rd_kafka_topic_partition_list_t *assigned; /* or NULL */
    bool revoked;
    bool paused;
    bool leaving;
    struct error *failure; /* what the library reported, until the next assignment */
    size_t burst_bytes;    /* read since the library last had nothing */
    int64_t reviewed_ms;
    uint64_t lag;
};

struct member *member_create(const struct entry *entry, const struct input_options *options) {
    struct member *member = memory_alloc(sizeof *member);
    client_init(&member->client, entry, &member_role);
    member->options = options;
    member->parser = parser_create(config_text(entry->config, "topic_prefix"), options);
    return member;
}

void member_destroy(struct member *member) {
    client_free(&member->client);
    parser_destroy(member->parser);
    names_free(&member->topics, free);
    error_free(member->failure);
    free(member);
}

static void set_failure(struct member *member, struct error *error) {
    if (error && (!member->failure || strcmp(member->failure->message, error->message) != 0))
        log_warn(member->client.entry->id, "group %s: %s", member->options->group_id,
                 error->message);
    error_free(member->failure);
    member->failure = error;
}

static void drop_list(rd_kafka_topic_partition_list_t **list) {
    if (*list)
        rd_kafka_topic_partition_list_destroy(*list);
    *list = NULL;
}

static void release(struct member *member) {
    if (member->paused && member->assigned)
        rd_kafka_resume_partitions(member->client.kafka, member->assigned);
    rd_kafka_assign(member->client.kafka, NULL);
    drop_list(&member->assigned);
    drop_list(&member->offered);
    member->revoked = member->paused = false;
}

/* The group waits for the answer, which a later step gives. */
static void on_rebalance(rd_kafka_t *kafka, rd_kafka_resp_err_t code,
                         rd_kafka_topic_partition_list_t *partitions, void *client) {
    rd_kafka_yield(kafka); /* ends the poll, which would otherwise wait out its time */
    struct member *member = CONTAINER_OF(client, struct member, client);
    drop_list(&member->offered);
    if (member->leaving)
        release(member);
    else if (code == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS)
        member->offered = rd_kafka_topic_partition_list_copy(partitions);
    else
        member->revoked = true;
}

static void adjust(struct client *client, rd_kafka_conf_t *conf) {
    const struct member *member = CONTAINER_OF(client, struct member, client);
    rd_kafka_conf_set(conf, "group.id", member->options->group_id, NULL, 0);
    rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
}

static struct error *join(struct member *member) {
    struct client *client = &member->client;
    TRY(client_open(client, adjust));
    rd_kafka_poll_set_consumer(client->kafka);
    struct buffer pattern = {0};
    buffer_put_byte(&pattern, '^');
    for (const char *at = config_text(client->entry->config, "topic_prefix"); *at; at++)
        buffer_printf(&pattern, *at == '.' ? "\\%c" : "%c", *at);
    buffer_put_text(&pattern, "\\.[^.]+\\..+");
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    rd_kafka_topic_partition_list_add(topics, buffer_text(&pattern), RD_KAFKA_PARTITION_UA);
    rd_kafka_resp_err_t code = rd_kafka_subscribe(client->kafka, topics);
    drop_list(&topics);
    buffer_free(&pattern);
    if (!code)
        return NULL;
    client_close(client);
    return error_new(ERROR_UNAVAILABLE, "cannot join: %s", rd_kafka_err2str(code));
}

/* A partition that the group has never read starts at its oldest message. auto.offset.reset could
 * do that, but would also jump in silence over messages that expired unread. */
static void take_offer(struct member *member) {
    rd_kafka_topic_partition_list_t *offered = member->offered;
    if (offered->cnt && rd_kafka_committed(member->client.kafka, offered, REQUEST_MS))
        return;
    bool has_own_rule =
        config_get(config_get(member->client.entry->config, "options"), "auto.offset.reset");
    for (int i = 0; i < offered->cnt; i++) {
        rd_kafka_topic_partition_t *partition = &offered->elems[i];
        if (partition->offset < 0 && !partition->err && !has_own_rule)
            partition->offset = RD_KAFKA_OFFSET_BEGINNING;
    }
    rd_kafka_assign(member->client.kafka, offered);
    member->assigned = offered;
    member->offered = NULL;
    set_failure(member, NULL);
    log_info(member->client.entry->id, "group %s: this host reads %d partitions",
             member->options->group_id, offered->cnt);
}

static void set_paused(struct member *member, bool paused) {
    if (!member->assigned || member->paused == paused)
        return;
    (paused ? rd_kafka_pause_partitions : rd_kafka_resume_partitions)(member->client.kafka,
                                                                      member->assigned);
    member->paused = paused;
}

/* Each partition counts from its own place in 62 bits. */
static uint64_t sequence_of(const char *topic, int32_t partition, int64_t offset) {
    const uint64_t scatter = 0x9e3779b97f4a7c15;
    uint64_t place = (slice_hash(slice_of(topic)) + ((uint64_t)partition << 20)) * scatter >> 2;
    return place + (uint64_t)offset + 1;
}

static struct slice header_of(const rd_kafka_message_t *message, const char *name) {
    rd_kafka_headers_t *headers;
    const void *value;
    size_t size;
    if (rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, name, &value, &size))
        return (struct slice){0};
    return (struct slice){value, size};
}

static struct receipt add_message(struct member *member, struct chunk_builder *builder,
                                  const rd_kafka_message_t *raw) {
    struct message message = {
        .topic = names_get(&member->topics, rd_kafka_topic_name(raw->rkt))->name,
        .key = {raw->key, raw->key_len},
        .value = {raw->payload, raw->len},
        .table_header = header_of(raw, HEADER_TABLE),
        .exact_header = header_of(raw, HEADER_EXACT),
    };
    struct event event;
    struct error *error = error_wrap(parse_message(member->parser, &message, &event),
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
    if (receipt.has_event) {
        chunk_put_transaction(builder, &event.transaction, 0);
        chunk_put_event(builder, &event);
    }
    error_free(error);
    return receipt;
}

static void disconnect(struct member *member) {
    drop_list(&member->assigned);
    drop_list(&member->offered);
    client_close(&member->client);
    member->paused = false;
}

static struct error *gap_error(const rd_kafka_message_t *message) {
    return error_with_code(
        error_new(ERROR_NOT_FOUND,
                  "Kafka no longer has the next messages of %s, partition %d; to go on without "
                  "them, set `auto.offset.reset: earliest` in `options`, then send a new snapshot",
                  rd_kafka_topic_name(message->rkt), message->partition),
        "GAP");
}

/* A gap outlasts other errors, because its partition has stopped. */
static void note_error(struct member *member, const rd_kafka_message_t *message) {
    struct client *client = &member->client;
    if (message->err == RD_KAFKA_RESP_ERR__AUTO_OFFSET_RESET && message->rkt)
        set_failure(member, gap_error(message));
    else if (message->err == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
        log_info(client->entry->id, "group %s waits for its topics", member->options->group_id);
    else if (message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF &&
             !error_has_code(member->failure, "GAP"))
        set_failure(member,
                    client_error(client, ERROR_UNAVAILABLE, rd_kafka_message_errstr(message)));
}

/* Once its queue has been full, the library fetches again only when its broker threads next wake,
 * up to a second later. A request to each leader wakes them now. */
static void wake_fetchers(struct member *member) {
    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_copy(member->assigned);
    for (int i = 0; i < ends->cnt; i++)
        ends->elems[i].offset = RD_KAFKA_OFFSET_END;
    rd_kafka_offsets_for_times(member->client.kafka, ends, REQUEST_MS);
    drop_list(&ends);
}

static rd_kafka_message_t *await_message(struct member *member) {
    bool in_burst = member->burst_bytes >= BURST_BYTES;
    rd_kafka_message_t *message =
        rd_kafka_consumer_poll(member->client.kafka, in_burst ? 0 : POLL_MS);
    if (message)
        return message;
    if (in_burst && member->assigned && member->assigned->cnt && !member->revoked)
        wake_fetchers(member);
    member->burst_bytes = 0;
    return NULL;
}

static struct parcel *read_parcel(struct member *member) {
    struct chunk_builder builder = {0};
    struct receipt *receipts = NULL;
    size_t count = 0;
    while (count < PARCEL_MESSAGES && builder.chunk.records.size < CHUNK_BYTES &&
           !member->revoked) {
        rd_kafka_message_t *message =
            count ? rd_kafka_consumer_poll(member->client.kafka, 0) : await_message(member);
        if (!message)
            break;
        bool failed = message->err;
        member->burst_bytes += message->len;
        if (failed) {
            note_error(member, message);
        } else {
            if (!receipts)
                receipts = memory_resize(NULL, PARCEL_MESSAGES, sizeof *receipts);
            receipts[count++] = add_message(member, &builder, message);
        }
        rd_kafka_message_destroy(message);
        if (failed)
            break;
    }
    if (!count)
        return NULL;
    if (!error_has_code(member->failure, "GAP"))
        set_failure(member, NULL);
    struct parcel *parcel = memory_alloc(sizeof *parcel);
    *parcel = (struct parcel){.chunk = chunk_finish(&builder, 1), .count = count};
    parcel->receipts = memory_resize(receipts, count, sizeof *receipts);
    chunk_cursor_init(&parcel->cursor, parcel->chunk);
    return parcel;
}

/* From the offsets that the last fetches brought; it asks no broker. */
static uint64_t count_lag(struct member *member) {
    if (!member->assigned)
        return 0;
    rd_kafka_t *kafka = member->client.kafka;
    rd_kafka_topic_partition_list_t *now = rd_kafka_topic_partition_list_copy(member->assigned);
    rd_kafka_position(kafka, now);
    uint64_t lag = 0;
    for (int i = 0; i < now->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &now->elems[i];
        int64_t low = -1, high = -1;
        rd_kafka_get_watermark_offsets(kafka, partition->topic, partition->partition, &low, &high);
        int64_t next =
            partition->offset >= 0 ? partition->offset : member->assigned->elems[i].offset;
        next = next >= 0 ? next : low;
        lag += next >= 0 && high > next ? (uint64_t)(high - next) : 0;
    }
    drop_list(&now);
    return lag;
}

static void review(struct member *member, bool is_idle) {
    if (clock_monotonic_ms() - member->reviewed_ms < REVIEW_MS)
        return;
    member->lag = count_lag(member);
    struct error *trouble = client_trouble(&member->client);
    if (trouble && (!is_idle || client_probe(&member->client, POLL_MS)))
        client_recovered(&member->client);
    error_free(trouble);
    member->reviewed_ms = clock_monotonic_ms();
}

/* A list that the library has seen keeps the client from closing, so it gets a copy. */
static void store_offsets(struct member *member, const struct turn *turn) {
    if (!member->assigned || !turn->handled->cnt)
        return;
    rd_kafka_topic_partition_list_t *copy = rd_kafka_topic_partition_list_copy(turn->handled);
    rd_kafka_offsets_store(member->client.kafka, copy);
    drop_list(&copy);
}

static void take_part(struct member *member, struct turn *turn) {
    store_offsets(member, turn);
    if (turn->releases)
        release(member);
    if (member->offered)
        take_offer(member);
    set_paused(member, turn->pauses);
    turn->parcel = read_parcel(member);
    review(member, !turn->parcel);
}

void member_turn(struct member *member, struct turn *turn) {
    struct client *client = &member->client;
    if (!client->kafka) {
        member->revoked = false;
        set_failure(member, join(member));
    }
    if (client->kafka)
        take_part(member, turn);
    if (client->kafka && rd_kafka_fatal_error(client->kafka, NULL, 0)) {
        disconnect(member);
        member->revoked = true;
    }
    if (!client->kafka)
        error_free(interrupt_wait(NULL, -1, 0, REQUEST_MS, NULL));
    turn->revoked = member->revoked;
    turn->lag = member->lag;
    turn->trouble = member->failure ? error_copy(member->failure) : client_trouble(client);
}

void member_leave(struct member *member, const struct turn *turn) {
    rd_kafka_t *kafka = member->client.kafka;
    if (!kafka)
        return;
    store_offsets(member, turn);
    member->leaving = true;
    if (member->revoked || member->offered)
        release(member);
    rd_kafka_queue_t *queue = rd_kafka_queue_new(kafka);
    rd_kafka_error_destroy(rd_kafka_consumer_close_queue(kafka, queue));
    for (int64_t deadline = clock_monotonic_ms() + LEAVE_MS;
         !rd_kafka_consumer_closed(kafka) && clock_monotonic_ms() < deadline;) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(queue, POLL_MS / 10);
        if (message)
            rd_kafka_message_destroy(message);
    }
    rd_kafka_queue_destroy(queue);
    disconnect(member);
}
