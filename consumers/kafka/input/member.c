#include "consumers/kafka/input/member.h"

#include <inttypes.h>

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
    /* Pausing throws away what was fetched, so a slow subscription is first simply waited for. */
    PAUSE_AFTER_MS = 1000,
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
    .fixed =
        (const struct setting[]){
            {"enable.auto.commit", "false"},
            {"enable.auto.offset.store", "false"},
            {0},
        },
};

struct member {
    struct client client;
    const struct input_options *options;
    struct group group;
    struct decoder *decoder;
    struct claim claim;

    rd_kafka_topic_partition_list_t *offered; /* by the group, and not yet taken */
    /* NULL, or the partitions with the offsets that were last committed while they were ours. */
    rd_kafka_topic_partition_list_t *assigned;
    rd_kafka_topic_partition_list_t *awaited; /* assigned too, and not yet claimed or read */
    rd_kafka_topic_partition_list_t *handled; /* since they were assigned */
    rd_kafka_topic_partition_list_t *rewinds; /* NULL, or what the registry has yet to be told */
    bool revoked;
    bool must_rejoin; /* the group did not ask for the partitions, so it will offer none */
    bool must_leave;  /* before it joins again, so that the group does not wait out its session */
    bool paused;
    bool leaving;
    struct error *failure; /* what the library reported, until the next assignment */
    struct error *gap;     /* why some of the offered partitions are not taken */
    struct error *damage;  /* what it could not repair, until the host restarts */
    struct error *refusal; /* why awaited partitions could not be claimed */
    size_t burst_bytes;    /* read since the library last had nothing */
    int64_t assigned_ms;
    int64_t reviewed_ms;
    int64_t marked_ms;
    uint64_t lag;
    uint64_t assignment;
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
    claim_free(&member->claim);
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
    drop_list(&member->awaited);
    error_free(member->refusal);
    member->refusal = NULL;
    member->paused = false;
}

static int64_t handled_offset(const struct member *member,
                              const rd_kafka_topic_partition_t *assigned) {
    const rd_kafka_topic_partition_t *handled = offsets_find(member->handled, assigned);
    return handled ? handled->offset : assigned->offset;
}

/* Commits the offsets that have moved. The first goes in any case, to renew a claim. */
static void commit_handled(struct member *member) {
    if (!member->assigned || member->must_rejoin || member->rewinds ||
        !claim_is_due(&member->claim))
        return;
    rd_kafka_topic_partition_list_t *moved = rd_kafka_topic_partition_list_new(0);
    for (int i = 0; i < member->assigned->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &member->assigned->elems[i];
        int64_t offset = handled_offset(member, partition);
        if (offset != partition->offset || (i == 0 && member->options->exact))
            offsets_add(moved, partition, offset);
    }
    struct error *error = claim_commit(&member->claim, &member->client, moved);
    for (int i = 0; !error && i < moved->cnt; i++)
        offsets_set(member->assigned, &moved->elems[i], moved->elems[i].offset);
    error_free(error);
    drop_list(&moved);
}

/* Commits what was handled, without the claim, which also proves that the partitions were still
 * ours. If they were not, the fence has kept a sink from writing late, unless the clock stood still
 * as it can in a virtual machine that is paused. Reading them again repairs that. A projection
 * needs no repair, because it reads the rows as they are now. */
static void close_assignment(struct member *member) {
    if (!member->assigned || member->rewinds)
        return;
    member->rewinds = rd_kafka_topic_partition_list_new(0);
    rd_kafka_topic_partition_list_t *final = rd_kafka_topic_partition_list_new(0);
    for (int i = 0; i < member->assigned->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &member->assigned->elems[i];
        if (decoder_next_offset(member->decoder, partition) > partition->offset)
            offsets_add(member->rewinds, partition, partition->offset);
        offsets_add(final, partition, handled_offset(member, partition));
    }
    struct error *error = final->cnt && rd_kafka_assignment_lost(member->client.kafka)
                              ? error_new(ERROR_UNAVAILABLE, "this host has lost its partitions")
                              : offsets_commit(&member->client, final, OFFSETS_REQUEST_MS);
    if (error && member->rewinds->cnt)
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

static void resume_all(struct member *member) {
    if (member->assigned && (member->paused || error_has_code(member->failure, "GAP")))
        rd_kafka_resume_partitions(member->client.kafka, member->assigned);
    member->paused = false;
}

static void release(struct member *member) {
    resume_all(member);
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

static void adjust(struct client *client, rd_kafka_conf_t *conf) {
    const struct member *member = CONTAINER_OF(client, struct member, client);
    rd_kafka_conf_set(conf, "group.id", member->options->group_id, NULL, 0);
    rd_kafka_conf_set_rebalance_cb(conf, on_rebalance);
}

static struct error *join(struct member *member) {
    struct client *client = &member->client;
    TRY(client_open(client, adjust));
    claim_init(&member->claim, client, member->options->exact);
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

static void log_assignment(const struct member *member) {
    const char *id = member->client.entry->id, *group_id = member->options->group_id;
    log_info(id, "group %s: this host reads %d partitions", group_id, member->awaited->cnt);
    for (int i = 0; i < member->awaited->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &member->awaited->elems[i];
        int64_t wait_ms = claim_wait_ms(&member->claim, partition);
        if (wait_ms)
            log_info(
                id,
                "group %s waits %g s for %s, partition %d, which its last host did not hand over",
                group_id, (double)wait_ms / 1000, partition->topic, partition->partition);
    }
}

/* Answers the group, and reads nothing yet. After a failure, the next turn tries again. */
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
    member->assigned_ms = member->marked_ms = clock_monotonic_ms();
    member->assigned = rd_kafka_topic_partition_list_new(0);
    member->handled = rd_kafka_topic_partition_list_new(0);
    rd_kafka_assign(member->client.kafka, member->assigned);
    member->awaited = offered;
    member->offered = NULL;
    set_failure(member, member->gap);
    member->gap = NULL;
    log_assignment(member);
}

/* The library takes only a whole assignment, so the other partitions go on from where they are. */
static void start_reading(struct member *member, const rd_kafka_topic_partition_list_t *claimed) {
    resume_all(member);
    member->assignment++;
    for (int i = 0; i < claimed->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &claimed->elems[i];
        decoder_start(member->decoder, partition);
        offsets_add(member->assigned, partition, partition->offset);
        rd_kafka_topic_partition_list_del(member->awaited, partition->topic, partition->partition);
    }
    rd_kafka_topic_partition_list_t *next = rd_kafka_topic_partition_list_copy(member->assigned);
    for (int i = 0; i < next->cnt; i++)
        next->elems[i].offset = decoder_next_offset(member->decoder, &next->elems[i]);
    rd_kafka_assign(member->client.kafka, next);
    drop_list(&next);
}

/* Claims and reads the awaited partitions for which no other host can be writing. */
static void take_unclaimed(struct member *member) {
    rd_kafka_topic_partition_list_t *unclaimed = rd_kafka_topic_partition_list_new(0);
    int64_t waited_ms = clock_monotonic_ms() - member->assigned_ms;
    for (int i = 0; i < member->awaited->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &member->awaited->elems[i];
        if (waited_ms >= claim_wait_ms(&member->claim, partition))
            offsets_add(unclaimed, partition, partition->offset);
    }
    error_free(member->refusal);
    member->refusal = claim_commit(&member->claim, &member->client, unclaimed);
    if (!member->refusal && unclaimed->cnt)
        start_reading(member, unclaimed);
    drop_list(&unclaimed);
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

/* Asks their leaders. An end that is not known is negative. */
static rd_kafka_topic_partition_list_t *find_ends(struct member *member,
                                                  const rd_kafka_topic_partition_list_t *list) {
    rd_kafka_topic_partition_list_t *ends = rd_kafka_topic_partition_list_new(list->cnt);
    for (int i = 0; i < list->cnt; i++)
        offsets_add(ends, &list->elems[i], RD_KAFKA_OFFSET_END);
    if (ends->cnt)
        rd_kafka_offsets_for_times(member->client.kafka, ends, REQUEST_MS);
    return ends;
}

/* Once its queue has been full, the library fetches again only when its broker threads next wake,
 * up to a second later. A request to each leader wakes them now. */
static void wake_fetchers(struct member *member) {
    rd_kafka_topic_partition_list_destroy(find_ends(member, member->assigned));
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

static uint64_t count_awaited(struct member *member) {
    rd_kafka_topic_partition_list_t *ends = find_ends(member, member->awaited);
    uint64_t count = 0;
    for (int i = 0; i < ends->cnt; i++) {
        int64_t end = ends->elems[i].offset, next = member->awaited->elems[i].offset;
        count += end > next ? (uint64_t)(end - next) : 0;
    }
    drop_list(&ends);
    return count;
}

/* For the partitions that it reads, the last fetches have brought the offsets. */
static uint64_t count_lag(struct member *member) {
    if (!member->assigned)
        return 0;
    rd_kafka_t *kafka = member->client.kafka;
    rd_kafka_topic_partition_list_t *now = rd_kafka_topic_partition_list_copy(member->assigned);
    rd_kafka_position(kafka, now);
    uint64_t lag = count_awaited(member);
    for (int i = 0; i < now->cnt; i++) {
        const rd_kafka_topic_partition_t *partition = &now->elems[i];
        int64_t low = -1, high = -1;
        rd_kafka_get_watermark_offsets(kafka, partition->topic, partition->partition, &low, &high);
        int64_t next =
            partition->offset >= 0 ? partition->offset : member->assigned->elems[i].offset;
        lag += high > next ? (uint64_t)(high - next) : 0;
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

static void note_handled(struct member *member, const struct turn *turn) {
    for (int i = 0; member->assigned && i < turn->handled->cnt; i++)
        offsets_set(member->handled, &turn->handled->elems[i], turn->handled->elems[i].offset);
}

static void leave_group(struct member *member) {
    rd_kafka_t *kafka = member->client.kafka;
    member->leaving = true;
    rd_kafka_queue_t *queue = rd_kafka_queue_new(kafka);
    rd_kafka_error_destroy(rd_kafka_consumer_close_queue(kafka, queue));
    for (int64_t deadline = clock_monotonic_ms() + LEAVE_MS;
         !rd_kafka_consumer_closed(kafka) && clock_monotonic_ms() < deadline;) {
        rd_kafka_message_t *message = rd_kafka_consume_queue(queue, POLL_MS / 10);
        if (message)
            rd_kafka_message_destroy(message);
    }
    rd_kafka_queue_destroy(queue);
    member->leaving = false;
}

/* Members look in the registry when they are given partitions, so this one then leaves the group
 * and joins it again. */
static struct error *rewind_group(struct member *member,
                                  const rd_kafka_topic_partition_list_t *rewinds) {
    TRY(registry_set_rewinds(&member->group, rewinds, true));
    if (member->client.kafka)
        member->revoked = member->must_rejoin = member->must_leave = true;
    return NULL;
}

static void hand_over(struct member *member) {
    close_assignment(member);
    if (!request_rewinds(member))
        return;
    release(member);
    if (member->must_leave)
        leave_group(member);
    if (member->must_rejoin)
        disconnect(member);
    member->must_rejoin = member->must_leave = false;
}

/* It comes last in a turn, since the process may have been suspended at any point of that. */
static void check_membership(struct member *member, const struct turn *turn) {
    if (member->must_rejoin)
        return;
    bool has_lapsed = !member->revoked && member->assigned && member->assigned->cnt &&
                      (turn->has_lapsed || claim_has_lapsed(&member->claim));
    if (has_lapsed)
        log_warn(member->client.entry->id,
                 "group %s: no commit has succeeded for %" PRId64 " ms, so this host joins again",
                 member->options->group_id, member->claim.session_ms);
    if (has_lapsed || rd_kafka_fatal_error(member->client.kafka, NULL, 0))
        member->revoked = member->must_rejoin = true;
}

static void take_part(struct member *member, struct turn *turn) {
    if (member->offered && !member->revoked)
        take_offer(member);
    commit_handled(member);
    if (member->awaited && member->awaited->cnt && !member->revoked)
        take_unclaimed(member);
    set_paused(member, turn->pauses);
    turn->set = read_message_set(member);
    if (!member->revoked)
        review(member, !turn->set);
    check_membership(member, turn);
}

void member_turn(struct member *member, struct turn *turn) {
    struct client *client = &member->client;
    note_handled(member, turn);
    if (!client->kafka)
        set_failure(member, join(member));
    if (turn->releases)
        hand_over(member);
    if (client->kafka)
        take_part(member, turn);
    else
        error_free(interrupt_wait(NULL, -1, 0, REQUEST_MS, NULL));
    if (turn->rewinds)
        turn->rewind_error = rewind_group(member, turn->rewinds);
    turn->revoked = member->revoked;
    turn->assignment = member->assignment;
    turn->limits = claim_limits(&member->claim);
    turn->rest_ms = claim_rest_ms(&member->claim, PAUSE_AFTER_MS);
    turn->lag = member->lag;
    const struct error *failure = member->damage ? member->damage : member->failure;
    failure = failure ? failure : member->refusal;
    turn->last_error = failure ? error_copy(failure) : client_last_error(client);
}

void member_leave(struct member *member, const struct turn *turn) {
    note_handled(member, turn);
    member->leaving = true;
    close_assignment(member);
    request_rewinds(member);
    if (!member->client.kafka)
        return;
    if (member->revoked || member->offered)
        release(member);
    leave_group(member);
    disconnect(member);
}
