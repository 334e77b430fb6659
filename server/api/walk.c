/* A walk reads a stretch of a journal through a filter, a slice on each turn of the loop, and
 * counts what passes. It serves whatever looks back from the head or ahead of a checkpoint: the
 * newest events, schema changes, and what a replay would do. native.d.lua describes its options. */
#include <sys/param.h>

#include "consumers/subscription/engine.h"
#include "pipeline/source/reader.h"
#include "runtime/entry/host.h"
#include "runtime/loop/timer.h"
#include "server/api/exchange.h"

enum { EVENTS_PER_TURN = 4096, LONGEST_WALK_MS = 3000, MOST_KEPT_BYTES = 4 << 20 };

struct walk {
    struct exchange *exchange;
    const char *subscription_id; /* it is looked up each time, since it may go */
    struct filter filter;        /* of the call's key; it has no `envelopes` if there is none */
    struct origin origin;
    struct cursor from, to;
    struct cursor gap; /* the last one that it has passed; `sequence` is 0 for none */
    bool reached_start;
    uint64_t count;

    /* The last `keep` items, as a ring: the cursor before each, and its JSON if that is asked for.
     */
    size_t keep;
    struct cursor *before;
    struct buffer *items;
    size_t item_bytes;
    uint64_t first_kept;

    struct reader *reader;
    struct timer *deadline;
    struct post turn;
};

static void write_cursor(struct json_writer *json, const char *name, struct cursor cursor) {
    char text[CURSOR_TEXT_SIZE];
    json_text_field(json, name, cursor_format(text, cursor).data);
}

static void drop_oldest(struct walk *walk) {
    struct buffer *item = &walk->items[walk->first_kept++ % walk->keep];
    walk->item_bytes -= item->size;
    buffer_free(item);
}

static void finish(struct walk *walk, bool complete, struct error *error) {
    struct json_writer json = {.out = &walk->exchange->output};
    json_open(&json, '{');
    json_integer_field(&json, "count", (int64_t)walk->count);
    json_integer_field(&json, "kept", (int64_t)(walk->count - walk->first_kept));
    json_boolean_field(&json, "complete", complete);
    json_boolean_field(&json, "reached_start", walk->reached_start);
    write_cursor(&json, "end", walk->to);
    write_cursor(&json, "first",
                 walk->keep && walk->count ? walk->before[walk->first_kept % walk->keep]
                                           : walk->to);
    if (walk->gap.sequence)
        write_cursor(&json, "gap", walk->gap);
    json_close(&json, '}');
    while (walk->keep && walk->first_kept < walk->count) {
        struct slice item = buffer_slice(&walk->items[walk->first_kept % walk->keep]);
        if (item.size)
            buffer_printf(json.out, "\n%.*s", (int)item.size, item.data);
        drop_oldest(walk);
    }
    reader_close(walk->reader);
    timer_destroy(walk->deadline);
    loop_unpost(&walk->turn);
    exchange_settle(walk->exchange, error);
    free(walk->before);
    free(walk->items);
    free(walk);
}

static const struct view *view_of(const struct walk *walk) {
    if (!walk->subscription_id)
        return walk->filter.envelopes ? &walk->filter.view : NULL;
    const struct subscription *subscription = subscription_find(walk->subscription_id);
    return subscription ? subscription_info(subscription).options->view : NULL;
}

static bool wants(void *data, const struct relation *relation) {
    const struct walk *walk = data;
    if (!walk->subscription_id)
        return !view_of(walk) || view_of(walk)->name_of(view_of(walk), relation);
    struct subscription *subscription = subscription_find(walk->subscription_id);
    return subscription && reading_wants(subscription, relation);
}

/* `part` is the part before the item's, or 0 for the event's first. */
static void take(struct walk *walk, const struct event *event, uint64_t part) {
    if (walk->keep && walk->count - walk->first_kept == walk->keep)
        drop_oldest(walk);
    size_t slot = walk->keep ? walk->count % walk->keep : 0;
    walk->count++;
    if (!walk->keep)
        return;
    walk->before[slot] =
        (struct cursor){walk->origin.journal, event->sequence - !part, part, false};
    if (!json_get_flag(walk->exchange->params, "changes"))
        return;
    change_write_json(&(struct json_writer){.out = &walk->items[slot]}, &walk->origin, event);
    walk->item_bytes += walk->items[slot].size;
    while (walk->item_bytes > MOST_KEPT_BYTES && walk->count - walk->first_kept > 1)
        drop_oldest(walk);
}

static void visit(struct walk *walk, const struct view *view, const struct event *event) {
    if (event->op == OP_GAP) {
        walk->gap = (struct cursor){.journal = walk->origin.journal, .sequence = event->sequence};
        if (json_get_flag(walk->exchange->params, "last_gap"))
            walk->to = walk->gap;
        /* A feed's page cannot cross a gap, so what came before it is of no use. */
        if (walk->filter.envelopes)
            walk->count = walk->first_kept = 0;
    } else if (!view) {
        take(walk, event, 0);
    } else {
        uint64_t part = event->sequence == walk->from.sequence ? walk->from.part : 0;
        uint64_t last = event->sequence == walk->to.sequence ? walk->to.part : 0;
        for (uint64_t next; (next = view->next_part(view, event, part)) && (!last || next <= last);
             part = next)
            take(walk, event, part);
    }
}

static void run(void *data) {
    struct walk *walk = data;
    const struct view *view =
        json_get_flag(walk->exchange->params, "changes") ? NULL : view_of(walk);
    for (int i = 0; i < EVENTS_PER_TURN; i++) {
        const struct event *event = reader_next(walk->reader);
        if (event && event->sequence <= walk->to.sequence) {
            visit(walk, view, event);
            continue;
        }
        if (event || reader_error(walk->reader) || reader_caught_up(walk->reader) ||
            reader_point(walk->reader).sequence >= walk->to.sequence)
            finish(walk, true, error_copy(reader_error(walk->reader)));
        return;
    }
    loop_post(&walk->turn);
}

static void on_turn(struct post *post) {
    run(CONTAINER_OF(post, struct walk, turn));
}

static void on_deadline(void *walk) {
    finish(walk, false, NULL);
}

static struct error *find_source(const struct exchange *exchange, struct source **source) {
    const char *id = json_get_text(exchange->params, "subscription");
    const struct subscription *subscription = id ? subscription_find(id) : NULL;
    if (exchange->call && !feed_ready(exchange->call->feed))
        return key_unavailable(exchange->call->key);
    if (subscription)
        *source = upstream_source(subscription_info(subscription).options->from);
    else if (!id && exchange->call)
        *source = exchange->call->feed->source;
    else
        *source = id ? NULL : source_of(host_entry(json_get_text(exchange->params, "source")));
    return *source ? source_check_open(*source)
                   : error_new(ERROR_CONFLICT, "it is not running, or reads from no journal");
}

/* A cursor whose events are gone stands for the oldest that is retained. */
static struct error *read_bound(const struct source *source, const char *text,
                                struct cursor *cursor) {
    struct cursor given;
    struct error *error = text ? source_parse_cursor(source, slice_of(text), &given) : NULL;
    bool is_gone = error_has_code(error, "CURSOR_EXPIRED") || error_has_code(error, "GAP");
    if (!is_gone)
        TRY(error);
    error_free(error);
    if (is_gone)
        cursor->sequence = source_tail(source);
    else if (text && given.in_snapshot)
        return error_new(ERROR_INVALID, "the cursor is a snapshot row's, and marks no change");
    else if (text)
        *cursor = given;
    return NULL;
}

static struct error *open_walk(struct walk *walk) {
    const cJSON *options = walk->exchange->params;
    const struct call *call = walk->exchange->call;
    struct source *source = NULL;
    TRY(find_source(walk->exchange, &source));
    walk->origin = *source_origin(source);
    walk->origin.source_id = json_get_text(options, "source");
    walk->from = (struct cursor){.journal = walk->origin.journal, .sequence = source_tail(source)};
    walk->to = (struct cursor){.journal = walk->origin.journal, .sequence = source_head(source)};
    TRY(read_bound(source, json_get_text(options, "after"), &walk->from));
    TRY(read_bound(source, json_get_text(options, "through"), &walk->to));
    uint64_t back = (uint64_t)json_get_integer(options, "back");
    walk->reached_start =
        !back || sequence_distance(walk->from.sequence, walk->to.sequence) <= back;
    if (!walk->reached_start)
        walk->from = (struct cursor){walk->origin.journal, walk->to.sequence - back, 0, false};
    /* The high bits of a sequence count gaps. So no event lies between the last gap and the head's
     * sequence with its low bits cleared, and a walk from there meets that gap first. */
    if (json_get_flag(options, "last_gap"))
        walk->from.sequence = walk->to.sequence >> SEQUENCE_GAP_SHIFT << SEQUENCE_GAP_SHIFT;

    struct reader_options reading = {
        .start = {walk->from.sequence - (walk->from.part != 0), 0},
        .ops = OPS_CHANGES | OP_BIT(OP_SCHEMA),
        .wants = wants,
        .wake = run,
        .data = walk,
    };
    walk->subscription_id = json_get_text(options, "subscription");
    if (walk->subscription_id) {
        reading.ops = reading_ops(subscription_find(walk->subscription_id));
    } else if (call) {
        walk->filter = filter_of_site(&call->feed->envelopes, call->site, false);
        walk->filter.permissions = call->key->permissions;
        filter_narrow(&walk->filter, json_get(options, "collections"),
                      json_get(options, "operations"));
        reading.ops = walk->filter.view.ops;
    }
    if (json_get_flag(options, "schema"))
        reading.ops = OP_BIT(OP_SCHEMA);
    return reader_open(source, &reading, &walk->reader);
}

static struct exchange *take_options(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    cJSON *options = exchange_to_tree(L, 2);
    cJSON_Delete(exchange->params);
    exchange->params = options;
    return exchange;
}

static int start_walk(lua_State *L) {
    struct exchange *exchange = take_options(L);
    struct walk *walk = memory_alloc(sizeof *walk);
    *walk = (struct walk){.exchange = exchange, .turn.run = on_turn};
    walk->keep = (size_t)json_get_integer(exchange->params, "keep");
    walk->before = memory_alloc((walk->keep + 1) * sizeof *walk->before);
    walk->items = memory_alloc((walk->keep + 1) * sizeof *walk->items);
    walk->deadline = timer_create_for(on_deadline, walk);
    timer_start(walk->deadline, LONGEST_WALK_MS);
    struct error *error = open_walk(walk);
    if (error)
        finish(walk, false, error);
    else
        run(walk);
    return exchange_await(L);
}

/* Where a replay would go */

static void settle_at(struct exchange *exchange, struct error *error, struct cursor target) {
    struct subscription *subscription =
        subscription_find(json_get_text(exchange->params, "subscription"));
    if (error && error_has_code(error, "CURSOR_EXPIRED")) {
        error->kind = ERROR_INVALID;
        error = error_with_code(error, "REPLAY_OUT_OF_RETENTION");
    } else if (!error && !subscription) {
        error = error_new(ERROR_NOT_FOUND, "there is no such subscription");
    } else if (!error) {
        struct subscription_info info = subscription_info(subscription);
        uint64_t head = source_head(subscription->source);
        struct cursor checkpoint = {.journal = source_origin(subscription->source)->journal,
                                    .sequence = info.resume.sequence + (info.resume_part != 0),
                                    .part = info.resume_part};
        struct json_writer json = {.out = &exchange->output};
        target.journal = checkpoint.journal;
        json_open(&json, '{');
        write_cursor(&json, "target", target);
        write_cursor(&json, "checkpoint", checkpoint);
        json_boolean_field(&json, "goes_back",
                           checkpoint_before((struct checkpoint){target.sequence, target.part, 0},
                                             subscription->record.checkpoint));
        json_boolean_field(&json, "precedes_gap", (target.sequence ^ head) >> SEQUENCE_GAP_SHIFT);
        json_close(&json, '}');
    }
    exchange_settle(exchange, error);
}

static void on_time_found(void *exchange, struct error *error, struct read_point point) {
    settle_at(exchange, error, (struct cursor){.sequence = point.sequence});
}

static int locate(lua_State *L) {
    struct exchange *exchange = take_options(L);
    const char *text = json_get_text(exchange->params, "cursor");
    const char *time = json_get_text(exchange->params, "occurred_after");
    struct source *source = NULL;
    int64_t time_us;
    exchange_try(L, find_source(exchange, &source));
    if (time && clock_parse(time, &time_us)) {
        source_find_time(source, time_us, on_time_found, exchange);
    } else {
        struct cursor target = {.sequence = source_tail(source)};
        struct error *error = text ? source_parse_cursor(source, slice_of(text), &target) : NULL;
        settle_at(exchange, error, target);
    }
    return exchange_await(L);
}

const luaL_Reg walk_functions[] = {{"walk", start_walk}, {"locate", locate}, {NULL, NULL}};
