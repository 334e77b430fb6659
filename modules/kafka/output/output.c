#include "modules/kafka/output/output.h"

#include "modules/kafka/output/publish.h"
#include "modules/kafka/output/topics.h"
#include "modules/kafka/producer.h"
#include "modules/subscription/subscription.h"
#include "runtime/entry/host.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"
#include "runtime/loop/worker.h"

enum {
    /* Messages flow while a batch is written, and only its end waits for the brokers: so batches
     * are large, and that wait is rare. */
    BATCH_EVENTS_AT_MOST = 16384,
    BATCH_BYTES = 2 << 20,
    DRAIN_MS = 3000,
};

struct output {
    struct entry *entry;
    struct entry *from;
    struct subscription *subscription;
    struct worker *worker; /* NULL unless it is running or winding down */
    struct publishing *publishing;
    struct topic_claims claims;
    struct timer *drain;
    atomic_bool canceled;
    bool winding_down;
    bool stopping;
    struct error *failure; /* why it is winding down, unless it is stopping */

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
    subscription_delivered(output->subscription, error, 0);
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
    struct error *clash = topic_claims_check(&output->claims, output->entry,
                                             source_tables(source_of(output->from)), batch);
    if (clash) {
        end_batch(output, clash);
        return;
    }
    output->batch = batch;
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
    source_fetch(source_of(output->from), fetched->events, fetched->rows, fetched->count,
                 on_fetched, output);
}

static const struct consumer consumer = {
    .kind = "kafka",
    .ops = OPS_CHANGES,
    .narrows = true,
    .deliver = deliver,
};

/* If this fails, the first batch tries again and fails with the same error. */
static void open_producer(struct job *job) {
    struct output *output = CONTAINER_OF(job, struct output, opening);
    struct error *error = publish_open(output->publishing);
    if (error)
        log_error(output->entry->id, "%s", error->message);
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
    timer_stop(output->drain);
    output->worker = NULL;
    if (output->stopping) {
        error_free(output->failure);
        entry_stopped(output->entry);
    } else {
        entry_failed(output->entry, output->failure);
    }
}

static void on_subscription_closed(void *data, struct error *error) {
    struct output *output = data;
    if (error)
        log_error(output->entry->id, "the last checkpoint: %s", error->message);
    error_free(error);
    worker_submit(output->worker, &output->closing);
}

static void wind_down(struct output *output, struct error *failure) {
    output->winding_down = true;
    output->failure = failure;
    timer_start(output->drain, DRAIN_MS);
    subscription_close(output->subscription, on_subscription_closed, output);
}

static void on_drain_over(void *data) {
    ((struct output *)data)->canceled = true;
}

static void on_opened(void *data, struct error *error) {
    struct output *output = data;
    if (error)
        wind_down(output, error);
    else
        entry_running(output->entry);
}

static struct error *create(struct entry *entry) {
    TRY(client_validate(entry, &producer_role));
    struct output *output = entry->instance = memory_alloc(sizeof *output);
    output->entry = entry;
    output->from = host_entry(config_text(entry->config, "from"));
    output->drain = timer_create_for(on_drain_over, output);
    output->opening = (struct job){.work = open_producer, .done = on_producer_opened};
    output->sending = (struct job){.work = send_batch, .done = on_sent};
    output->closing = (struct job){.work = close_producer, .done = on_producer_closed};
    return NULL;
}

static void start(struct entry *entry) {
    struct output *output = entry->instance;
    output->winding_down = false;
    output->canceled = false;
    output->worker = worker_create("kafka-output");
    output->publishing = publish_create(entry, output->from, &output->canceled);
    worker_submit(output->worker, &output->opening);

    bool snapshot =
        config_flag(entry->config, "snapshot") || config_flag(output->from->config, "snapshot");
    char *id = text_format("kafka:%s", entry->name);
    struct subscription_options options = {
        .id = id,
        .owner = entry->id,
        .from = output->from,
        .consumer = &consumer,
        .data = output,
        .retry = config_get(entry->config, "retry"),
        .start = snapshot ? START_SNAPSHOT : START_OLDEST,
        .batch_size = BATCH_EVENTS_AT_MOST,
        .batch_bytes = BATCH_BYTES,
    };
    output->subscription = subscription_open(&options, on_opened);
    free(id);
}

static void stop(struct entry *entry) {
    struct output *output = entry->instance;
    output->stopping = true;
    if (!output->worker)
        entry_stopped(entry);
    else if (!output->winding_down)
        wind_down(output, NULL);
}

static void destroy(struct entry *entry) {
    struct output *output = entry->instance;
    timer_destroy(output->drain);
    topic_claims_free(&output->claims);
    free(output);
}

static void status(struct entry *entry, struct json_writer *json) {
    json_text_field(json, "from", ((struct output *)entry->instance)->from->id);
}

static void check_brokers(struct entry *entry, struct check *check) {
    client_check(entry, &producer_role, check);
}

const struct kind kafka_output_kind = {
    .name = "cdc.kafka.output",
    .schema = "modules/kafka/output/schema.lua",
    .tier = TIER_CONSUMER,
    .create = create,
    .start = start,
    .stop = stop,
    .destroy = destroy,
    .status = status,
    .check = check_brokers,
};
