/* Fills the queue from the journal, a snapshot or an input; moves the position as it empties. */
#include <openssl/sha.h>

#include "modules/subscription/engine.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"

enum {
    EVENTS_PER_TURN = 100000, /* so that a filter which passes nothing does not hold the loop */
    STALL_INITIAL_MS = 200,
    STALL_MAX_MS = 5000,
    BRIDGE_POLL_MS = 20,
};

/* Above the ordinal of any row, so that a backfill's truncates have cursors of their own. */
#define TRUNCATE_ORDINAL ((uint64_t)1 << 40)

static unsigned wanted_ops(const struct subscription *subscription) {
    const struct subscription_options *options = &subscription->options;
    return options->view ? options->view->ops : options->consumer->ops;
}

bool reading_wants(void *data, const struct relation *relation) {
    const struct subscription_options *options = &((struct subscription *)data)->options;
    return (!options->view || options->view->name_of(options->view, relation)) &&
           (!options->consumer->wants || options->consumer->wants(options->data, relation));
}

static bool snapshot_wants_table(void *data, const struct relation *relation) {
    const cJSON *tables = ((struct subscription *)data)->reading.tables;
    return (!tables || config_includes(tables, relation->name)) && reading_wants(data, relation);
}

struct error *reading_open(struct subscription *subscription, struct position from,
                           struct reader **reader) {
    struct reader_options options = {
        .start = position_place(from),
        .ops = wanted_ops(subscription) | (subscription->options.refreshes ? OP_BIT(OP_SCHEMA) : 0),
        .wants = reading_wants,
        .wake = engine_schedule,
        .data = subscription,
    };
    return reader_open(subscription->source, &options, reader);
}

static bool has_room(const struct subscription *subscription) {
    return !queue_full(&subscription->queue, subscription->options.batch_size,
                       subscription->options.batch_bytes);
}

/* Whether to read another event in this turn. */
static bool may_read(struct subscription *subscription, size_t *read) {
    if (++*read <= EVENTS_PER_TURN)
        return has_room(subscription);
    engine_schedule(subscription);
    return false;
}

static void move_to(struct subscription *subscription, struct position position) {
    struct input *input = subscription->reading.input;
    if (input) {
        input->handled(input, position.sequence);
    } else if (!position_before(position, subscription->record.position) &&
               !position_equal(position, subscription->record.position)) {
        subscription->record.position = position;
        saving_soon(subscription);
    }
}

static bool input_event_wanted(struct subscription *subscription, const struct event *event) {
    struct reading *reading = &subscription->reading;
    if (event->op == OP_GAP)
        return true;
    if (event->op != OP_SNAPSHOT && !(OP_BIT(event->op) & wanted_ops(subscription)))
        return false;
    if (reading->known_serial != event->relation->serial + 1) {
        reading->known_serial = event->relation->serial + 1;
        reading->known_wanted = reading_wants(subscription, event->relation);
    }
    return reading->known_wanted;
}

static void fill_from_input(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    const struct event *event;
    for (size_t read = 0;
         may_read(subscription, &read) && (event = reading->input->next(reading->input));) {
        if (input_event_wanted(subscription, event))
            queue_add(&subscription->queue, subscription->options.view, event, 0);
        reading->has_end = true;
        reading->end.sequence = event->sequence;
    }
}

/* What was read before a failure is delivered first. */
static struct error *check_reader(const struct subscription *subscription,
                                  const struct reader *reader) {
    return queue_size(&subscription->queue) ? NULL : error_copy(reader_error(reader));
}

/* A default, a new name or a conversion gives the old rows values, and the database sends none. */
static bool may_rewrite_rows(const struct event *schema) {
    for (size_t i = 0; !schema->dropped && i < schema->relation->column_count; i++) {
        const struct column *now = &schema->relation->columns[i];
        const struct column *was =
            schema->previous ? relation_column(schema->previous, now->name) : NULL;
        if (!was || strcmp(was->type, now->type) != 0)
            return true;
    }
    return false;
}

/* The need is in the record before the position passes the event, so no crash parts them. */
static void refresh_after(struct subscription *subscription, const struct event *schema) {
    struct record *record = &subscription->record;
    struct reading *reading = &subscription->reading;
    if (!may_rewrite_rows(schema) || (record->snapshot && !record->snapshot_tables) ||
        !record_list_add(&record->snapshot_tables, schema->relation->name))
        return;
    if (!record->snapshot)
        record->snapshot = SNAPSHOT_ROWS;
    reading->catch_up_to = source_head(subscription->source);
    /* A snapshot that is open was asked for without this table. */
    reading->restart = reading->phase != PHASE_LIVE;
    log_info(record->owner, "%s has new columns, so %s gets its rows again", schema->relation->name,
             record->id);
    saving_soon(subscription);
    engine_schedule(subscription);
}

static struct error *fill_from_journal(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    const struct position from = subscription->record.position;
    if (!reading->journal) {
        TRY(reading_open(subscription, from, &reading->journal));
        reading->catch_up_to = source_head(subscription->source);
    }
    const struct consumer *consumer = subscription->options.consumer;
    bool gathers = consumer->gather && reading->phase == PHASE_LIVE;
    const struct event *event;
    for (size_t read = 0;
         may_read(subscription, &read) && (event = reader_next(reading->journal));) {
        if (gathers && event->op != OP_GAP && queue_size(&subscription->queue)) {
            reading->gathered++;
            gathers = consumer->gather(subscription->options.data, event);
            if (!gathers)
                break;
            continue;
        }
        if (reading->phase == PHASE_BRIDGING && event->op != OP_GAP &&
            event->transaction.position >= reading->floor) {
            reading->phase = PHASE_BRIDGED;
            engine_schedule(subscription);
            return NULL;
        }
        if (event->op == OP_SCHEMA && subscription->options.refreshes) {
            refresh_after(subscription, event);
            continue;
        }
        queue_add(&subscription->queue, subscription->options.view, event,
                  event->sequence == from.sequence ? from.part : 0);
        if (event->op == OP_GAP)
            return NULL;
    }
    reading->has_end = !reader_error(reading->journal);
    if (reading->has_end)
        reading->end = position_of(reader_place(reading->journal));
    reading->gathering = gathers && reading->has_end && queue_size(&subscription->queue) &&
                         has_room(subscription) && !reader_caught_up(reading->journal);
    return check_reader(subscription, reading->journal);
}

static struct error *bridge(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    TRY(fill_from_journal(subscription));
    if (reading->phase != PHASE_BRIDGING || queue_size(&subscription->queue) ||
        !reader_caught_up(reading->journal))
        return NULL;
    TRY(check_reader(subscription, reading->snapshot));
    if (source_position(subscription->source) >= reading->floor) {
        reading->phase = PHASE_BRIDGED;
        engine_schedule(subscription);
    } else {
        timer_start(subscription->backoff, BRIDGE_POLL_MS);
    }
    return NULL;
}

static void on_start_stored(void *data, struct error *error) {
    struct subscription *subscription = data;
    if (subscription->reading.phase != PHASE_STORING)
        error_free(error);
    else if (error)
        reading_stall(subscription, error);
    else
        subscription->reading.phase = PHASE_BRIDGED;
}

static struct error *open_snapshot(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    const char *tables = subscription->record.snapshot_tables;
    if (tables)
        TRY(json_parse(slice_of(tables), &reading->tables));
    struct reader_options options = {
        .snapshot = true,
        .wants = snapshot_wants_table,
        .wake = engine_schedule,
        .data = subscription,
    };
    TRY(reader_open(subscription->source, &options, &reading->snapshot));
    reading->phase = PHASE_OPENING;
    engine_schedule(subscription);
    return NULL;
}

static struct error *await_floor(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    const struct event *begin = reader_next(reading->snapshot);
    if (!begin)
        return check_reader(subscription, reading->snapshot);
    struct place place = reader_place(reading->snapshot);
    reading->begin = *begin;
    reading->begin.chunk = NULL;
    reading->floor = place.floor;
    relations_add_all(&reading->snapshot_tables, reader_snapshot_tables(reading->snapshot));
    reading->phase = PHASE_BRIDGING;
    if (!subscription->record.placed) {
        engine_place(subscription, position_of(place));
        reading->phase = PHASE_STORING;
        saving_now(subscription, on_start_stored, subscription);
    }
    engine_schedule(subscription);
    return NULL;
}

static void begin_rows(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    reader_close(reading->journal);
    reading->journal = NULL;
    reading->phase = PHASE_ROWS;
    log_info(subscription->record.owner, "the snapshot for %s begins", subscription->record.id);
    queue_add(&subscription->queue, NULL, &reading->begin, 0);
    if (subscription->record.snapshot != SNAPSHOT_BACKFILL ||
        !(wanted_ops(subscription) & OP_BIT(OP_TRUNCATE)))
        return;
    const struct relations *tables = &reading->snapshot_tables;
    for (size_t i = 0; i < tables->count; i++) {
        struct event truncate = reading->begin;
        truncate.op = OP_TRUNCATE;
        truncate.relation = tables->items[i];
        truncate.ordinal = TRUNCATE_ORDINAL + i;
        truncate.in_snapshot = true;
        queue_add(&subscription->queue, subscription->options.view, &truncate, 0);
    }
}

static char *row_digest(const struct event *row) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)row->after.data, row->after.size, digest);
    struct buffer text = {0};
    buffer_put_hex(&text, (struct slice){(const char *)digest, sizeof digest});
    buffer_put_hex(&text, slice_of(row->relation->name));
    buffer_put_byte(&text, '.');
    return buffer_take(&text);
}

void reading_skip_row(struct subscription *subscription, const struct event *row) {
    char *digest = row_digest(row);
    record_list_add(&subscription->record.skipped_rows, digest);
    free(digest);
}

static bool was_skipped(const struct subscription *subscription, const struct event *event) {
    if (!subscription->record.skipped_rows || event->op != OP_SNAPSHOT)
        return false;
    char *digest = row_digest(event);
    bool found = strstr(subscription->record.skipped_rows, digest);
    free(digest);
    return found;
}

static struct error *fill_from_snapshot(struct subscription *subscription) {
    struct reader *reader = subscription->reading.snapshot;
    const struct event *event;
    for (size_t read = 0; may_read(subscription, &read) && (event = reader_next(reader));) {
        if (!was_skipped(subscription, event))
            queue_add(&subscription->queue, subscription->options.view, event, 0);
        if (event->op == OP_SNAPSHOT_END)
            break;
    }
    return check_reader(subscription, reader);
}

/* An open snapshot holds up the database, so the long part of catching up comes before it. */
static bool snapshot_is_due(const struct subscription *subscription) {
    const struct record *record = &subscription->record;
    const struct reading *reading = &subscription->reading;
    uint64_t goal = reading->journal ? reading->catch_up_to : source_head(subscription->source);
    return record->snapshot &&
           (!record->placed || position_place(record->position).sequence >= goal);
}

static struct error *fill(struct subscription *subscription) {
    if (subscription->reading.phase != PHASE_LIVE && !subscription->reading.snapshot)
        reading_stop(subscription);
    switch (subscription->reading.phase) {
    case PHASE_LIVE:
        return snapshot_is_due(subscription) ? open_snapshot(subscription)
                                             : fill_from_journal(subscription);
    case PHASE_OPENING:
        return await_floor(subscription);
    case PHASE_BRIDGING:
        return bridge(subscription);
    case PHASE_BRIDGED:
        begin_rows(subscription);
        return NULL;
    case PHASE_ROWS:
        return fill_from_snapshot(subscription);
    case PHASE_STORING:
        break;
    }
    return NULL;
}

void reading_fill(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    struct error *error = NULL;
    reading->has_end = reading->gathering = false;
    if (reading->input)
        fill_from_input(subscription);
    else
        error = fill(subscription);

    if (error_has_code(error, "CURSOR_EXPIRED") && lag_notice_expiry(subscription)) {
        error_free(error);
    } else if (error) {
        reading_stall(subscription, error);
    } else if (reading->has_end && !queue_size(&subscription->queue)) {
        move_to(subscription, reading->end);
        if (reading->phase == PHASE_LIVE && !reading->input && snapshot_is_due(subscription))
            engine_schedule(subscription);
        else if (subscription->record.error && reading->journal && reading->phase == PHASE_LIVE &&
                 reader_caught_up(reading->journal))
            delivery_forgive(subscription);
    }
}

struct position reading_position_after(const struct subscription *subscription, size_t count) {
    const struct queue *queue = &subscription->queue;
    size_t next = queue->first + count;
    if (subscription->reading.phase == PHASE_ROWS)
        return subscription->record.position;
    if (next == queue->count && subscription->reading.has_end)
        return subscription->reading.end;
    uint64_t sequence = queue->events[next - 1].sequence;
    bool partly = next < queue->count && queue->events[next].sequence == sequence;
    return (struct position){sequence, partly ? queue->parts[next - 1] : 0,
                             subscription->record.position.floor};
}

static void end_snapshot(struct subscription *subscription) {
    struct record *record = &subscription->record;
    record->snapshot = SNAPSHOT_NONE;
    free(record->snapshot_tables);
    record->snapshot_tables = NULL;
    free(record->skipped_rows);
    record->skipped_rows = NULL;
    subscription->reading.restart = true;
    saving_now(subscription, NULL, NULL);
    log_info(record->owner, "the snapshot for %s is complete", record->id);
}

void reading_handled(struct subscription *subscription, size_t count) {
    if (queue_front(&subscription->queue)->op == OP_SNAPSHOT_END)
        end_snapshot(subscription);
    move_to(subscription, reading_position_after(subscription, count));
    queue_remove(&subscription->queue, count);
    subscription->reading.gathered = 0;
}

void reading_stall(struct subscription *subscription, struct error *error) {
    struct reading *reading = &subscription->reading;
    const char *known = subscription->record.error;
    if (!known || strcmp(known, error->message) != 0)
        log_warn(subscription->record.owner, "%s cannot read for now: %s", subscription->record.id,
                 error->message);
    engine_set_error(subscription, error->message);
    error_free(error);
    reading->restart = true;
    timer_start(subscription->backoff,
                backoff_ms(STALL_INITIAL_MS, STALL_MAX_MS, ++reading->stalls));
    engine_schedule(subscription);
}

void reading_release_snapshot(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    if (!reading->snapshot || subscription->queue.ops & OP_BIT(OP_SNAPSHOT_END))
        return;
    reader_close(reading->snapshot);
    reading->snapshot = NULL;
    log_warn(subscription->record.owner,
             "%s has failed for longer than retry.snapshot_hold, so its snapshot lets go of the "
             "database, and begins again once the batch is through",
             subscription->record.id);
}

void reading_stop(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    reading->restart = false;
    if (!subscription->source)
        return;
    queue_clear(&subscription->queue);
    reader_close(reading->journal);
    reader_close(reading->snapshot);
    relations_free(&reading->snapshot_tables);
    cJSON_Delete(reading->tables);
    *reading = (struct reading){.stalls = reading->stalls};
    subscription->delivery.blocked = false;
    subscription->delivery.suspects = 0;
}
