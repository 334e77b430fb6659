/* The feed's place in the host: its kind, and what it is to subscriptions. */
#include "runtime/entry/module.h"
#include "consumers/feed/api/keys.h"
#include "consumers/feed/api/routes.h"
#include "consumers/feed/lifecycle.h"
#include "consumers/feed/notify.h"
#include "consumers/feed/webhook/address.h"
#include "consumers/feed/webhook/send.h"
#include "consumers/subscription/upstream.h"
#include "runtime/entry/host.h"

static struct error *check_settings(const cJSON *config) {
    CONFIG_EACH (text, config_get(config, "allow_private")) {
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
    feed->allow_private = config_get(config, "allow_private");
    feed->with_rows = setting_is(config, "payload_mode", "snapshot");
    feed->envelopes.collections.feed_id = entry->id;
    feed->envelopes.collections.mapping = config_get(config, "collections");
    feed->envelopes.collections.tenant_column = config_text(config, "tenant_column");
    feed->sink_filter = filter_of_site(&feed->envelopes, feed->site, feed->with_rows);
    feed->wake_readers = events_refresh;
    keys_create(feed);
    return NULL;
}

static void feed_destroy(struct entry *entry) {
    struct feed *feed = entry->instance;
    keys_destroy(feed);
    envelopes_free(&feed->envelopes);
    cJSON_Delete(feed->webhooks);
    error_free(feed->problem);
    free(feed);
    entry->instance = NULL;
}

static void feed_status(struct entry *entry, struct json_writer *json) {
    json_text_field(json, "site", config_text(entry->config, "site"));
    json_text_field(json, "payload_mode", config_text(entry->config, "payload_mode"));
    struct feed *feed = entry->instance;
    if (!feed || entry->error || !feed->problem)
        return;
    JSON_KEY(json, "warnings");
    json_open(json, '[');
    json_text(json, feed->problem->message);
    json_close(json, ']');
}

const struct kind feed_kind = {
    .name = "cdc.feed",
    .schema = "consumers/feed/schema.lua",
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
}

const struct module feed_module = {
    .name = "feed",
    .kinds = (const struct kind *const[]){&feed_kind, NULL},
    .migrations = "consumers/feed/migrations/",
    .init = feed_init,
};
