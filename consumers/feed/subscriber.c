#include "consumers/feed/subscriber.h"

#include "consumers/feed/webhook/send.h"
#include "consumers/subscription/operate.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

enum {
    WEBHOOK_BATCH = 100,
    PULL_BATCH = 500,
    GRACE_MS = 3000, /* how long a stop waits for a receiver's answer */
};

struct request {
    struct list link;
    struct subscriber *subscriber;
    const struct batch *batch;
    struct http_call *call;
};

static void end_request(struct request *request, struct error *error, int status) {
    const struct subscriber *subscriber = request->subscriber;
    const cJSON *webhook =
        json_get(subscriber->feed->webhooks, json_get_text(subscriber->settings, "webhook_id"));
    if (webhook)
        error_with(error, "url", json_get_text(webhook, "url"));
    list_remove(&request->link);
    subscription_delivered(request->subscriber->subscription, request->batch, error, status);
    free(request);
}

static void on_answer(void *request, struct http_answer *answer, struct error *error) {
    int status = answer ? answer->status : 0;
    end_request(request, webhook_outcome(answer, error), status);
}

static void write_batch(const struct subscriber *subscriber, const struct batch *batch,
                        struct json_writer *json) {
    json_open(json, '{');
    JSON_KEY(json, "events");
    json_open(json, '[');
    for (size_t i = 0; i < batch->count; i++)
        batch->view->write_json(batch->view, json, batch->origin, &batch->events[i],
                                batch->parts[i]);
    json_close(json, ']');
    JSON_KEY(json, "subscription");
    json_open(json, '{');
    json_text_field(json, "id", subscriber->id);
    json_text_field(json, "name", json_get_text(subscriber->settings, "name"));
    json_close(json, '}');
    json_close(json, '}');
}

static void deliver(void *data, const struct batch *batch) {
    struct subscriber *subscriber = data;
    struct feed *feed = subscriber->feed;
    struct error *error = NULL;
    struct request *request = memory_alloc(sizeof *request);
    *request = (struct request){.subscriber = subscriber, .batch = batch};
    list_append(&subscriber->requests, &request->link);
    if (batch->kind == BATCH_EVENTS) {
        struct buffer body = {0};
        write_batch(subscriber, batch, &(struct json_writer){.out = &body});
        const char *id = json_get_text(subscriber->settings, "webhook_id");
        error = webhook_send(feed->allow_private, json_get(feed->webhooks, id), buffer_slice(&body),
                             on_answer, request, &request->call);
        buffer_free(&body);
        if (!error)
            return;
    }
    end_request(request, error, 0);
}

static void abandon_requests(void *data) {
    struct subscriber *subscriber = data;
    LIST_EACH (link, &subscriber->requests) {
        struct request *request = CONTAINER_OF(link, struct request, link);
        http_call_cancel(request->call);
        end_request(request, error_new(ERROR_CANCELED, "the subscription was closed"), 0);
    }
}

static void wake_readers(struct post *post) {
    struct subscriber *subscriber = CONTAINER_OF(post, struct subscriber, wake);
    subscriber->feed->wake_readers(subscriber->id);
}

static void offer(void *data, const struct batch *batch) {
    struct subscriber *subscriber = data;
    pull_deliver(&subscriber->pull, subscriber->subscription, batch);
    loop_post(&subscriber->wake);
}

static void recall(void *data) {
    struct subscriber *subscriber = data;
    pull_recall(&subscriber->pull, subscriber->subscription);
    loop_post(&subscriber->wake);
}

static struct consumer_policy policy(void *data) {
    const struct subscriber *subscriber = data;
    bool pulls = setting_is(subscriber->settings, "kind", "pull");
    struct consumer_policy policy = {.batch_size = pulls ? PULL_BATCH : WEBHOOK_BATCH,
                                     .pulls = pulls,
                                     .refreshes = json_get_flag(subscriber->settings, "refresh")};
    if (!pulls) {
        consumer_policy_read(&policy, subscriber->feed->entry->config);
        consumer_policy_read(&policy, subscriber->settings);
    }
    return policy;
}

static const struct consumer pull_consumer = {
    .kind = "pull", .policy = policy, .deliver = offer, .recall = recall};
static const struct consumer webhook_consumer = {
    .kind = "webhook", .policy = policy, .deliver = deliver};

struct subscriber *subscriber_of(const struct subscription *subscription) {
    const struct subscription_options *options = subscription_info(subscription).options;
    bool ours = options->consumer == &pull_consumer || options->consumer == &webhook_consumer;
    return ours ? options->data : NULL;
}

bool subscription_pulls(const struct subscription *subscription) {
    return subscription_info(subscription).options->consumer == &pull_consumer;
}

const char *subscription_site(const struct subscription *subscription) {
    const struct view *view = subscription_info(subscription).options->view;
    return CONTAINER_OF(view, struct filter, view)->site;
}

const char *subscription_collection(const struct subscription *subscription,
                                    const struct relation *relation) {
    const struct subscription_options *options = subscription_info(subscription).options;
    const char *name = options->view->name_of(options->view, relation);
    bool is_granted =
        !name || !options->consumer->wants || options->consumer->wants(options->data, relation);
    return is_granted ? name : NULL;
}

const char *subscription_name(const struct subscription *subscription) {
    const struct subscriber *subscriber = subscriber_of(subscription);
    return subscriber ? json_get_text(subscriber->settings, "name")
                      : subscription_info(subscription).options->id;
}

/* Returns the settings as text, for the caller to free. */
static char *apply_settings(struct subscriber *subscriber, cJSON *settings) {
    struct feed *feed = subscriber->feed;
    bool with_rows = setting_is(settings, "payload_mode", "snapshot");
    struct filter filter = filter_of_site(&feed->envelopes, json_get_text(settings, "site"),
                                          feed->with_rows && with_rows);
    filter_narrow(&filter, json_get(settings, "collections"), json_get(settings, "operations"));
    subscriber->filter = filter;
    subscriber->settings = settings;
    struct buffer text = {0};
    json_tree(&(struct json_writer){.out = &text}, settings);
    return buffer_take(&text);
}

static void on_closed(void *data, struct error *error) {
    struct subscriber *subscriber = data;
    list_remove(&subscriber->link);
    loop_unpost(&subscriber->wake);
    wake_readers(&subscriber->wake);
    if (subscriber->failure) {
        error_free(error);
        error = subscriber->failure;
    }
    if (subscriber->done) {
        subscriber->done(subscriber->done_data, error);
    } else if (error) {
        log_error(subscriber->feed->entry->id, "%s: %s", subscriber->id, error->message);
        error_free(error);
    }
    feed_task_end(subscriber->feed, &subscriber->closing);
    timer_destroy(subscriber->grace);
    cJSON_Delete(subscriber->settings);
    free(subscriber->id);
    free(subscriber);
}

static void begin_closing(struct subscriber *subscriber, uint64_t grace_ms) {
    subscriber->open = false;
    subscriber->grace = timer_create_for(abandon_requests, subscriber);
    timer_start(subscriber->grace, grace_ms);
    feed_task_begin(subscriber->feed, &subscriber->closing);
}

void subscribers_close(struct feed *feed) {
    LIST_EACH (link, &feed->subscribers) {
        struct subscriber *subscriber = SUBSCRIBER_OF(link);
        begin_closing(subscriber, GRACE_MS);
        subscription_close(subscriber->subscription, on_closed, subscriber);
    }
}

void subscriber_delete(struct subscriber *subscriber, const char *actor, subscription_done_fn *done,
                       void *data) {
    subscriber->done = done;
    subscriber->done_data = data;
    begin_closing(subscriber, 0);
    subscription_delete(subscriber->subscription, actor, on_closed, subscriber);
}

static void on_opened(void *data, struct error *error) {
    struct subscriber *subscriber = data;
    if (error) {
        subscriber->failure = error;
        begin_closing(subscriber, 0);
        subscription_close(subscriber->subscription, on_closed, subscriber);
        return;
    }
    subscription_done_fn *done = subscriber->done;
    subscriber->done = NULL;
    subscriber->open = true;
    done(subscriber->done_data, NULL);
}

void subscriber_create(struct feed *feed, const char *id, cJSON *settings,
                       enum subscription_start start, const char *actor, subscription_done_fn *done,
                       void *data) {
    struct subscriber *subscriber = memory_alloc(sizeof *subscriber);
    *subscriber = (struct subscriber){.feed = feed, .done = done, .done_data = data};
    subscriber->id = text_copy(id);
    subscriber->wake.run = wake_readers;
    list_append(&feed->subscribers, &subscriber->link);
    char *text = apply_settings(subscriber, settings);
    bool pulls = setting_is(settings, "kind", "pull");
    struct subscription_options options = {
        .id = id,
        .owner = feed->entry->id,
        .settings = text,
        .actor = actor,
        .from = feed->entry,
        .consumer = pulls ? &pull_consumer : &webhook_consumer,
        .data = subscriber,
        .view = &subscriber->filter.view,
        .retry = config_get(feed->entry->config, "retry"),
        .tables = pulls ? NULL : config_get(feed->entry->config, "tables"),
        .start = start,
    };
    subscriber->subscription = subscription_open(&options, on_opened);
    free(text);
}

/* An update that is under way. The subscription's reader may still filter by the old settings, so
 * they are freed only when the update is done. */
struct update {
    cJSON *retired;
    subscription_done_fn *done;
    void *data;
};

static void on_updated(void *data, struct error *error) {
    struct update *update = data;
    update->done(update->data, error);
    cJSON_Delete(update->retired);
    free(update);
}

void subscriber_update(struct subscriber *subscriber, cJSON *settings, const char *actor,
                       subscription_done_fn *done, void *data) {
    struct update *update = memory_alloc(sizeof *update);
    *update = (struct update){subscriber->settings, done, data};
    char *text = apply_settings(subscriber, settings);
    subscription_update(subscriber->subscription, text, actor, on_updated, update);
    free(text);
}

struct load {
    struct feed *feed;
    subscription_done_fn *done;
    size_t pending;
    struct error *error; /* the first */
};

static void on_load_step(void *data, struct error *error) {
    struct load *load = data;
    if (load->error)
        error_free(error);
    else
        load->error = error;
    if (--load->pending)
        return;
    load->done(load->feed, load->error);
    free(load);
}

static void on_stored(void *data, const char *id, const char *text) {
    struct load *load = data;
    struct feed *feed = load->feed;
    if (subscription_find(id))
        return;
    cJSON *settings;
    load->pending++;
    struct error *error = json_parse(slice_of(text), &settings);
    if (error) {
        on_load_step(load, error_wrap(error, "the stored subscription %s is damaged", id));
        return;
    }
    const char *site = json_get_text(settings, "site");
    if (strcmp(feed->site, ALL_SITES) == 0 || strcmp(feed->site, site) == 0) {
        bool keeps_copy = setting_is(settings, "start", "snapshot");
        subscriber_create(feed, id, settings, keeps_copy ? START_SNAPSHOT : START_OLDEST, NULL,
                          on_load_step, load);
        return;
    }
    log_warn(feed->entry->id, "the subscription %s waits: this feed no longer serves its site, %s",
             id, site);
    cJSON_Delete(settings);
    on_load_step(load, NULL);
}

void subscribers_load(struct feed *feed, subscription_done_fn *done) {
    struct load *load = memory_alloc(sizeof *load);
    *load = (struct load){.feed = feed, .done = done, .pending = 1};
    subscription_list_stored(feed->entry->id, on_stored, on_load_step, load);
}
