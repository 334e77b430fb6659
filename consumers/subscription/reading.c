/* Fills the queue from the journal or an input, and moves the checkpoint as it empties. */
#include "consumers/subscription/engine.h"
#include "consumers/subscription/inspector.h"
#include "consumers/subscription/shaping.h"
#include "runtime/log/log.h"

enum {
    EVENTS_PER_TURN = 100000, /* so that a filter which passes nothing does not hold the loop */
    STALL_INITIAL_MS = 200,
    STALL_MAX_MS = 5000,
};

unsigned reading_ops(const struct subscription *subscription) {
    const struct view *view = subscription->options.view;
    unsigned ops = view ? view->ops : subscription->policy.ops, named = subscription->options.ops;
    return named ? named | (ops & OP_BIT(OP_SCHEMA)) : ops;
}

bool reading_wants(void *data, const struct relation *relation) {
    const struct subscription_options *options = &((struct subscription *)data)->options;
    return (!options->view || options->view->name_of(options->view, relation)) &&
           (!options->consumer->wants || options->consumer->wants(options->data, relation));
}

struct error *reading_open(struct subscription *subscription, struct checkpoint from, unsigned ops,
                           struct reader **reader) {
    struct reader_options options = {
        .start = checkpoint_read_point(from),
        .ops = ops,
        .wants = reading_wants,
        .wake = engine_schedule,
        .data = subscription,
    };
    return reader_open(subscription->source, &options, reader);
}

static bool has_time(struct subscription *subscription, size_t *read) {
    if (++*read > EVENTS_PER_TURN)
        engine_schedule(subscription);
    return *read <= EVENTS_PER_TURN;
}

static bool input_event_wanted(struct subscription *subscription, const struct event *event) {
    struct reading *reading = &subscription->reading;
    if (event->op == OP_GAP)
        return true;
    if (event->op != OP_SNAPSHOT && !(OP_BIT(event->op) & reading_ops(subscription)))
        return false;
    if (reading->known_serial != event->relation->serial + 1) {
        reading->known_serial = event->relation->serial + 1;
        reading->known_wanted = reading_wants(subscription, event->relation);
    }
    return reading->known_wanted;
}

/* Marks the newest item as the last of its transaction, unless the dispatcher has it already. */
static void end_transaction(struct subscription *subscription) {
    const struct queue *queue = &subscription->queue;
    if (queue->end > subscription->dispatcher.end)
        queue_at(queue, queue->end - 1)->event.ends_transaction = true;
}

static void read_input(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    const struct event *event;
    for (size_t read = 0; delivery_has_room(subscription) && has_time(subscription, &read) &&
                          (event = reading->input->next(reading->input));) {
        if (input_event_wanted(subscription, event))
            queue_add(&subscription->queue, NULL, event, 0);
        end_transaction(subscription);
        reading->sequence = event->sequence;
    }
    delivery_admit(subscription, true);
}

/* Notes that a transaction ends at `sequence`, and that no wanted event lies between the last one
 * read and there. Reading moves up to it, but not past `limit`. */
static void reach_boundary(struct subscription *subscription, uint64_t sequence, uint64_t limit) {
    struct reading *reading = &subscription->reading;
    if (sequence < reading->sequence)
        return;
    if (limit > reading->sequence)
        reading->sequence = sequence < limit ? sequence : limit;
    reading->between_transactions = true;
    end_transaction(subscription);
    delivery_admit(subscription, true);
}

/* The next event, which stays the next until `reading->next` is cleared. */
static const struct event *peek(struct subscription *subscription, uint64_t limit) {
    struct reading *reading = &subscription->reading;
    const struct event *event = reading->next ? reading->next : reader_next(reading->journal);
    reading->next = event;
    if (event && event->op == OP_GAP)
        reach_boundary(subscription, reading->sequence, limit);
    else if (event)
        reach_boundary(subscription, event->sequence - event->ordinal - 1, limit);
    else if (reader_caught_up(reading->journal))
        reach_boundary(subscription, reader_point(reading->journal).sequence, limit);
    return event;
}

/* The parts of an event that are not to come: those before the checkpoint, and skipped ones. */
static uint64_t parts_done(const struct subscription *subscription, const struct event *event) {
    const struct record *record = &subscription->record;
    uint64_t done = event->sequence == record->checkpoint.sequence ? record->checkpoint.part : 0;
    const struct view *view = subscription->options.view;
    for (uint64_t part; view && record->skipped_events &&
                        (part = view->next_part(view, event, done)) &&
                        skipped_includes(record, event, part);)
        done = part;
    return done;
}

/* Whether the event goes to the consumer. `item` is the event after shaping, or NULL if that
 * dropped it. */
static bool is_item(const struct subscription *subscription, const struct event *event,
                    const struct event *item) {
    return item && OP_BIT(item->op) & reading_ops(subscription) &&
           !skipped_includes(&subscription->record, event, 0) &&
           !backfill_withholds(subscription, event);
}

/* Queues an event, or returns false if it must wait. For a transactional consumer, the newest item
 * is kept from the dispatcher until the next event shows whether it ends its transaction. */
static bool take_item(struct subscription *subscription, const struct event *event) {
    struct reading *reading = &subscription->reading;
    const struct consumer *consumer = subscription->options.consumer;
    if (reading->gathering && consumer->gather) {
        reading->gathered++;
        reading->gathering = consumer->gather(subscription->options.data, event);
        return true;
    }
    if (subscription->policy.transactional && letters_hold(&subscription->aside.letters, event, 0))
        return dead_letters_take(subscription, event);
    if (subscription->policy.transactional)
        delivery_admit(subscription, false);
    if (!delivery_has_room(subscription) || (consumer->gather && queue_size(&subscription->queue)))
        return false;
    queue_add(&subscription->queue, subscription->options.view, event,
              parts_done(subscription, event));
    reading->gathering = consumer->gather;
    return true;
}

/* The last event that may be read. */
static uint64_t prepare_limit(struct subscription *subscription) {
    struct inspector *inspector = subscription->inspector;
    uint64_t limit = backfill_prepare(subscription);
    uint64_t inspected = inspector ? inspector->limit(inspector) : UINT64_MAX;
    return inspected < limit ? inspected : limit;
}

/* Backfills and dead letters can add to the queue only between transactions. During a backlog the
 * queue may fill inside a transaction every time, which would starve them. So while they have work,
 * a read that begins inside a transaction stops at its end. */
static void read_journal(struct subscription *subscription, uint64_t limit) {
    struct reading *reading = &subscription->reading;
    bool stops_at_boundary =
        (subscription->backfilling || dead_letters_need_review(subscription)) &&
        !reading->between_transactions;
    const struct event *event;
    for (size_t read = 0; has_time(subscription, &read) && (event = peek(subscription, limit));) {
        if (stops_at_boundary && reading->between_transactions) {
            engine_schedule(subscription);
            break;
        }
        const struct event *item = event;
        if (event->op == OP_GAP || event->sequence > limit ||
            (reading->shaping && !shaping_take(subscription, event, &item)) ||
            (is_item(subscription, event, item) && !take_item(subscription, item)))
            break;
        reading->sequence = event->sequence;
        reading->between_transactions = false;
        reading->next = NULL;
        if (event->op == OP_SCHEMA) {
            shaping_follow_schema(subscription, event);
            if (subscription->inspector)
                subscription->inspector->read_schema(subscription->inspector, event);
            limit = prepare_limit(subscription);
        } else {
            repair_follow_change(subscription, event);
        }
    }
    /* The last item waits until what follows it shows whether it ends its transaction. */
    bool is_fetching = shaping_is_fetching(subscription);
    bool is_end_known = (reading->next && !is_fetching) || reader_error(reading->journal);
    if (!subscription->policy.transactional &&
        (is_end_known || subscription->options.consumer->gather))
        delivery_admit(subscription, true);
    if (reading->next || reader_caught_up(reading->journal) || reader_error(reading->journal))
        reading->gathering = is_fetching;
}

bool reading_caught_up(const struct subscription *subscription) {
    return subscription->reading.between_transactions &&
           subscription->reading.sequence >= source_head(subscription->source);
}

/* Each version of a table has a serial of its own. */
static uint64_t hash_tables(const struct relations *tables) {
    uint64_t hash = 0;
    for (size_t i = 0; i < tables->count; i++)
        hash = hash * 31 + tables->items[i]->serial + 1;
    return hash;
}

bool reading_passed_backlog(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    struct backlog *backlog = &reading->backlog;
    if (reading_caught_up(subscription))
        return true;
    if (backlog->is_measured &&
        (!reading->between_transactions || reading->sequence < backlog->end))
        return false;
    uint64_t hash = hash_tables(source_tables(subscription->source));
    if (backlog->is_measured && backlog->tables_hash == hash)
        return true;
    *backlog = (struct backlog){true, source_head(subscription->source), hash};
    return false;
}

/* A consumer that pulls finds its changes and gaps itself, but its plan needs the schema events. */
static void read_schema_events(struct subscription *subscription) {
    const struct event *event;
    for (size_t read = 0;
         has_time(subscription, &read) && (event = reader_next(subscription->reading.journal));)
        if (event->op == OP_SCHEMA)
            repair_follow_schema(subscription, event);
}

static struct error *start_reading(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    struct checkpoint from = subscription->record.checkpoint;
    reading->delivers = engine_delivers(subscription);
    reading->sequence = reading->started_after = checkpoint_read_point(from).sequence;
    TRY(shaping_start(subscription));
    /* Under `where`, an update can become an insert or a delete. */
    unsigned ops = reading_ops(subscription) | (reading->shaping ? OP_BIT(OP_UPDATE) : 0);
    return reading_open(subscription, from, (reading->delivers ? ops : 0) | OP_BIT(OP_SCHEMA),
                        &reading->journal);
}

/* Reads the journal, and then lets dead letters and backfills add to the queue. A read error or a
 * gap is acted on only once everything before it has been handled. */
static struct error *read_source(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    if (!reading->journal)
        TRY(start_reading(subscription));
    uint64_t limit = prepare_limit(subscription);
    if (shaping_follow_edits(subscription))
        limit = prepare_limit(subscription);
    if (reading->delivers)
        read_journal(subscription, limit);
    else
        read_schema_events(subscription);
    if ((reading->between_transactions || !subscription->policy.transactional) &&
        subscription->dispatcher.end == subscription->queue.end &&
        dead_letters_need_review(subscription) && shaping_is_current(subscription))
        dead_letters_review(subscription);
    if (reading->delivers && reading->between_transactions && !reading->gathering &&
        !shaping_error(subscription))
        backfill_fill(subscription);
    if (subscription->dispatcher.first < subscription->dispatcher.end)
        return NULL;
    const struct event *gap = reading->next;
    if (gap && gap->op == OP_GAP)
        engine_lost(subscription, reader_gap_error(source_origin(subscription->source), gap),
                    gap->sequence);
    const struct error *error = shaping_error(subscription);
    return error_copy(error ? error : reader_error(reading->journal));
}

/* Reading has failed: it starts again after a while. */
static void stall(struct subscription *subscription, const struct error *error) {
    struct reading *reading = &subscription->reading;
    const char *known = subscription->record.error;
    if (!known || strcmp(known, error->message) != 0)
        log_warn(subscription->record.owner, "%s cannot read for now: %s", subscription->record.id,
                 error->message);
    engine_set_error(subscription, error->message);
    reading->restart = true;
    timer_start(subscription->stall, backoff_ms(STALL_INITIAL_MS, STALL_MAX_MS, ++reading->stalls));
}

void reading_fill(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    struct error *error = NULL;
    if (reading->input)
        read_input(subscription);
    else
        error = read_source(subscription);

    if (error && !(error_has_code(error, "CURSOR_EXPIRED") && lag_notice_expiry(subscription)))
        stall(subscription, error);
    error_free(error);
    if (reading->restart)
        return;
    reading_advance(subscription);
    if (subscription->record.error && reading->journal && !reading->next &&
        !queue_size(&subscription->queue) && reader_caught_up(reading->journal) &&
        !engine_backfills(subscription))
        delivery_reset_failures(subscription);
    if (reading->journal && reading->delivers != engine_delivers(subscription)) {
        reading->restart = true;
        engine_schedule(subscription);
    }
    if (subscription->inspector && !reading->restart && reading->between_transactions &&
        !queue_size(&subscription->queue) && !dispatcher_in_transaction(&subscription->dispatcher))
        subscription->inspector->at_rest(subscription->inspector, reading->sequence);
}

void reading_move_to(struct subscription *subscription, struct checkpoint checkpoint) {
    struct record *record = &subscription->record;
    struct input *input = subscription->reading.input;
    if (input) {
        input->handled(input, checkpoint.sequence);
    } else if (!checkpoint_before(checkpoint, record->checkpoint) &&
               !checkpoint_equal(checkpoint, record->checkpoint)) {
        record->checkpoint = checkpoint;
        skipped_forget_passed(record);
        saving_soon(subscription);
    }
}

static struct checkpoint checkpoint_after(const struct subscription *subscription,
                                          const struct queued *item) {
    bool is_partly_done = !item->ends_event && !item->event.in_snapshot;
    return (struct checkpoint){item->event.sequence, is_partly_done ? item->part : 0,
                               subscription->record.checkpoint.cutoff};
}

/* Notes the last change among the items that are handled for good, and moves past them all. */
static void commit_items(struct subscription *subscription) {
    const struct queue *queue = &subscription->queue;
    const struct dispatcher *dispatcher = &subscription->dispatcher;
    for (uint64_t number = dispatcher->checkpoint; number-- > queue->first;)
        if (!subscription->policy.pulls && !(dispatcher_item(dispatcher, number)->flags &
                                             (ITEM_BACKFILL | ITEM_SKIPPED | ITEM_REDRIVEN))) {
            subscription->record.acked = checkpoint_after(subscription, queue_at(queue, number));
            break;
        }
    reading_move_to(subscription,
                    checkpoint_after(subscription, queue_at(queue, dispatcher->checkpoint - 1)));
}

/* With nothing left to handle, the checkpoint also passes the events that were filtered out. */
static void pass_filtered(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    struct checkpoint end = {reading->sequence, 0, subscription->record.checkpoint.cutoff};
    if (reading->journal && reader_point(reading->journal).sequence == end.sequence)
        end.cutoff = reader_point(reading->journal).cutoff;
    if (reading->input ? end.sequence != 0 : reading->delivers)
        reading_move_to(subscription, end);
    if (reading->input)
        reading->sequence = 0;
}

void reading_advance(struct subscription *subscription) {
    struct queue *queue = &subscription->queue;
    const struct dispatcher *dispatcher = &subscription->dispatcher;
    if (dispatcher->checkpoint > queue->first)
        commit_items(subscription);
    dead_letters_advance(subscription);
    queue_remove(queue, dispatcher->first);
    shaping_save(subscription);
    backfill_advance(subscription);
    if (queue_size(queue) || dispatcher_in_transaction(dispatcher))
        return;
    subscription->reading.gathered = 0;
    if (!subscription->reading.restart)
        pass_filtered(subscription);
}

void reading_stop(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    reading->restart = false;
    if (!subscription->source)
        return;
    if (subscription->inspector)
        subscription->inspector->interrupted(subscription->inspector);
    delivery_rewind(subscription);
    backfill_stop(subscription);
    shaping_stop(subscription);
    reader_close(reading->journal);
    collisions_free(&reading->collisions);
    *reading = (struct reading){.stalls = reading->stalls};
}
