#include "consumers/kafka/output/output.h"

#include "consumers/kafka/output/outbox.h"
#include "consumers/kafka/output/publish.h"
#include "consumers/kafka/output/topics.h"
#include "consumers/kafka/producer.h"
#include "consumers/shape/rules.h"
#include "consumers/subscription/consumer_entry.h"
#include "runtime/entry/check.h"
#include "runtime/log/log.h"
#include "runtime/loop/worker.h"

enum {
    /* Messages flow while a batch is written, and only its end waits for the brokers: so batches
     * are large, and that wait is rare. */
    BATCH_EVENTS_AT_MOST = 16384,
    BATCH_BYTES = 2 << 20,
    DRAIN_MS = 3000,
};

struct output {
    struct consumer_entry lifecycle;
    struct worker *worker; /* NULL while the entry is idle */
    struct publishing *publishing;
    struct topic_claims claims;
    atomic_bool canceled;

    struct job opening;
    struct job sending;
    struct job closing;
    const struct batch *batch;
    struct fetched fetched;
    struct error *result;
};

static void end_batch(struct output *output, struct error *error) {
    for (size_t i = 0; i < output->fetched.count; i++)
        buffer_free(&output->fetched.rows[i]);
    free(output->fetched.rows);
    free(output->fetched.events);
    output->fetched = (struct fetched){0};
    if (error && error->retryable)
        error_with_code(error, CONSUMER_OUTAGE);
    subscription_delivered(output->lifecycle.subscription, output->batch, error, 0);
}

static void send_batch(struct job *job) {
    struct output *output = CONTAINER_OF(job, struct output, sending);
    output->result = publish_batch(output->publishing, output->batch, &output->fetched);
}

static void on_sent(struct job *job) {
    struct output *output = CONTAINER_OF(job, struct output, sending);
    end_batch(output, output->result);
}

static void on_fetched(void *data, struct error *error) {
    struct output *output = data;
    if (error)
        end_batch(output, error_wrap(error, "cannot read a moved row's TOASTed values"));
    else
        worker_submit(output->worker, &output->sending);
}

static void deliver(void *data, const struct batch *batch) {
    struct output *output = data;
    struct fetched *fetched = &output->fetched;
    output->batch = batch;
    struct error *clash =
        topic_claims_check(&output->claims, output->lifecycle.entry,
                           source_tables(source_of(output->lifecycle.from)), batch);
    if (clash) {
        end_batch(output, clash);
        return;
    }
    for (size_t i = 0; i < batch->count; i++) {
        if (!publish_needs_fetch(&batch->events[i]))
            continue;
        if (!fetched->events)
            fetched->events = memory_resize(NULL, batch->count - i, sizeof *fetched->events);
        fetched->events[fetched->count++] = batch->events[i];
    }
    if (!fetched->count) {
        on_fetched(output, NULL);
        return;
    }
    fetched->rows = memory_alloc(fetched->count * sizeof *fetched->rows);
    source_fetch(source_of(output->lifecycle.from), fetched->events, fetched->rows, fetched->count,
                 on_fetched, output);
}

static struct consumer_policy policy(void *data) {
    return (struct consumer_policy){
        .ops = OPS_CHANGES,
        .batch_size = BATCH_EVENTS_AT_MOST,
        .batch_bytes = BATCH_BYTES,
        .halves = true,
        .refreshes = config_flag(((struct output *)data)->lifecycle.entry->config, "refresh"),
    };
}

static bool feeds_copies(void *data, const struct relation *relation) {
    const cJSON *config = ((struct output *)data)->lifecycle.entry->config;
    return !outbox_is_table(config_get(config, "outbox"), relation);
}

/* If this fails, the first batch tries again and fails with the same error. */
static void open_producer(struct job *job) {
    struct output *output = CONTAINER_OF(job, struct output, opening);
    struct error *error = publish_open(output->publishing);
    if (error)
        log_error(output->lifecycle.entry->id, "%s", error->message);
    error_free(error);
}

static void on_producer_opened(struct job *job) {
    (void)job;
}

static void close_producer(struct job *job) {
    publish_close(CONTAINER_OF(job, struct output, closing)->publishing);
}

static void on_producer_closed(struct job *job) {
    struct output *output = CONTAINER_OF(job, struct output, closing);
    publish_destroy(output->publishing);
    worker_destroy(output->worker);
    output->worker = NULL;
    consumer_entry_released(&output->lifecycle);
}

static void prepare(struct consumer_entry *lifecycle) {
    struct output *output = CONTAINER_OF(lifecycle, struct output, lifecycle);
    output->canceled = false;
    output->worker = worker_create("kafka-output");
    output->publishing = publish_create(lifecycle->entry, lifecycle->from, &output->canceled);
    worker_submit(output->worker, &output->opening);

    char *id = text_format("kafka:%s", lifecycle->entry->name);
    struct subscription_options options = consumer_entry_options(lifecycle);
    options.id = id;
    consumer_entry_prepared(lifecycle, NULL, &options);
    free(id);
}

static void cancel(struct consumer_entry *lifecycle) {
    CONTAINER_OF(lifecycle, struct output, lifecycle)->canceled = true;
}

static void release(struct consumer_entry *lifecycle) {
    struct output *output = CONTAINER_OF(lifecycle, struct output, lifecycle);
    worker_submit(output->worker, &output->closing);
}

static const struct consumer_steps steps = {
    .consumer =
        &(const struct consumer){
            .kind = "kafka", .policy = policy, .deliver = deliver, .feeds_copies = feeds_copies},
    .prepare = prepare,
    .abort = cancel,
    .drain_ms = DRAIN_MS,
    .release = release,
};

static struct error *create(struct entry *entry) {
    TRY(client_validate(entry, &producer_role));
    struct output *output = memory_alloc(sizeof *output);
    consumer_entry_init(&output->lifecycle, entry, &steps);
    output->opening = (struct job){.work = open_producer, .done = on_producer_opened};
    output->sending = (struct job){.work = send_batch, .done = on_sent};
    output->closing = (struct job){.work = close_producer, .done = on_producer_closed};
    return NULL;
}

static void destroy(struct entry *entry) {
    struct output *output = entry->instance;
    consumer_entry_free(&output->lifecycle);
    topic_claims_free(&output->claims);
    free(output);
}

static void status(struct entry *entry, struct json_writer *json) {
    json_text_field(json, "from", ((struct output *)entry->instance)->lifecycle.from->id);
}

static void check_entry(struct entry *entry, struct check *check) {
    struct output *output = entry->instance;
    const struct relations *captured = source_tables(source_of(output->lifecycle.from));
    check_problem(check, outbox_check(config_get(entry->config, "outbox"), captured));
    check_problem(check, rules_check(config_get(entry->config, "tables"), captured, NULL, NULL));
    client_check(entry, &producer_role, check);
}

const struct kind kafka_output_kind = {
    .name = "cdc.kafka.output",
    .schema = "consumers/kafka/output/schema.lua",
    .tier = TIER_CONSUMER,
    .create = create,
    .start = consumer_entry_start,
    .stop = consumer_entry_stop,
    .destroy = destroy,
    .status = status,
    .check = check_entry,
};
