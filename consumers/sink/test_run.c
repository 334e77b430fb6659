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

struct test_run {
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
    struct test_run *test = data;
    struct error *failure = test->failure ? test->failure : error_copy(error_wrap(error, "close"));
    const char *trace = error_detail(failure, "traceback");
    if (!failure)
        control_note(test->call, "the script handled %zu events from the %zu changes in %s",
                     test->handled, test->saved.count, test->path);
    /* A new error, because whatever code the script gave its own, this is a plain failure. */
    control_finish(test->call, failure ? error_new(failure->kind, "%s%s%s", failure->message,
                                                   trace ? "\n" : "", trace ? trace : "")
                                       : NULL);
    error_free(failure);
    error_free(error);
    handler_destroy(test->handler);
    queue_free(&test->queue);
    batch_items_free(&test->items);
    relations_free(&test->snapshot_tables);
    shaper_free(&test->shaper);
    saved_free(&test->saved);
    table_filter_free(&test->filter);
    free(test);
}

static void end(struct test_run *test, struct error *failure) {
    test->failure = failure;
    handler_close(test->handler, on_closed, test);
}

static bool next_is_row(const struct test_run *test, size_t index) {
    return index < test->saved.count && test->saved.events[index].op == OP_SNAPSHOT;
}

static void list_snapshot_tables(struct test_run *test) {
    relations_free(&test->snapshot_tables);
    for (size_t i = test->next; next_is_row(test, i); i++) {
        struct relation *relation = test->saved.events[i].relation;
        if (!table_filter_passes(&test->filter, relation))
            continue;
        relation = shaper_definition(&test->shaper, relation);
        if (!relations_find(&test->snapshot_tables, relation->schema, relation->table))
            relations_add(&test->snapshot_tables, relation);
    }
}

static bool has_op(const struct test_run *test, enum op op) {
    return test->ops ? op == OP_SNAPSHOT || config_includes(test->ops, op_name(op))
                     : op != OP_MESSAGE;
}

/* A test has no database from which to fetch the values that an update left out. So the event is
 * shaped as it would be after a fetch that found no row. */
static struct error *queue_saved(struct test_run *test, struct event event) {
    enum shaped shaped = SHAPED_KEPT;
    if (event.op != OP_MESSAGE && !table_filter_passes(&test->filter, event.relation))
        return NULL;
    if (test->shaper.rules.tables)
        TRY(shaper_apply(&test->shaper, &event, UNCHANGED_NEVER, &shaped));
    if (shaped == SHAPED_KEPT && has_op(test, event.op))
        queue_add(&test->queue, test->filter.view, &event, 0);
    return NULL;
}

/* A batch has one origin, and is all inside a snapshot or all outside. */
static void fill_queue(struct test_run *test) {
    const struct saved *saved = &test->saved;
    for (test->first = test->next;
         !test->failure && test->next < saved->count &&
         queue_size(&test->queue) < test->batch_size &&
         next_is_row(test, test->next) == test->in_snapshot &&
         saved->lines[test->next].origin == saved->lines[test->first].origin;
         test->next++)
        test->failure = error_wrap(queue_saved(test, saved->events[test->next]), "%s:%zu",
                                   test->path, saved->lines[test->next].number);
}

/* False when there is none left. */
static bool make_batch(struct test_run *test) {
    struct queue *queue = &test->queue;
    test->batch = (struct batch){.view = test->filter.view};
    while (!queue_size(queue)) {
        if (next_is_row(test, test->next) != test->in_snapshot) {
            test->in_snapshot = !test->in_snapshot;
            if (test->in_snapshot)
                list_snapshot_tables(test);
            test->batch.kind = test->in_snapshot ? BATCH_SNAPSHOT_BEGIN : BATCH_SNAPSHOT_END;
            test->batch.tables = &test->snapshot_tables;
            test->batch.origin = test->saved.lines[test->next - !test->in_snapshot].origin;
            return true;
        }
        if (test->next == test->saved.count)
            return false;
        fill_queue(test);
        if (test->failure)
            return false;
    }
    test->batch.origin = test->saved.lines[test->first].origin;
    for (uint64_t number = queue->first;
         number < queue->end && test->batch.count < test->batch_size; number++) {
        queue_at(queue, number)->end = ENDS_TRANSACTION;
        batch_add(&test->batch, &test->items, queue_at(queue, number));
    }
    return true;
}

static struct error *locate(const struct test_run *test, struct error *error) {
    if (!test->batch.count)
        return error;
    size_t first = test->saved.lines[test->first].number;
    size_t last = test->saved.lines[test->next - 1].number;
    return first == last ? error_wrap(error, "%s:%zu", test->path, first)
                         : error_wrap(error, "%s:%zu-%zu", test->path, first, last);
}

static void on_handled(void *data, struct error *error) {
    struct test_run *test = data;
    test->handled += test->batch.count;
    queue_remove(&test->queue, test->queue.first + test->batch.count);
    if (!error && make_batch(test))
        handler_deliver(test->handler, &test->batch, on_handled, test);
    else
        end(test, error ? locate(test, error) : test->failure);
}

static void on_started(void *data, struct error *error) {
    struct test_run *test = data;
    test->filter.narrowed = handler_take_tables(test->handler);
    on_handled(test, error);
}

static void on_canceled(struct control_call *call) {
    struct test_run *test = call->data;
    handler_abort(test->handler, error_new(ERROR_CANCELED, "interrupted"));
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
    struct test_run *test = call->data = memory_alloc(sizeof *test);
    call->canceled = on_canceled;
    test->call = call;
    test->path = json_get_text(call->params, "events");
    test->batch_size = (size_t)config_integer(entry->config, "batch_size");
    test->handler = handler_create(entry, NULL);
    table_filter_init(&test->filter, entry->config,
                      upstream_view(host_entry(config_text(entry->config, "from"))));
    test->ops = config_get(entry->config, "ops");
    test->shaper.rules = (struct rules){.tables = config_get(entry->config, "tables"),
                                        .known = cJSON_CreateObject(),
                                        .captured = &test->saved.relations,
                                        .wants = table_filter_wants,
                                        .data = &test->filter};
    error = saved_read(&test->saved, test->path);
    if (error || (error = table_filter_admit_all(&test->filter, &test->saved.relations)))
        end(test, error);
    else
        handler_start(test->handler, on_started, test);
}

int sink_test_main(const struct invocation *call) {
    if (!json_get_text(call->params, "events"))
        return command_exit(usage_error("test needs --events FILE, saved from `moontail tail`"));
    struct host_plan plan = {
        .manifest = call->manifest, .temporary_state = true, .tiers = TIERS_THROUGH(TIER_RESOURCE)};
    return command_exit(control_host(&plan, "test", call->params));
}
