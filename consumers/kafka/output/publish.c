#include "consumers/kafka/output/publish.h"

#include "consumers/kafka/format/compose.h"
#include "consumers/kafka/names.h"
#include "consumers/kafka/output/outbox.h"
#include "consumers/kafka/output/receipts.h"
#include "consumers/kafka/output/sweep.h"
#include "consumers/kafka/output/topics.h"
#include "consumers/subscription/naming.h"
#include "pipeline/event/chunk.h"
#include "runtime/base/clock.h"

/* The row that starts a table's backfill. It is named, so that it has the same mark in a retry. */
struct first_row {
    const char *mark; /* NULL until the row has come */
    int64_t time_us;
    uint64_t ordinal;
};

struct publishing {
    const struct entry *entry;
    struct wait_limit limit;
    struct publisher publisher;
    struct producer *producer;
    struct names layouts; /* by table */
    struct composed composed;
    struct buffer other_key;
    const cJSON *outbox_settings;
    struct outbox outbox;
    struct names first_rows; /* by table; none for a backfill that began before this host */
    bool backfill_has_rows;
    struct receipts receipts;
    int64_t now_us;
};

struct publishing *publish_create(const struct entry *entry, const struct entry *from,
                                  const atomic_bool *canceled) {
    const struct source *source = source_of(from);
    const char *slot = config_text(from->config, "slot_name");
    const struct source_traits *traits = source_traits(source);
    const char *engine = source_engine(source);
    struct publishing *publishing = memory_alloc(sizeof *publishing);
    publishing->entry = entry;
    publishing->outbox_settings = config_get(entry->config, "outbox");
    publishing->limit.canceled = canceled;
    publishing->publisher = (struct publisher){
        .topic_prefix = config_text(entry->config, "topic_prefix"),
        .connector = strcmp(engine, "postgres") == 0 ? "postgresql" : engine,
        .database = traits->database,
        .slot = slice_of(slot ? slot : ""),
        .has_lsn = traits->has_lsn,
        .schemas = config_flag(entry->config, "schemas"),
    };
    publishing->producer = producer_create(entry, publishing->limit, false);
    return publishing;
}

static void free_layout(void *layout) {
    layout_destroy(layout);
}

void publish_destroy(struct publishing *publishing) {
    producer_destroy(publishing->producer);
    names_free(&publishing->layouts, free_layout);
    names_free(&publishing->first_rows, free);
    composed_free(&publishing->composed);
    buffer_free(&publishing->other_key);
    outbox_free(&publishing->outbox);
    free(publishing->receipts.items);
    free(publishing);
}

struct error *publish_open(struct publishing *publishing) {
    return producer_open(publishing->producer);
}

void publish_close(struct publishing *publishing) {
    producer_close(publishing->producer);
}

/* Only a table's latest layout is kept. */
static struct layout *layout_of(struct publishing *publishing, struct relation *relation) {
    struct named *named = names_get(&publishing->layouts, relation->name);
    struct layout *layout = named->value;
    if (layout && layout->relation == relation)
        return layout;
    layout_destroy(layout);
    return named->value = layout_create(&publishing->publisher, relation,
                                        topic_of(publishing->entry, relation));
}

/* `extra` is one more header, or none. */
static struct outgoing message_of(struct publishing *publishing, struct layout *layout,
                                  const struct draft *draft, struct header extra) {
    struct composed *composed = &publishing->composed;
    compose_message(composed, layout, draft);
    return (struct outgoing){
        .topic = layout->topic,
        .key = buffer_slice(&composed->key),
        .value = buffer_slice(&composed->value),
        .headers = {extra,
                    {HEADER_TABLE, buffer_slice(&layout->table_header)},
                    {HEADER_EXACT, buffer_slice(&composed->exact_header)},
                    {HEADER_SLOT, publishing->publisher.slot},
                    {HEADER_IDENTITIES, buffer_slice(&layout->identities_header)}},
    };
}

/* The tombstone lets compaction remove the key. It has a table only if it can stand for a delete.
 */
static struct error *send_with_tombstone(struct publishing *publishing, struct outgoing message,
                                         bool taken[2]) {
    TRY(producer_send(publishing->producer, &message, &taken[0]));
    message.value = (struct slice){0};
    message.headers[2] =
        (struct header){HEADER_PREFIX, slice_of(publishing->publisher.topic_prefix)};
    if (!message.key.size)
        message.headers[1] = message.headers[2] = (struct header){0};
    return producer_send(publishing->producer, &message, &taken[1]);
}

static struct error *send_draft(struct publishing *publishing, struct layout *layout,
                                const struct draft *draft, struct header other_key, bool *taken) {
    struct outgoing message = message_of(publishing, layout, draft, other_key);
    if (draft->op == OP_DELETE)
        return send_with_tombstone(publishing, message, taken);
    return producer_send(publishing->producer, &message, taken);
}

static void need_topic(struct publishing *publishing, const char *topic) {
    const cJSON *config = publishing->entry->config;
    struct topic_plan plan = {
        .partitions = (int)config_integer(config, "partitions"),
        .replicas = (int)config_integer(config, "replication_factor"),
    };
    producer_need_topic(publishing->producer, topic, &plan);
}

static struct error *need_table_topic(struct publishing *publishing, struct layout *layout) {
    if (!layout->owns_topic)
        TRY(topic_check_owner(publishing->entry, layout->relation, publishing->limit));
    layout->owns_topic = true;
    need_topic(publishing, layout->topic);
    return NULL;
}

/* A topic shows that it is compacted by refusing the truncate, which has no key. That needs no
 * right to read its settings, and is never out of date. All that came before is in the topic by
 * then. */
static struct error *send_truncate(struct publishing *publishing, struct layout *layout,
                                   const struct draft *draft, bool *taken) {
    struct error *error =
        taken[1] ? NULL : send_draft(publishing, layout, draft, (struct header){0}, taken);
    if (!taken[1] && !error_has_code(error, PRODUCER_NEEDS_KEY))
        return error;
    error_free(error);
    if (taken[2])
        return NULL;
    bool complete;
    TRY(producer_resume(publishing->producer));
    TRY(sweep_topic(publishing->producer, publishing->entry, layout, publishing->limit, &complete));
    struct header mark = {HEADER_TRUNCATE,
                          slice_of(complete ? TRUNCATE_COMPLETE : TRUNCATE_PARTIAL)};
    struct outgoing message = message_of(publishing, layout, draft, mark);
    message.key = compose_truncate_key(&publishing->publisher);
    message.has_partition = true;
    return send_with_tombstone(publishing, message, taken + 1);
}

static struct header key_header(struct publishing *publishing, struct layout *layout,
                                const char *name, struct slice row, struct slice fallback) {
    buffer_clear(&publishing->other_key);
    layout_fit(layout, row, (struct slice){0});
    compose_key(&publishing->other_key, layout, row, fallback);
    return (struct header){name, buffer_slice(&publishing->other_key)};
}

static struct error *send_key_change(struct publishing *publishing, struct layout *layout,
                                     struct draft create, bool *taken) {
    struct slice before = create.before, after = create.after;
    struct draft removal = create;
    removal.op = OP_DELETE;
    removal.after = create.before = (struct slice){0};
    create.op = OP_INSERT;
    TRY(send_draft(publishing, layout, &removal,
                   key_header(publishing, layout, "__debezium.newkey", after, before), taken));
    return send_draft(publishing, layout, &create,
                      key_header(publishing, layout, "__debezium.oldkey", before, before),
                      taken + 2);
}

/* Debezium's `source.snapshot`. */
static const char *mark_of(struct publishing *publishing, const struct event *row,
                           enum item_end end) {
    struct first_row *first = names_get(&publishing->first_rows, row->relation->name)->value;
    if (first && !first->mark) {
        const char *mark = publishing->backfill_has_rows ? "first_in_data_collection" : "first";
        *first = (struct first_row){mark, row->transaction.time_us, row->ordinal};
    }
    publishing->backfill_has_rows = true;
    if (end >= ENDS_TABLE)
        return end == ENDS_BACKFILL ? "last" : "last_in_data_collection";
    bool is_first =
        first && first->time_us == row->transaction.time_us && first->ordinal == row->ordinal;
    return is_first ? first->mark : "true";
}

static void begin_backfill(struct publishing *publishing, const struct relations *tables) {
    publishing->backfill_has_rows = false;
    for (size_t i = 0; i < tables->count; i++) {
        struct named *named = names_get(&publishing->first_rows, tables->items[i]->name);
        free(named->value);
        named->value = memory_alloc(sizeof(struct first_row));
    }
}

static struct error *send_routed(struct publishing *publishing, struct layout *layout,
                                 const struct event *event, bool *taken) {
    struct outgoing message;
    if (!outbox_routes(event))
        return NULL;
    TRY(outbox_compose(&publishing->outbox, publishing->outbox_settings, layout, event, &message));
    return producer_send(publishing->producer, &message, taken);
}

static struct error *send_event(struct publishing *publishing, const struct event *event,
                                enum item_end end, struct slice fetched, bool *taken) {
    struct layout *layout = layout_of(publishing, event->relation);
    struct draft draft = {
        .event = event,
        .op = event->op,
        .before = event->before,
        .after = event->after,
        .snapshot = event->op == OP_SNAPSHOT ? mark_of(publishing, event, end) : "false",
        .now_us = publishing->now_us,
    };
    struct error *error;
    bool is_routed = outbox_is_table(publishing->outbox_settings, event->relation);
    if (is_routed) {
        error = send_routed(publishing, layout, event, taken);
    } else if (compose_changes_key(layout, event)) {
        draft.fetched = fetched;
        error = send_key_change(publishing, layout, draft, taken);
    } else if (event->op == OP_TRUNCATE) {
        error = send_truncate(publishing, layout, &draft, taken);
    } else {
        error = send_draft(publishing, layout, &draft, (struct header){0}, taken);
    }
    if (!error_has_code(error, PRODUCER_TOO_LARGE))
        return error;
    struct buffer row = {0};
    event_describe(&row, event);
    error = error_wrap(error, "%s makes a message of %zu bytes", buffer_text(&row),
                       is_routed ? publishing->outbox.value.size : publishing->composed.value.size);
    buffer_free(&row);
    return error;
}

static struct error *create_topics(struct publishing *publishing, const struct batch *batch) {
    const struct relation *seen = NULL;
    TRY(producer_open(publishing->producer));
    for (size_t i = 0; i < batch->count; i++) {
        struct relation *relation = batch->events[i].relation;
        if (!outbox_is_table(publishing->outbox_settings, relation)) {
            if (relation != seen)
                TRY(need_table_topic(publishing, layout_of(publishing, relation)));
        } else if (outbox_routes(&batch->events[i])) {
            TRY(outbox_route(&publishing->outbox, publishing->outbox_settings, &batch->events[i]));
            need_topic(publishing, buffer_text(&publishing->outbox.topic));
        }
        seen = relation;
    }
    return producer_create_topics(publishing->producer);
}

static struct error *send_events(struct publishing *publishing, const struct batch *batch,
                                 const struct fetched *fetched) {
    const struct event *events = batch->events;
    TRY(create_topics(publishing, batch));
    for (size_t i = 0, next_fetched = 0; i < batch->count; i++) {
        struct slice row = {0};
        if (next_fetched < fetched->count &&
            fetched->events[next_fetched].sequence == events[i].sequence)
            row = fetched->events[next_fetched++].after;
        TRY(send_event(publishing, &events[i], batch->ends[i], row,
                       publishing->receipts.items[i].taken));
    }
    return producer_flush(publishing->producer);
}

struct error *publish_batch(struct publishing *publishing, const struct batch *batch,
                            const struct fetched *fetched) {
    if (batch->kind == BATCH_SNAPSHOT_BEGIN)
        begin_backfill(publishing, batch->tables);
    receipts_align(&publishing->receipts, batch);
    publishing->now_us = clock_wall_us();
    for (struct error *error; (error = send_events(publishing, batch, fetched));) {
        producer_close(publishing->producer);
        if (!error_has_code(error, PRODUCER_REPACK))
            return error;
        error_free(error);
    }
    receipts_drop(&publishing->receipts, batch->count);
    return NULL;
}
