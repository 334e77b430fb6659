/* The loop's side of a group member. It hands the member one turn at a time, keeps the message sets
 * until their events are handled, and gives partitions up only when none of their events is in use:
 * else this host could apply an old change after the next owner has applied a newer one. While
 * any is in use, the fence holds the host to the member's claim (claim.h). */
#include "consumers/kafka/input/input.h"

#include "consumers/kafka/input/member.h"
#include "consumers/kafka/input/registry.h"
#include "runtime/loop/timer.h"
#include "runtime/loop/worker.h"

enum {
    MOST_MESSAGE_BYTES = 8 << 20,
    MOST_MESSAGES = 100000,
    RECALL_MS = 10,
};

struct kafka_input {
    struct input input;
    struct input_options options;
    struct origin origin;
    struct member *member;
    struct worker *worker;
    struct timer *timer;
    struct timer *lapse;
    struct fence *fence;

    struct job job;
    struct turn turn;
    bool turn_is_out;
    bool revoked;
    bool has_lapsed; /* its events were dropped, and the partitions have yet to be released */
    struct claim_limits limits;
    int64_t fenced_lapse_ms; /* of the limits that the timers are set to */
    uint64_t member_lag;
    struct error *last_error;

    struct list given; /* message sets that the subscription has read to their end, oldest first */
    struct list waiting; /* the message sets after those; it may have read some of the first */
    size_t bytes;        /* of both lists */
    size_t messages;
    struct event event;
    rd_kafka_topic_partition_list_t *handled; /* since the last turn */
    struct list rewinds;                      /* struct input_rewind, for the next turn */
    struct list turn_rewinds;                 /* those of the turn that is out */

    void (*closed)(void *data);
    void *closed_data;
};

static struct kafka_input *self_of(struct input *input) {
    return CONTAINER_OF(input, struct kafka_input, input);
}

static struct message_set *first_of(const struct list *sets) {
    return list_empty(sets) ? NULL : CONTAINER_OF(sets->next, struct message_set, link);
}

static bool is_full(const struct kafka_input *self) {
    return self->bytes >= MOST_MESSAGE_BYTES || self->messages >= MOST_MESSAGES;
}

static void update_fence(struct kafka_input *self) {
    const struct message_set *first = first_of(&self->waiting);
    bool is_in_use = !list_empty(&self->given) || (first && first->handled < first->given);
    struct claim_limits limits =
        is_in_use && !self->closed ? self->limits : (struct claim_limits){0};
    if (limits.lapse_ms == self->fenced_lapse_ms)
        return;
    self->fenced_lapse_ms = limits.lapse_ms;
    fence_set(self->fence, limits.fence);
    int64_t left_ms = limits.lapse_ms - fence_now_ms();
    if (limits.lapse_ms)
        timer_start(self->lapse, left_ms > 0 ? (uint64_t)left_ms : 0);
    else
        timer_stop(self->lapse);
}

static bool withholds(struct input *input) {
    struct kafka_input *self = self_of(input);
    return self->revoked || self->has_lapsed ||
           (self->limits.lapse_ms && fence_now_ms() >= self->limits.lapse_ms);
}

static void drop(struct kafka_input *self, struct message_set *set) {
    self->bytes -= set->chunk->records.size;
    self->messages -= set->count;
    message_set_free(set);
}

static void drop_all(struct kafka_input *self) {
    list_move(&self->given, &self->waiting);
    LIST_EACH (link, &self->given) {
        drop(self, CONTAINER_OF(link, struct message_set, link));
    }
    update_fence(self);
}

/* Takes `error`. */
static void answer_rewinds(struct list *rewinds, struct error *error) {
    while (!list_empty(rewinds)) {
        struct input_rewind *rewind = CONTAINER_OF(list_pop(rewinds), struct input_rewind, link);
        rewind->done(rewind, error_copy(error));
    }
    error_free(error);
}

/* While partitions wait to be released, no turn begins until the batches end. A batch must
 * therefore not wait for a turn. */
static struct error *check_takes_turns(const struct kafka_input *self) {
    return self->revoked || self->closed
               ? error_new(ERROR_UNAVAILABLE, "this host is handing its partitions over")
               : NULL;
}

static void add_rewinds_to_turn(struct kafka_input *self) {
    self->turn.rewinds = rd_kafka_topic_partition_list_new(0);
    LIST_EACH (link, &self->rewinds) {
        registry_parse_offsets(CONTAINER_OF(link, struct input_rewind, link)->offsets,
                               self->turn.rewinds);
    }
    list_move(&self->turn_rewinds, &self->rewinds);
}

static void start_turn(struct kafka_input *self, bool releases) {
    timer_stop(self->timer);
    self->turn = (struct turn){.handled = self->handled, .releases = releases};
    self->turn.pauses = is_full(self);
    self->turn.has_lapsed = self->has_lapsed;
    if (!list_empty(&self->rewinds))
        add_rewinds_to_turn(self);
    self->handled = rd_kafka_topic_partition_list_new(0);
    self->turn_is_out = true;
    worker_submit(self->worker, &self->job);
}

static void release_when_idle(struct kafka_input *self) {
    if (!self->options.recall(self->options.data)) {
        timer_start(self->timer, RECALL_MS);
        return;
    }
    drop_all(self);
    self->revoked = self->has_lapsed = false;
    start_turn(self, true);
}

/* The member would say so too, but its turn may be waiting for the brokers until the fence ends a
 * host that has no batch running. */
static void on_lapse(void *data) {
    struct kafka_input *self = data;
    if (!self->options.recall(self->options.data)) {
        timer_start(self->lapse, RECALL_MS);
        return;
    }
    drop_all(self);
    self->has_lapsed = true;
}

static void on_timer(void *data) {
    start_turn(data, false);
}

static void take_turn(struct job *job) {
    struct kafka_input *self = CONTAINER_OF(job, struct kafka_input, job);
    member_turn(self->member, &self->turn);
}

static void leave(struct job *job) {
    struct kafka_input *self = CONTAINER_OF(job, struct kafka_input, job);
    member_leave(self->member, &self->turn);
}

static void on_left(struct job *job) {
    struct kafka_input *self = CONTAINER_OF(job, struct kafka_input, job);
    drop_all(self);
    rd_kafka_topic_partition_list_destroy(self->turn.handled);
    rd_kafka_topic_partition_list_destroy(self->handled);
    member_destroy(self->member);
    worker_destroy(self->worker);
    timer_destroy(self->timer);
    timer_destroy(self->lapse);
    fence_destroy(self->fence);
    error_free(self->last_error);
    free((char *)self->options.group_id);
    self->closed(self->closed_data);
    free(self);
}

static void start_leaving(struct kafka_input *self) {
    self->job = (struct job){.work = leave, .done = on_left};
    start_turn(self, false);
}

static void on_turn(struct job *job) {
    struct kafka_input *self = CONTAINER_OF(job, struct kafka_input, job);
    struct turn *turn = &self->turn;
    struct message_set *set = turn->set;
    bool was_withholding = withholds(&self->input);
    rd_kafka_topic_partition_list_destroy(turn->handled);
    error_free(self->last_error);
    self->last_error = turn->last_error;
    self->member_lag = turn->lag;
    self->revoked = turn->revoked;
    self->limits = turn->limits;
    self->input.assignment = turn->assignment;
    self->turn_is_out = false;
    update_fence(self);
    if (turn->rewinds)
        rd_kafka_topic_partition_list_destroy(turn->rewinds);
    answer_rewinds(&self->turn_rewinds, turn->rewind_error);
    if (self->revoked)
        answer_rewinds(&self->rewinds, check_takes_turns(self));
    if (set) {
        list_append(&self->waiting, &set->link);
        self->bytes += set->chunk->records.size;
        self->messages += set->count;
    }
    if (self->closed) {
        start_leaving(self);
        return;
    }
    if (self->revoked)
        release_when_idle(self);
    else if (is_full(self))
        timer_start(self->timer, (uint64_t)turn->rest_ms);
    else
        start_turn(self, false);
    if (set || was_withholding)
        self->options.wake(self->options.data);
}

static void note_offset(struct kafka_input *self, const struct receipt *receipt) {
    rd_kafka_topic_partition_t like = {(char *)receipt->topic, .partition = receipt->partition};
    offsets_set(self->handled, &like, receipt->offset + 1);
}

/* Passes `*events` of what was given, and the messages without an event around them. */
static void pass_in(struct kafka_input *self, struct message_set *set, size_t *events) {
    for (; set->handled < set->given; set->handled++) {
        const struct receipt *receipt = &set->receipts[set->handled], *next = receipt + 1;
        if (receipt->has_event && !*events)
            return;
        *events -= receipt->has_event;
        if (!*events || set->handled + 1 == set->given || next->topic != receipt->topic ||
            next->partition != receipt->partition)
            note_offset(self, receipt);
    }
}

static void pass(struct kafka_input *self, size_t events) {
    LIST_EACH (link, &self->given) {
        struct message_set *set = CONTAINER_OF(link, struct message_set, link);
        pass_in(self, set, &events);
        if (set->handled < set->count)
            break;
        drop(self, set);
    }
    if (list_empty(&self->given) && !list_empty(&self->waiting))
        pass_in(self, first_of(&self->waiting), &events);
    update_fence(self);
    if (!self->turn_is_out && !self->revoked && !is_full(self))
        start_turn(self, false);
}

/* Adds to `*events` those of the message set that are given and not handled, up to `sequence`. */
static bool count_to(const struct message_set *set, uint64_t sequence, size_t *events) {
    for (size_t i = set->handled; i < set->given; i++) {
        *events += set->receipts[i].has_event;
        if (set->receipts[i].sequence == sequence)
            return true;
    }
    return false;
}

static void handled(struct input *input, uint64_t sequence) {
    struct kafka_input *self = self_of(input);
    size_t events = 0;
    bool found = false;
    LIST_EACH (link, &self->given) {
        found = found || count_to(CONTAINER_OF(link, struct message_set, link), sequence, &events);
    }
    if (found ||
        (!list_empty(&self->waiting) && count_to(first_of(&self->waiting), sequence, &events)))
        pass(self, events);
}

/* A change's `transaction` is named for `sequence - ordinal`, and its cursor for `sequence`. */
static const struct event *give(struct kafka_input *self, struct message_set *set,
                                uint64_t sequence) {
    update_fence(self);
    chunk_next(&set->cursor);
    struct event *event = &self->event;
    *event = set->cursor.event;
    const struct transaction *transaction = &event->transaction;
    event->in_snapshot = false;
    event->sequence = sequence;
    event->ordinal = sequence - (transaction->xid ? transaction->xid : transaction->position);
    if (!event->lsn) /* SQLite's positions are no LSNs */
        event->transaction.position = 0;
    return event;
}

static const struct event *next(struct input *input) {
    struct kafka_input *self = self_of(input);
    for (struct message_set *set; (set = first_of(&self->waiting));) {
        while (set->given < set->count) {
            const struct receipt *receipt = &set->receipts[set->given++];
            if (receipt->has_event)
                return give(self, set, receipt->sequence);
        }
        list_append(&self->given, list_pop(&self->waiting));
    }
    pass(self, 0);
    return NULL;
}

static void add_first_offsets(const struct message_set *set,
                              rd_kafka_topic_partition_list_t *offsets) {
    for (size_t i = set->handled; i < set->given; i++) {
        const struct receipt *receipt = &set->receipts[i];
        if (i > set->handled && receipt[-1].topic == receipt->topic &&
            receipt[-1].partition == receipt->partition)
            continue;
        rd_kafka_topic_partition_t like = {(char *)receipt->topic, .partition = receipt->partition};
        if (!offsets_find(offsets, &like))
            offsets_add(offsets, &like, receipt->offset);
    }
}

static void write_offsets(struct input *input, struct buffer *out) {
    struct kafka_input *self = self_of(input);
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(0);
    LIST_EACH (link, &self->given) {
        add_first_offsets(CONTAINER_OF(link, struct message_set, link), offsets);
    }
    if (!list_empty(&self->waiting))
        add_first_offsets(first_of(&self->waiting), offsets);
    registry_write_offsets(out, offsets);
    rd_kafka_topic_partition_list_destroy(offsets);
}

static struct error *request_rewind(struct input *input, struct input_rewind *rewind) {
    struct kafka_input *self = self_of(input);
    rd_kafka_topic_partition_list_t *offsets = rd_kafka_topic_partition_list_new(0);
    bool is_valid = registry_parse_offsets(rewind->offsets, offsets);
    rd_kafka_topic_partition_list_destroy(offsets);
    if (!is_valid)
        return error_new(ERROR_INVALID, "the offsets are not as ctx.offsets gave them");
    TRY(check_takes_turns(self));
    list_append(&self->rewinds, &rewind->link);
    return NULL;
}

static uint64_t lag(struct input *input) {
    struct kafka_input *self = self_of(input);
    uint64_t count = self->member_lag;
    LIST_EACH (link, &self->waiting) {
        const struct message_set *set = CONTAINER_OF(link, struct message_set, link);
        count += set->count - set->given;
    }
    return count;
}

static const struct error *last_error(struct input *input) {
    return self_of(input)->last_error;
}

static void close_input(struct input *input, void (*closed)(void *data), void *data) {
    struct kafka_input *self = self_of(input);
    self->closed = closed;
    self->closed_data = data;
    answer_rewinds(&self->rewinds, check_takes_turns(self));
    update_fence(self);
    if (!self->turn_is_out)
        start_leaving(self);
}

static struct error *open_input(struct entry *from, const struct input_options *options,
                                struct input **input) {
    struct fence *fence;
    TRY(fence_create(&fence));
    struct kafka_input *self = memory_alloc(sizeof *self);
    self->fence = fence;
    self->input = (struct input){
        .origin = &self->origin,
        .next = next,
        .withholds = withholds,
        .handled = handled,
        .write_offsets = write_offsets,
        .rewind = request_rewind,
        .lag = lag,
        .last_error = last_error,
        .close = close_input,
    };
    self->options = *options;
    self->options.group_id = text_copy(options->group_id);
    self->origin =
        (struct origin){.source_id = from->id, .generation = from->generation, .has_lsn = true};
    self->member = member_create(from, &self->options);
    self->worker = worker_create("kafka-input");
    self->timer = timer_create_for(on_timer, self);
    self->lapse = timer_create_for(on_lapse, self);
    self->job = (struct job){.work = take_turn, .done = on_turn};
    self->handled = rd_kafka_topic_partition_list_new(0);
    start_turn(self, false);
    *input = &self->input;
    return NULL;
}

const struct upstream kafka_upstream = {.open_input = open_input};

static struct error *create(struct entry *entry) {
    return client_validate(entry, &member_role);
}

static void check_brokers(struct entry *entry, struct check *check) {
    client_check(entry, &member_role, check);
}

const struct kind kafka_input_kind = {
    .name = "cdc.kafka.input",
    .schema = "consumers/kafka/input/schema.lua",
    .tier = TIER_SERVICE,
    .create = create,
    .check = check_brokers,
};
