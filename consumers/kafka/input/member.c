#include "consumers/kafka/input/member.h"

#include "consumers/kafka/input/decoder.h"
#include "consumers/kafka/input/marks.h"
#include "consumers/kafka/input/offsets.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"
#include "runtime/loop/interrupt.h"

enum {
    POLL_MS = 200,
    REQUEST_MS = 1000,
    REVIEW_MS = 1000,
    LEAVE_MS = 3000,
    /* Each time adds a record for every partition to a topic that every member reads whole. */
    MARK_MS = 30 * 60 * 1000,
    MESSAGES_PER_SET = 2000,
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
    struct group group;
    struct decoder *decoder;

    rd_kafka_topic_partition_list_t *offered; /* by the group, and not yet taken */
    /* NULL, or the partitions with the offsets that were last committed while they were ours. */
    rd_kafka_topic_partition_list_t *assigned;
    rd_kafka_topic_partition_list_t *handled; /* since they were assigned */
    rd_kafka_topic_partition_list_t *rewinds; /* NULL, or what the registry has yet to be told */
    bool revoked;
    bool paused;
    bool leaving;
    struct error *failure; /* what the library reported, until the next assignment */
    struct error *gap;     /* why some of the offered partitions are not taken */
    struct error *damage;  /* what it could not repair, until the host restarts */
    size_t burst_bytes;    /* read since the library last had nothing */
    int64_t reviewed_ms;
    int64_t marked_ms;
    uint64_t lag;
};

struct member *member_create(const struct entry *entry, const struct input_options *options) {
    struct member *member = memory_alloc(sizeof *member);
    client_init(&member->client, entry, &member_role);
    member->options = options;
    member->group =
        (struct group){.entry = entry, .id = options->group_id, .needs_order = options->exact};
    member->decoder = decoder_create(config_text(entry->config, "topic_prefix"), options);
    return member;
}

void member_destroy(struct member *member) {
    client_free(&member->client);
    decoder_destroy(member->decoder);
    group_forget_marks(&member->group);
    error_free(member->gap);
    error_free(member->damage);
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

static void forget_assignment(struct member *member) {
    drop_list(&member->assigned);
    drop_list(&member->handled);
    drop_list(&member->offered);
    member->paused = false;
}

/* Commits what was handled, which also proves that the partitions were still ours. If they were
 * not, the group may have given them to another host while this one finished its batch, and a sink
 * may have written old rows over that host's newer ones. Reading them again repairs that. A
 * projection needs no repair, because it reads the rows as they are now. */
static void close_assignment(struct member *member) {
    if (!member->assigned || member->rewinds)
        return;
    member->rewinds = rd_kafka_topic_partition_list_new(0);
    rd_kafka_topic_partition_list_t *final = rd_kafka_topic_partition_list_new(0);
    for (int i = 0; i < member->assigned->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &member->assigned->elems[i];
        const rd_kafka_topic_partition_t *handled = offsets_find(member->handled, partition);
        if (partition->offset < 0 ||
            decoder_next_offset(member->decoder, partition) <= partition->offset)
            continue;
        offsets_add(member->rewinds, partition, partition->offset);
        offsets_add(final, partition, handled ? handled->offset : partition->offset);
    }
    struct error *error = final->cnt && rd_kafka_assignment_lost(member->client.kafka)
                              ? error_new(ERROR_UNAVAILABLE, "this host has lost its partitions")
                              : offsets_commit(&member->client, final);
    if (error)
        log_warn(member->client.entry->id, "group %s: %s, so its last messages will be read again",
                 member->options->group_id, error->message);
    /* A host that stops while the brokers are down has its partitions until its session ends. */
    bool were_ours = !error || (member->leaving && !member->revoked &&
                                !rd_kafka_assignment_lost(member->client.kafka));
    if (were_ours || !member->options->exact)
        drop_list(&member->rewinds);
    error_free(error);
    drop_list(&final);
}

/* False while the registry cannot be told. The member then stays out of the group, because it is
 * its return that makes the others look there. */
static bool request_rewinds(struct member *member) {
    struct error *error =
        member->rewinds ? registry_set_rewinds(&member->group, member->rewinds, true) : NULL;
    if (error && error->kind != ERROR_PERMISSION_DENIED && !member->leaving) {
        set_failure(member, error);
        return false;
    }
    if (error) {
        error_free(member->damage);
        member->damage = error_wrap(error, "this host was cut off, and may have written old rows "
                                           "last; send a new snapshot, and restart it");
        log_error(member->client.entry->id, "group %s: %s", member->options->group_id,
                  member->damage->message);
    }
    drop_list(&member->rewinds);
    return true;
}

static void release(struct member *member) {
    if (member->assigned && (member->paused || error_has_code(member->failure, "GAP")))
        rd_kafka_resume_partitions(member->client.kafka, member->assigned);
    rd_kafka_assign(member->client.kafka, NULL);
    forget_assignment(member);
    member->revoked = false;
}

/* The group waits for the answer, which a later step gives. */
static void on_rebalance(rd_kafka_t *kafka, rd_kafka_resp_err_t code,
                         rd_kafka_topic_partition_list_t *partitions, void *client) {
    rd_kafka_yield(kafka); /* ends the poll, which would otherwise wait out its time */
    struct member *member = CONTAINER_OF(client, struct member, client);
    drop_list(&member->offered);
    error_free(member->gap);
    member->gap = NULL;
    if (member->leaving)
        release(member);
    else if (code == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS)
        member->offered = rd_kafka_topic_partition_list_copy(partitions);
    else
        member->revoked = true;
}

static void on_commit(rd_kafka_t *kafka, rd_kafka_resp_err_t code,
                      rd_kafka_topic_partition_list_t *offsets, void *client) {
    (void)kafka;
    struct member *member = CONTAINER_OF(client, struct member, client);
    for (int i = 0; !code && offsets && member->assigned && i < offsets->cnt; i++) {
        const rd_kafka_topic_partition_t *committed = &offsets->elems[i];
        const rd_kafka_topic_partition_t *handled = offsets_find(member->handled, committed);
        rd_kafka_topic_partition_t *known = offsets_find(member->assigned, committed);
        /* The answer to a commit of an earlier assignment can come late. */
        if (known && handled && !committed->err && committed->offset > known->offset &&
            committed->offset <= handled->offset)
            known->offset = committed->offset;
    }
}

static void adjust(struct client *client, rd_kafka_conf_t *conf) {
    const struct member *member = CONTAINER_OF(client, struct member, client);
    rd_kafka_conf_set(conf, "group.id", member->options->group_id, NULL, 0);
    rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
    rd_kafka_conf_set_offset_commit_cb(conf, on_commit);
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

/* After a failure, the next turn tries again. */
static void take_offer(struct member *member) {
    rd_kafka_topic_partition_list_t *offered = member->offered;
    struct error *error = offsets_choose(&member->client, &member->group, offered);
    if (!error && offered->cnt)
        error = marks_check(&member->client, &member->group, offered, &member->gap);
    if (!error)
        error = marks_advance(&member->client, &member->group, offered);
    if (error) {
        set_failure(member, error);
        return;
    }
    member->marked_ms = clock_monotonic_ms();
    for (int i = 0; i < offered->cnt; i++)
        decoder_start(member->decoder, &offered->elems[i]);
    member->handled = rd_kafka_topic_partition_list_new(0);
    rd_kafka_assign(member->client.kafka, offered);
    member->assigned = offered;
    member->offered = NULL;
    set_failure(member, member->gap);
    member->gap = NULL;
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

static void disconnect(struct member *member) {
    forget_assignment(member);
    client_close(&member->client);
}

static struct error *gap_error(const rd_kafka_message_t *message) {
    return error_with_code(
        error_new(ERROR_NOT_FOUND,
                  "Kafka no longer has the next messages of %s, partition %d, or the group's "
                  "offset there has expired; to go on from the oldest that it has, start once with "
                  "`auto.offset.reset: earliest` in `options`, then send a new snapshot",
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

/* Stops the message's partition if compaction may have removed a delete from before it. The decoder
 * does not get the message, so every later one follows a hole too. */
static bool stops_at_hole(struct member *member, const rd_kafka_message_t *message) {
    rd_kafka_topic_partition_t partition = {(char *)rd_kafka_topic_name(message->rkt),
                                            .partition = message->partition};
    if (message->offset <= decoder_next_offset(member->decoder, &partition))
        return false;
    struct error *gap = marks_check_hole(&member->client, &member->group, &partition);
    if (!gap)
        return false;
    set_failure(member, gap);
    rd_kafka_topic_partition_list_t *stopped = rd_kafka_topic_partition_list_new(1);
    offsets_add(stopped, &partition, RD_KAFKA_OFFSET_INVALID);
    rd_kafka_pause_partitions(member->client.kafka, stopped);
    drop_list(&stopped);
    return true;
}

static struct message_set *read_message_set(struct member *member) {
    struct chunk_builder builder = {0};
    struct receipt *receipts = NULL;
    size_t count = 0;
    while (count < MESSAGES_PER_SET && builder.chunk.records.size < CHUNK_BYTES &&
           !member->revoked) {
        rd_kafka_message_t *message =
            count ? rd_kafka_consumer_poll(member->client.kafka, 0) : await_message(member);
        if (!message)
            break;
        bool failed = message->err;
        member->burst_bytes += message->len;
        if (failed) {
            note_error(member, message);
        } else if (!stops_at_hole(member, message)) {
            if (!receipts)
                receipts = memory_resize(NULL, MESSAGES_PER_SET, sizeof *receipts);
            receipts[count++] =
                decoder_add(member->decoder, member->client.kafka, &builder, message);
        }
        rd_kafka_message_destroy(message);
        if (failed)
            break;
    }
    if (!count)
        return NULL;
    if (!error_has_code(member->failure, "GAP"))
        set_failure(member, NULL);
    struct message_set *set = memory_alloc(sizeof *set);
    *set = (struct message_set){.chunk = chunk_finish(&builder, 1), .count = count};
    set->receipts = memory_resize(receipts, count, sizeof *receipts);
    chunk_cursor_init(&set->cursor, set->chunk);
    return set;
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
    struct error *last_error = client_last_error(&member->client);
    if (last_error && (!is_idle || client_probe(&member->client, POLL_MS)))
        client_recovered(&member->client);
    if (!last_error && !member->failure && member->assigned &&
        clock_monotonic_ms() - member->marked_ms > MARK_MS) {
        /* A mark that stays old only makes a later hole look worse than it is. */
        error_free(marks_advance(&member->client, &member->group, member->assigned));
        member->marked_ms = clock_monotonic_ms();
    }
    error_free(last_error);
    member->reviewed_ms = clock_monotonic_ms();
}

/* A list that the library has seen keeps the client from closing, so it gets a copy. */
static void store_offsets(struct member *member, const struct turn *turn) {
    if (!member->assigned || !turn->handled->cnt)
        return;
    for (int i = 0; i < turn->handled->cnt; i++)
        offsets_set(member->handled, &turn->handled->elems[i], turn->handled->elems[i].offset);
    rd_kafka_topic_partition_list_t *copy = rd_kafka_topic_partition_list_copy(turn->handled);
    rd_kafka_offsets_store(member->client.kafka, copy);
    drop_list(&copy);
}

static void take_part(struct member *member, struct turn *turn) {
    store_offsets(member, turn);
    if (turn->releases) {
        close_assignment(member);
        if (request_rewinds(member))
            release(member);
    }
    if (member->offered)
        take_offer(member);
    set_paused(member, turn->pauses);
    turn->set = read_message_set(member);
    review(member, !turn->set);
}

void member_turn(struct member *member, struct turn *turn) {
    struct client *client = &member->client;
    if (!client->kafka && request_rewinds(member)) {
        member->revoked = false;
        set_failure(member, join(member));
    }
    if (client->kafka)
        take_part(member, turn);
    if (client->kafka && rd_kafka_fatal_error(client->kafka, NULL, 0)) {
        close_assignment(member);
        disconnect(member);
        member->revoked = true;
    }
    if (!client->kafka)
        error_free(interrupt_wait(NULL, -1, 0, REQUEST_MS, NULL));
    turn->revoked = member->revoked;
    turn->lag = member->lag;
    const struct error *failure = member->damage ? member->damage : member->failure;
    turn->last_error = failure ? error_copy(failure) : client_last_error(client);
}

void member_leave(struct member *member, const struct turn *turn) {
    rd_kafka_t *kafka = member->client.kafka;
    store_offsets(member, turn);
    member->leaving = true;
    close_assignment(member);
    request_rewinds(member);
    if (!kafka)
        return;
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
