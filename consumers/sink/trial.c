/* `moontail test`: a sink's script on saved events, with its grants and limits, and with no source
 * and no checkpoint. */
#include "consumers/shape/shaper.h"
#include "consumers/sink/grants.h"
#include "consumers/sink/handler.h"
#include "consumers/sink/saved.h"
#include "consumers/sink/sink.h"
#include "consumers/subscription/queue.h"
#include "runtime/commands/client.h"
#include "runtime/entry/host.h"

struct trial {
    struct control_call *call;
    const char *path;
    size_t batch_size;
    struct table_filter filter;
    struct shaper shaper;
    const cJSON *ops;
    struct handler *handler;
    struct saved saved;
    size_t next;  /* the first event that is not queued yet */
    size_t first; /* and the first that is */
    struct queue queue;
    struct batch batch;
    struct batch_items items;
    struct relations snapshot_tables;
    bool in_snapshot;
    size_t handled;
    struct error *failure;
};

static void on_closed(void *data, struct error *error) {
    struct trial *trial = data;
    struct error *failure =
        trial->failure ? trial->failure : error_copy(error_wrap(error, "close"));
    const char *trace = error_detail(failure, "traceback");
    if (!failure)
        control_note(trial->call, "the script handled %zu events from the %zu changes in %s",
                     trial->handled, trial->saved.count, trial->path);
    /* A new error, because whatever code the script gave its own, this is a plain failure. */
    control_finish(trial->call, failure ? error_new(failure->kind, "%s%s%s", failure->message,
                                                    trace ? "\n" : "", trace ? trace : "")
                                        : NULL);
    error_free(failure);
    error_free(error);
    handler_destroy(trial->handler);
    queue_free(&trial->queue);
    batch_items_free(&trial->items);
    relations_free(&trial->snapshot_tables);
    shaper_free(&trial->shaper);
    saved_free(&trial->saved);
    table_filter_free(&trial->filter);
    free(trial);
}

static void end(struct trial *trial, struct error *failure) {
    trial->failure = failure;
    handler_close(trial->handler, on_closed, trial);
}

static bool next_is_row(const struct trial *trial, size_t index) {
    return index < trial->saved.count && trial->saved.events[index].op == OP_SNAPSHOT;
}

static void list_snapshot_tables(struct trial *trial) {
    relations_free(&trial->snapshot_tables);
    for (size_t i = trial->next; next_is_row(trial, i); i++) {
        struct relation *relation = trial->saved.events[i].relation;
        if (!table_filter_passes(&trial->filter, relation))
            continue;
        relation = shaper_definition(&trial->shaper, relation);
        if (!relations_find(&trial->snapshot_tables, relation->schema, relation->table))
            relations_add(&trial->snapshot_tables, relation);
    }
}

static bool has_op(const struct trial *trial, enum op op) {
    return trial->ops ? op == OP_SNAPSHOT || config_includes(trial->ops, op_name(op))
                      : op != OP_MESSAGE;
}

/* There is no database to fetch from, so an unchanged column counts as one whose row has gone. */
static struct error *queue_saved(struct trial *trial, struct event event) {
    enum shaped shaped = SHAPED_KEPT;
    if (event.op != OP_MESSAGE && !table_filter_passes(&trial->filter, event.relation))
        return NULL;
    if (trial->shaper.rules.tables)
        TRY(shaper_apply(&trial->shaper, &event, UNCHANGED_NEVER, &shaped));
    if (shaped == SHAPED_KEPT && has_op(trial, event.op))
        queue_add(&trial->queue, trial->filter.view, &event, 0);
    return NULL;
}

/* A batch has one origin, and is all inside a snapshot or all outside. */
static void fill_queue(struct trial *trial) {
    const struct saved *saved = &trial->saved;
    for (trial->first = trial->next;
         !trial->failure && trial->next < saved->count &&
         queue_size(&trial->queue) < trial->batch_size &&
         next_is_row(trial, trial->next) == trial->in_snapshot &&
         saved->lines[trial->next].origin == saved->lines[trial->first].origin;
         trial->next++)
        trial->failure = error_wrap(queue_saved(trial, saved->events[trial->next]), "%s:%zu",
                                    trial->path, saved->lines[trial->next].number);
}

/* False when there is none left. */
static bool make_batch(struct trial *trial) {
    struct queue *queue = &trial->queue;
    trial->batch = (struct batch){.view = trial->filter.view};
    while (!queue_size(queue)) {
        if (next_is_row(trial, trial->next) != trial->in_snapshot) {
            trial->in_snapshot = !trial->in_snapshot;
            if (trial->in_snapshot)
                list_snapshot_tables(trial);
            trial->batch.kind = trial->in_snapshot ? BATCH_SNAPSHOT_BEGIN : BATCH_SNAPSHOT_END;
            trial->batch.tables = &trial->snapshot_tables;
            trial->batch.origin = trial->saved.lines[trial->next - !trial->in_snapshot].origin;
            return true;
        }
        if (trial->next == trial->saved.count)
            return false;
        fill_queue(trial);
        if (trial->failure)
            return false;
    }
    trial->batch.origin = trial->saved.lines[trial->first].origin;
    for (uint64_t number = queue->first;
         number < queue->end && trial->batch.count < trial->batch_size; number++) {
        queue_at(queue, number)->end = ENDS_TRANSACTION;
        batch_add(&trial->batch, &trial->items, queue_at(queue, number));
    }
    return true;
}

static struct error *locate(const struct trial *trial, struct error *error) {
    if (!trial->batch.count)
        return error;
    size_t first = trial->saved.lines[trial->first].number;
    size_t last = trial->saved.lines[trial->next - 1].number;
    return first == last ? error_wrap(error, "%s:%zu", trial->path, first)
                         : error_wrap(error, "%s:%zu-%zu", trial->path, first, last);
}

static void on_handled(void *data, struct error *error) {
    struct trial *trial = data;
    trial->handled += trial->batch.count;
    queue_remove(&trial->queue, trial->queue.first + trial->batch.count);
    if (!error && make_batch(trial))
        handler_deliver(trial->handler, &trial->batch, on_handled, trial);
    else
        end(trial, error ? locate(trial, error) : trial->failure);
}

static void on_started(void *data, struct error *error) {
    struct trial *trial = data;
    trial->filter.narrowed = handler_take_tables(trial->handler);
    on_handled(trial, error);
}

static void on_canceled(struct control_call *call) {
    struct trial *trial = call->data;
    handler_abort(trial->handler, error_new(ERROR_CANCELED, "interrupted"));
}

static struct error *find_sink(const char *name, struct entry **entry) {
    TRY(error_with_code(host_find_entry(name, entry), "USAGE"));
    if ((*entry)->kind != &sink_kind)
        return usage_error("%s is a %s, and no sink", (*entry)->id, (*entry)->kind->name);
    return NULL;
}

void sink_test_handle(struct control_call *call) {
    struct entry *entry;
    struct error *error = find_sink(json_get_text(call->params, "sink"), &entry);
    if (error) {
        control_finish(call, error);
        return;
    }
    struct trial *trial = call->data = memory_alloc(sizeof *trial);
    call->canceled = on_canceled;
    trial->call = call;
    trial->path = json_get_text(call->params, "events");
    trial->batch_size = (size_t)config_integer(entry->config, "batch_size");
    trial->handler = handler_create(entry);
    table_filter_init(&trial->filter, entry->config,
                      upstream_view(host_entry(config_text(entry->config, "from"))));
    trial->ops = config_get(entry->config, "ops");
    trial->shaper.rules = (struct rules){.tables = config_get(entry->config, "tables"),
                                         .known = cJSON_CreateObject(),
                                         .captured = &trial->saved.relations,
                                         .wants = table_filter_wants,
                                         .data = &trial->filter};
    error = saved_read(&trial->saved, trial->path);
    if (error || (error = table_filter_admit_all(&trial->filter, &trial->saved.relations)))
        end(trial, error);
    else
        handler_start(trial->handler, on_started, trial);
}

int sink_test_main(const struct invocation *call) {
    if (!json_get_text(call->params, "events"))
        return command_exit(usage_error("test needs --events FILE, saved from `moontail tail`"));
    struct host_plan plan = {
        .manifest = call->manifest, .temporary_state = true, .tiers = TIERS_THROUGH(TIER_RESOURCE)};
    return command_exit(control_host(&plan, "test", call->params));
}
