#include "modules/feed/feed.h"

#include "modules/feed/api/keys.h"
#include "modules/feed/api/routes.h"
#include "modules/feed/subscriber.h"
#include "modules/feed/webhook/address.h"
#include "modules/feed/webhook/notify.h"
#include "modules/feed/webhook/store.h"
#include "modules/subscription/operate.h"
#include "runtime/entry/check.h"
#include "runtime/entry/host.h"
#include "runtime/loop/timer.h"

enum { WATCH_MS = 10000 };

static const struct kind feed_kind;

struct feed *feed_of(const struct entry *entry) {
    return entry && entry->kind == &feed_kind ? entry->instance : NULL;
}

char *feed_new_id(const char *prefix) {
    struct buffer id = {0};
    buffer_printf(&id, "%s_", prefix);
    buffer_put_random_hex(&id, 12);
    return buffer_take(&id);
}

void feed_task_begin(struct feed *feed, struct feed_task *task) {
    list_append(&feed->tasks, &task->link);
}

/* Requests end first, so that none finds its subscription closed by the stop. */
void feed_task_end(struct feed *feed, struct feed_task *task) {
    list_remove(&task->link);
    if (!feed->stopping || !list_empty(&feed->tasks))
        return;
    if (list_empty(&feed->subscribers))
        entry_stopped(feed->entry);
    else
        subscribers_close(feed);
}

static struct error *verify_tables(struct feed *feed) {
    const struct relations *tables = source_tables(feed->source);
    uint64_t identity = 0;
    for (size_t i = 0; i < tables->count; i++)
        identity = identity * 1000003 + tables->items[i]->serial + 1;
    if (identity != feed->verified)
        TRY(collections_verify(&feed->envelopes.collections, tables,
                               source_traits(feed->source)->before_images));
    feed->verified = identity;
    return NULL;
}

static struct error *check_servable(struct feed *feed) {
    TRY(source_check_open(feed->source));
    return verify_tables(feed);
}

bool feed_ready(struct feed *feed) {
    if (feed->stopping || feed->entry->state != ENTRY_RUNNING)
        return false;
    struct error *error = check_servable(feed);
    if (error)
        entry_failed(feed->entry, error);
    return !error;
}

bool feed_faulted(struct feed *feed) {
    return !feed_ready(feed) && feed->entry->error;
}

static void on_watch(void *data) {
    feed_ready(data);
}

/* Its subscriptions wait while it is faulted. */
static void begin_serving(struct feed *feed) {
    entry_running(feed->entry);
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        if (subscription_info(each).options->from == feed->entry && !subscription_pulls(each))
            subscription_dispatch(each);
}

static void on_loaded(void *data, struct error *error) {
    struct feed *feed = data;
    feed->loaded = !error;
    if (feed->stopping)
        error_free(error);
    else if (error)
        entry_failed(feed->entry, error);
    else
        begin_serving(feed);
    feed_task_end(feed, &feed->loading);
}

static void on_webhooks_loaded(void *data, struct error *error) {
    if (error)
        on_loaded(data, error);
    else
        subscribers_load(data, on_loaded);
}

static void feed_start(struct entry *entry) {
    struct feed *feed = entry->instance;
    struct error *error = check_servable(feed);
    if (!feed->watch) {
        feed->watch = timer_create_for(on_watch, feed);
        timer_repeat(feed->watch, WATCH_MS);
    }
    if (error) {
        entry_failed(entry, error);
    } else if (feed->loaded) {
        begin_serving(feed);
    } else {
        feed_task_begin(feed, &feed->loading);
        webhooks_load(feed, on_webhooks_loaded, feed);
    }
}

static void feed_stop(struct entry *entry) {
    struct feed *feed = entry->instance;
    struct feed_task stopping = {0};
    feed->stopping = true;
    timer_destroy(feed->watch);
    feed_task_begin(feed, &stopping);
    LIST_EACH(link, &feed->tasks) {
        struct feed_task *task = CONTAINER_OF(link, struct feed_task, link);
        if (task->hurry)
            task->hurry(task);
    }
    feed_task_end(feed, &stopping);
}

static struct error *check_settings(const cJSON *config) {
    CONFIG_EACH(text, config_get(config, "allow_private")) {
        struct address_range range;
        if (!address_range_parse(text->valuestring, &range))
            return error_new(ERROR_INVALID,
                             "allow_private: \"%s\" is not an address range such as 10.0.0.0/8",
                             text->valuestring);
    }
    return error_wrap(webhook_check(config_get(config, "notify")), "notify");
}

static struct error *feed_create(struct entry *entry) {
    const cJSON *config = entry->config;
    TRY(check_settings(config));
    struct feed *feed = entry->instance = memory_alloc(sizeof *feed);
    feed->entry = entry;
    feed->source = source_of(host_entry(config_text(config, "from")));
    feed->server = host_entry(config_text(config, "server"));
    feed->site = config_text(config, "site");
    feed->with_rows = setting_is(config, "payload_mode", "snapshot");
    feed->envelopes.collections.feed_id = entry->id;
    feed->envelopes.collections.mapping = config_get(config, "collections");
    feed->envelopes.collections.tenant_column = config_text(config, "tenant_column");
    feed->sink_filter = filter_of_site(&feed->envelopes, feed->site, feed->with_rows);
    keys_create(feed);
    return NULL;
}

static void feed_destroy(struct entry *entry) {
    struct feed *feed = entry->instance;
    keys_destroy(feed);
    envelopes_free(&feed->envelopes);
    cJSON_Delete(feed->webhooks);
    free(feed);
    entry->instance = NULL;
}

static void feed_status(struct entry *entry, struct json_writer *json) {
    json_text_field(json, "site", config_text(entry->config, "site"));
    json_text_field(json, "payload_mode", config_text(entry->config, "payload_mode"));
}

/* The source's own check has found its tables. */
static void feed_check(struct entry *entry, struct check *check) {
    check_problem(check, verify_tables(entry->instance));
}

static const struct kind feed_kind = {
    .name = "cdc.feed",
    .schema = "modules/feed/schema.lua",
    .tier = TIER_SERVICE,
    .create = feed_create,
    .start = feed_start,
    .stop = feed_stop,
    .destroy = feed_destroy,
    .status = feed_status,
    .check = feed_check,
};

static struct source *source_behind(const struct entry *from) {
    return feed_of(from)->source;
}

static const struct view *sink_view(const struct entry *from) {
    return &feed_of(from)->sink_filter.view;
}

static bool withholds(struct entry *from) {
    return feed_faulted(feed_of(from));
}

static void feed_init(void) {
    static const struct upstream upstream = {
        .source = source_behind, .view = sink_view, .withholds = withholds, .notify = notify_post};
    upstream_register(&feed_kind, &upstream);
    http_server_set_handler(routes_handle);
}

const struct module feed_module = {
    .name = "feed",
    .kinds = (const struct kind *const[]){&http_server_kind, &feed_kind, NULL},
    .migrations = "modules/feed/migrations/",
    .init = feed_init,
};
