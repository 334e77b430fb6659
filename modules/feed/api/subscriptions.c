/* The routes that make, change and operate subscriptions. */
#include "modules/feed/api/input.h"
#include "modules/feed/api/routes.h"
#include "modules/feed/subscriber.h"
#include "modules/feed/webhook/send.h"
#include "modules/subscription/operate.h"

enum { MAX_PER_SITE = 50, DEFAULT_PAGE_SIZE = 50, MAX_PAGE_SIZE = 200, MAX_PAGE = 1000000000 };

static const struct field NAME = {.name = "name", .required = true};
static const struct field KIND = {"kind", .choices = NAMES("pull", "webhook"), .required = true};
static const struct field MODE = {"payload_mode", .choices = NAMES("reference", "snapshot")};
static const struct field WEBHOOK_ID = {.name = "webhook_id", .clearable = true};
static const struct field START = {.name = "start", .choices = NAMES("oldest", "now", "snapshot")};
static const struct field REFRESH = {.name = "refresh", .type = FIELD_FLAG};
static const struct field STATUS = {.name = "status", .choices = NAMES("active", "paused")};
static const struct field CURSOR = {.name = "cursor", .required = true};
static const struct field OCCURRED_AFTER = {.name = "occurred_after"};

static struct error *check_name(const struct call *call, const struct subscriber *self) {
    const char *name = config_text(call->body, NAME.name);
    if (!name)
        return NULL;
    if (text_has_prefix(name, "ext:"))
        return api_error("NAME_CONFLICT", "names that begin with ext: belong to sinks");
    LIST_EACH (link, &call->feed->subscribers) {
        const struct subscriber *other = SUBSCRIBER_OF(link);
        if (other != self && setting_is(other->settings, "site", call->site) &&
            setting_is(other->settings, "name", name))
            return api_error("NAME_CONFLICT", "there is already a subscription named \"%s\"", name);
    }
    return NULL;
}

static struct error *check_room(const struct call *call) {
    int count = 0;
    LIST_EACH (link, &call->feed->subscribers) {
        count += setting_is(SUBSCRIBER_OF(link)->settings, "site", call->site);
    }
    if (count < MAX_PER_SITE)
        return NULL;
    return api_error("LIMIT_EXCEEDED", "a site has at most %d subscriptions", MAX_PER_SITE);
}

static struct error *check_mode(const struct call *call) {
    if (call->feed->with_rows || !setting_is(call->body, MODE.name, "snapshot"))
        return NULL;
    return error_new(ERROR_INVALID, "payload_mode: this feed allows only reference");
}

static struct error *check_webhook(const struct call *call) {
    const char *id = config_text(call->body, WEBHOOK_ID.name);
    const cJSON *webhook;
    if (setting_is(call->body, KIND.name, "pull"))
        return id ? error_new(ERROR_INVALID, "a pull subscription takes no webhook_id") : NULL;
    if (!id)
        return error_new(ERROR_INVALID, "a webhook subscription needs a webhook_id");
    TRY(webhooks_find(call, id, &webhook));
    if (!webhook_has_secret(webhook))
        return api_error("WEBHOOK_SECRET_REQUIRED", "give the webhook a secret first");
    return NULL;
}

static enum subscription_start start_of(const cJSON *settings) {
    if (setting_is(settings, START.name, "snapshot"))
        return START_SNAPSHOT;
    return setting_is(settings, START.name, "now") ? START_NOW : START_OLDEST;
}

static bool keeps_copy(const cJSON *settings) {
    return start_of(settings) == START_SNAPSHOT || config_flag(settings, REFRESH.name);
}

/* Whatever makes a backfill's reading start again costs the database as a new one may. So does what
 * `may_start` one for a subscription that keeps a copy. */
static struct error *charge(const struct call *call, const struct subscription *subscription,
                            bool may_start) {
    const struct subscriber *subscriber = subscriber_of(subscription);
    bool reads_rows = subscription_info(subscription).in_snapshot ||
                      (may_start && (!subscriber || keeps_copy(subscriber->settings)));
    return reads_rows ? backfills_charge(call) : NULL;
}

struct error *subscriptions_create(struct call *call) {
    TRY(input_check_body(call->body,
                         FIELDS(&NAME, &KIND, &COLLECTIONS_FIELD, &OPERATIONS_FIELD, &MODE,
                                &WEBHOOK_ID, &START, &REFRESH),
                         false));
    TRY(key_check_reads(call->key, config_get(call->body, "collections")));
    TRY(check_mode(call));
    TRY(check_webhook(call));
    TRY(check_name(call, NULL));
    TRY(check_room(call));
    if (keeps_copy(call->body)) {
        TRY(backfills_check_source(call));
        TRY(backfills_charge(call));
    }

    cJSON *settings = cJSON_CreateObject();
    cJSON_AddStringToObject(settings, "site", call->site);
    cJSON_AddArrayToObject(settings, "collections");
    cJSON_AddArrayToObject(settings, "operations");
    cJSON_AddStringToObject(settings, MODE.name, payload_mode_name(call->feed->with_rows));
    cJSON_AddBoolToObject(settings, REFRESH.name, start_of(call->body) == START_SNAPSHOT);
    input_merge(settings, call->body);
    call->id = feed_new_id("sub");
    call->status = 201;
    subscriber_create(call->feed, call->id, settings, start_of(settings), call->key->actor,
                      record_answer, call);
    return NULL;
}

static void on_changed(void *data, struct error *error) {
    struct call *call = data;
    events_refresh(call->id);
    record_answer(call, error);
}

static struct error *manifest_owns(void) {
    return error_new(ERROR_INVALID, "the manifest defines an extension: change or remove it there");
}

/* The body holds only settings by now. */
static struct error *check_changes(const struct call *call, const struct subscriber *subscriber) {
    if (!subscriber)
        return call->body->child ? manifest_owns() : NULL;
    const cJSON *collections = config_get(call->body, "collections");
    if (collections || config_get(call->body, "operations") || config_get(call->body, MODE.name) ||
        config_get(call->body, REFRESH.name))
        TRY(key_check_reads(call->key, collections ? collections : subscriber->filter.collections));
    if (keeps_copy(call->body))
        TRY(backfills_check_source(call));
    TRY(check_mode(call));
    return check_name(call, subscriber);
}

/* It may run after the status has changed, so it checks again what may have changed meanwhile. */
static struct error *change_settings(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, call->id, &subscription));
    struct subscriber *subscriber = subscriber_of(subscription);
    TRY(check_changes(call, subscriber));
    if (!subscriber || !call->body->child)
        return subscriptions_get(call);
    TRY(charge(call, subscription, config_get(call->body, COLLECTIONS_FIELD.name)));
    cJSON *settings = cJSON_Duplicate(subscriber->settings, true);
    input_merge(settings, call->body);
    subscriber_update(subscriber, settings, call->key->actor, on_changed, call);
    return NULL;
}

static void on_status_changed(void *data, struct error *error) {
    if (!error)
        error = change_settings(data);
    if (error)
        call_fail(data, error);
}

struct error *subscriptions_patch(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, call->id, &subscription));
    TRY(input_check_body(
        call->body, FIELDS(&NAME, &COLLECTIONS_FIELD, &OPERATIONS_FIELD, &MODE, &REFRESH, &STATUS),
        true));
    if (!config_get(call->body, STATUS.name))
        return change_settings(call);
    bool paused = setting_is(call->body, STATUS.name, "paused");
    cJSON_DeleteItemFromObjectCaseSensitive(call->body, STATUS.name);
    TRY(check_changes(call, subscriber_of(subscription)));
    if (!paused && subscription_info(subscription).state == SUBSCRIPTION_PAUSED)
        TRY(charge(call, subscription, false));
    subscription_set_paused(subscription, paused, call->key->actor, on_status_changed, call);
    return NULL;
}

static void on_deleted(void *data, struct error *error) {
    call_confirm(data, error, "deleted");
}

struct error *subscriptions_delete(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, call->id, &subscription));
    if (!subscriber_of(subscription))
        return manifest_owns();
    subscriber_delete(subscriber_of(subscription), call->key->actor, on_deleted, call);
    return NULL;
}

struct error *subscriptions_ack(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, call->id, &subscription));
    if (!subscription_pulls(subscription)) {
        TRY(key_check_manages(call->key));
        return error_new(ERROR_INVALID, "only a pull subscription is acked; replay moves others");
    }
    TRY(key_check_reads(call->key, subscriber_of(subscription)->filter.collections));
    TRY(input_check_body(call->body, FIELDS(&CURSOR), false));
    pull_ack(&subscriber_of(subscription)->pull, subscription, config_text(call->body, CURSOR.name),
             record_answer, call);
    return NULL;
}

struct error *subscriptions_replay(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, call->id, &subscription));
    TRY(input_check_body(call->body, FIELDS(&CURSOR, &OCCURRED_AFTER), true));
    if (cJSON_GetArraySize(call->body) != 1)
        return error_new(ERROR_INVALID, "give exactly one of cursor and occurred_after");
    const char *time = config_text(call->body, OCCURRED_AFTER.name);
    int64_t time_us = 0;
    if (time && !clock_parse(time, &time_us))
        return error_new(ERROR_INVALID, "occurred_after takes a time like 2024-02-03T10:00:00Z");
    TRY(charge(call, subscription, true));
    subscription_replay(subscription, config_text(call->body, CURSOR.name), time_us,
                        call->key->actor, on_changed, call);
    return NULL;
}

struct error *subscriptions_dispatch(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, call->id, &subscription));
    subscription_dispatch(subscription);
    call->status = 202;
    call_confirm(call, NULL, "dispatched");
    return NULL;
}

static void on_deliveries(void *data, struct error *error, struct slice records, uint64_t total) {
    struct call *call = data;
    if (error) {
        call_fail(call, error);
        return;
    }
    json_raw(&call->json, records);
    call_succeed_with_total(call, total);
}

struct error *subscriptions_deliveries(struct call *call) {
    struct subscription *subscription;
    int64_t limit = DEFAULT_PAGE_SIZE, page = 1;
    TRY(record_find(call, call->id, &subscription));
    TRY(input_integer(call, "limit", 1, MAX_PAGE_SIZE, &limit));
    TRY(input_integer(call, "page", 1, MAX_PAGE, &page));
    subscription_deliveries(subscription, (uint64_t)limit, (uint64_t)((page - 1) * limit),
                            on_deliveries, call);
    return NULL;
}
