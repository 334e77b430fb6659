/* Subscriptions as the API shows them: finding those of a site, and writing their records. */
#include "consumers/feed/api/routes.h"
#include "consumers/feed/subscriber.h"
#include "consumers/subscription/operate.h"
#include "runtime/entry/host.h"
#include "runtime/json/parser.h"

bool call_sees(const struct call *call, const char *site) {
    return strcmp(call->site, ALL_SITES) == 0 || strcmp(call->site, site) == 0;
}

static bool is_visible(const struct call *call, const struct subscription *subscription) {
    if (subscription_info(subscription).options->from != call->feed->entry)
        return false;
    const struct subscriber *subscriber = subscriber_of(subscription);
    return (!subscriber || subscriber->open) && call_sees(call, subscription_site(subscription));
}

struct error *record_find(const struct call *call, const char *id,
                          struct subscription **subscription) {
    *subscription = subscription_find(id);
    if (*subscription && is_visible(call, *subscription))
        return NULL;
    return error_new(ERROR_NOT_FOUND, "there is no such subscription");
}

/* A setting, and its name in a record. */
static const char *const DELIVERY_FIELDS[][2] = {{"concurrency", "concurrency"},
                                                 {"batch_size", "batchSize"},
                                                 {"batch_wait", "batchWaitMs"},
                                                 {"dead_letter", "deadLetter"}};

static void write_subscriber(struct json_writer *json, const struct subscriber *subscriber) {
    json_text_field(json, "kind", json_get_text(subscriber->settings, "kind"));
    JSON_KEY(json, "collections");
    json_tree(json, json_get(subscriber->settings, "collections"));
    JSON_KEY(json, "operations");
    json_tree(json, json_get(subscriber->settings, "operations"));
    json_text_field(json, "payloadMode", payload_mode_name(subscriber->filter.with_rows));
    json_text_field(json, "webhookId", json_get_text(subscriber->settings, "webhook_id"));
    json_text_field(json, "extensionName", NULL);
    for (size_t i = 0; i < COUNT_OF(DELIVERY_FIELDS); i++) {
        const cJSON *setting = json_get(subscriber->settings, DELIVERY_FIELDS[i][0]);
        if (setting) {
            json_key(json, slice_of(DELIVERY_FIELDS[i][1]));
            json_tree(json, setting);
        }
    }
}

static void write_extension(struct json_writer *json, const struct subscription *subscription) {
    const struct subscription_options *options = subscription_info(subscription).options;
    const struct feed *feed = feed_of(options->from);
    const struct relations *tables = source_tables(feed->source);
    const char *name = strchr(options->id, ':');
    json_text_field(json, "kind", "extension");
    JSON_KEY(json, "collections");
    json_open(json, '[');
    for (size_t i = 0; i < tables->count; i++) {
        const char *collection = subscription_collection(subscription, tables->items[i]);
        if (collection)
            json_text(json, collection);
    }
    json_close(json, ']');
    JSON_KEY(json, "operations");
    json_raw(json, slice_of("[]"));
    json_text_field(json, "payloadMode", payload_mode_name(feed->with_rows));
    json_text_field(json, "webhookId", NULL);
    json_text_field(json, "extensionName", name ? name + 1 : options->id);
}

/* The `lastError` that a key may see. The source's own message about a gap or a failed table read
 * may name another site's tables, so a fixed text replaces it. */
static const char *error_for(const struct key *key, const struct subscription_info *info) {
    if (info->state == SUBSCRIPTION_STALE)
        return "it reached a gap, or events that are no longer retained: backfill or replay it";
    return info->is_scan_failing && !key_operates_source(key)
               ? "its backfill cannot read for now; `moontail status` says why"
               : info->error;
}

static void write_count(struct json_writer *json, const char *name, uint64_t count, bool is_shown) {
    json_key(json, slice_of(name));
    if (is_shown)
        json_integer(json, (int64_t)count);
    else
        json_null(json);
}

/* The engine counts a backfill's rows over all sites together. So in a feed with a tenant column, a
 * call for one site gets null for the counts. */
static void write_progress(struct call *call, struct subscription *subscription) {
    struct json_writer *json = &call->json;
    const struct relations *tables = source_tables(call->feed->source);
    bool counts =
        !call->feed->envelopes.collections.tenant_column || strcmp(call->site, ALL_SITES) == 0;
    JSON_KEY(json, "backfill");
    json_open(json, '{');
    JSON_KEY(json, "collections");
    json_open(json, '[');
    for (size_t i = 0; i < tables->count; i++) {
        const char *collection = subscription_collection(subscription, tables->items[i]);
        struct table_status status = subscription_table(subscription, tables->items[i]);
        if (!collection || !status.backfill)
            continue;
        json_open(json, '{');
        json_text_field(json, "collection", collection);
        json_text_field(json, "state", status.backfill);
        write_count(json, "rows", status.rows, counts);
        write_count(json, "estimatedRows", status.estimated_rows, counts);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_close(json, '}');
}

/* The engine's reason may name a hidden column or another site's partition, so only a key that
 * operates the whole source gets it. */
static void write_need(struct call *call, const char *collection, const char *reason) {
    json_open(&call->json, '{');
    json_text_field(&call->json, "collection", collection);
    json_text_field(&call->json, "reason",
                    reason && key_operates_source(call->key)
                        ? reason
                        : "its rows may differ from what was delivered");
    json_close(&call->json, '}');
}

/* Lists the `count` tables that need a backfill. One may have been renamed or dropped in events
 * that the subscription has yet to read, and so be missing from the source's tables. Any such
 * tables share one entry whose collection is null. */
static void write_needs(struct call *call, struct subscription *subscription, uint64_t count) {
    const struct relations *tables = source_tables(call->feed->source);
    JSON_KEY(&call->json, "needsBackfill");
    json_open(&call->json, '[');
    for (size_t i = 0; count && i < tables->count; i++) {
        const char *collection = subscription_collection(subscription, tables->items[i]);
        const char *need = subscription_table(subscription, tables->items[i]).need;
        if (collection && need) {
            write_need(call, collection, need);
            count--;
        }
    }
    if (count)
        write_need(call, NULL, NULL);
    json_close(&call->json, ']');
}

static void write_backfills(struct call *call, struct subscription *subscription) {
    struct subscription_info info = subscription_info(subscription);
    if (info.options->consumer->policy(info.options->data).refreshes)
        json_boolean_field(&call->json, "refresh", true);
    if (info.in_snapshot)
        write_progress(call, subscription);
    if (info.needs_backfill)
        write_needs(call, subscription, info.needs_backfill);
}

static void write_record(struct call *call, struct subscription *subscription, uint64_t lag_items,
                         int64_t behind_ms) {
    struct json_writer *json = &call->json;
    struct subscription_info info = subscription_info(subscription);
    const struct subscriber *subscriber = subscriber_of(subscription);
    char cursor[CURSOR_TEXT_SIZE];
    json_open(json, '{');
    json_text_field(json, "id", info.options->id);
    json_text_field(json, "siteId", subscription_site(subscription));
    json_text_field(json, "name", subscription_name(subscription));
    if (subscriber)
        write_subscriber(json, subscriber);
    else
        write_extension(json, subscription);
    write_backfills(call, subscription);
    if (info.dead_letters)
        json_integer_field(json, "deadLetters", (int64_t)info.dead_letters);
    json_text_field(json, "cursor",
                    info.has_cursor ? cursor_format(cursor, info.cursor).data : NULL);
    json_text_field(json, "status", subscription_state_name(info.state));
    json_integer_field(json, "consecutiveFailures", (int64_t)info.exhausted_rounds);
    json_integer_field(json, "failedAttempts", (int64_t)info.failures);
    json_text_field(json, "lastError", error_for(call->key, &info));
    json_time_field(json, "lastDeliveredAt", info.last_delivered_us);
    json_time_field(json, "createdAt", info.created_us);
    json_time_field(json, "updatedAt", info.updated_us);
    JSON_KEY(json, "lag");
    json_open(json, '{');
    json_integer_field(json, "events", (int64_t)lag_items);
    json_integer_field(json, "behindMs", behind_ms);
    json_close(json, '}');
    json_close(json, '}');
}

static void on_one_measured(void *data, uint64_t items, int64_t behind_ms) {
    struct call *call = data;
    write_record(call, call->data, items, behind_ms);
    call_begin_meta(call);
    call_succeed(call);
}

struct error *record_get(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, json_get_text(call->input, "id"), &subscription));
    call->data = subscription;
    subscription_measure(subscription, on_one_measured, call);
    return NULL;
}

static void on_acked(void *data, struct error *error) {
    if (!error)
        error = record_get(data);
    if (error)
        call_fail(data, error);
}

struct error *record_ack(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, json_get_text(call->input, "id"), &subscription));
    if (!subscription_pulls(subscription)) {
        TRY(key_check_manages(call->key));
        return error_new(ERROR_INVALID, "only a pull subscription is acked; replay moves others");
    }
    TRY(key_check_reads(call->key, subscriber_of(subscription)->filter.collections));
    pull_ack(&subscriber_of(subscription)->pull, subscription, json_get_text(call->input, "cursor"),
             on_acked, call);
    return NULL;
}

static bool has_subscription(const struct entry *entry) {
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        if (strcmp(subscription_info(each).options->owner, entry->id) == 0)
            return true;
    return false;
}

/* A sink that cannot start opens no subscription, so its record is made from its entry. */
static void write_faulted(struct call *call, const struct entry *entry) {
    struct json_writer *json = &call->json;
    char *id = text_format("ext:%s", entry->name);
    json_open(json, '{');
    json_text_field(json, "id", id);
    json_text_field(json, "siteId", call->feed->site);
    json_text_field(json, "name", id);
    json_text_field(json, "payloadMode", payload_mode_name(call->feed->with_rows));
    json_text_field(json, "extensionName", entry->name);
    json_text_field(json, "lastError", entry->error->message);
    buffer_put_text(json->out,
                    ",\"kind\":\"extension\",\"status\":\"faulted\",\"collections\":[],"
                    "\"operations\":[],\"webhookId\":null,\"cursor\":null,"
                    "\"consecutiveFailures\":0,\"failedAttempts\":0,\"lastDeliveredAt\":null,"
                    "\"createdAt\":null,\"updatedAt\":null,\"lag\":{\"events\":0,\"behindMs\":0}");
    json_close(json, '}');
    free(id);
}

static uint64_t write_faulted_sinks(struct call *call) {
    const struct entry *entry;
    uint64_t count = 0;
    for (size_t i = 0; call_sees(call, call->feed->site) && (entry = host_entry_at(i)); i++) {
        if (entry->error && setting_is(entry->config, "from", call->feed->entry->id) &&
            !has_subscription(entry)) {
            write_faulted(call, entry);
            count++;
        }
    }
    return count;
}

/* A request for the list of subscriptions. Their lag is measured one at a time, so that the request
 * uses only one reader. A subscription may be deleted meanwhile, so the list keeps ids and looks
 * each one up again. */
struct listing {
    struct call *call;
    cJSON *ids;
    const cJSON *next;
    struct subscription *current;
    uint64_t total;
};

static void list_next(struct listing *listing);

static void on_listed_measured(void *data, uint64_t items, int64_t behind_ms) {
    struct listing *listing = data;
    write_record(listing->call, listing->current, items, behind_ms);
    listing->total++;
    list_next(listing);
}

static void list_next(struct listing *listing) {
    struct call *call = listing->call;
    while (listing->next) {
        listing->current = subscription_find(listing->next->valuestring);
        listing->next = listing->next->next;
        if (listing->current && is_visible(call, listing->current)) {
            subscription_measure(listing->current, on_listed_measured, listing);
            return;
        }
    }
    listing->total += write_faulted_sinks(call);
    json_close(&call->json, ']');
    call_succeed_with_total(call, listing->total);
    cJSON_Delete(listing->ids);
    free(listing);
}

struct error *records_list(struct call *call) {
    struct listing *listing = memory_alloc(sizeof *listing);
    listing->call = call;
    listing->ids = cJSON_CreateArray();
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        if (is_visible(call, each))
            cJSON_AddItemToArray(listing->ids,
                                 cJSON_CreateString(subscription_info(each).options->id));
    listing->next = listing->ids->child;
    json_open(&call->json, '[');
    list_next(listing);
    return NULL;
}
