/* The routes under /api/v1/webhooks. */
#include "modules/feed/api/input.h"
#include "modules/feed/api/routes.h"
#include "modules/feed/subscriber.h"
#include "modules/feed/webhook/send.h"
#include "modules/feed/webhook_store.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"

enum { MAX_PER_SITE = 50 };

static const struct field *const FIELDS[] = {
    &(const struct field){.name = "name", .required = true},
    &(const struct field){.name = "url", .max_length = 2048, .required = true},
    &(const struct field){.name = "secret", .max_length = 1024, .clearable = true},
    &(const struct field){.name = "headers", .type = FIELD_OBJECT},
    NULL,
};

struct error *webhooks_find(const struct call *call, const char *id, const cJSON **webhook) {
    *webhook = config_get(call->feed->webhooks, id);
    if (setting_is(*webhook, "site", call->site))
        return NULL;
    return error_new(ERROR_NOT_FOUND, "there is no such webhook");
}

static void write_webhook(struct json_writer *json, const cJSON *webhook) {
    json_open(json, '{');
    json_text_field(json, "id", webhook->string);
    json_text_field(json, "siteId", config_text(webhook, "site"));
    json_text_field(json, "name", config_text(webhook, "name"));
    json_text_field(json, "url", config_text(webhook, "url"));
    JSON_KEY(json, "headers");
    json_tree(json, config_get(webhook, "headers"));
    json_boolean_field(json, "hasSecret", webhook_has_secret(webhook));
    json_text_field(json, "createdAt", config_text(webhook, "created_at"));
    json_text_field(json, "updatedAt", config_text(webhook, "updated_at"));
    json_close(json, '}');
}

static uint64_t count_of_site(const struct call *call) {
    uint64_t count = 0;
    CONFIG_EACH (webhook, call->feed->webhooks) {
        count += setting_is(webhook, "site", call->site);
    }
    return count;
}

struct error *webhooks_list(struct call *call) {
    json_open(&call->json, '[');
    CONFIG_EACH (webhook, call->feed->webhooks) {
        if (setting_is(webhook, "site", call->site))
            write_webhook(&call->json, webhook);
    }
    json_close(&call->json, ']');
    call_succeed_with_total(call, count_of_site(call));
    return NULL;
}

struct error *webhooks_get(struct call *call) {
    const cJSON *webhook;
    TRY(webhooks_find(call, call->id, &webhook));
    write_webhook(&call->json, webhook);
    call_begin_meta(call);
    call_succeed(call);
    return NULL;
}

static void stamp(cJSON *settings, const char *name) {
    char now[CLOCK_TEXT_SIZE];
    cJSON_DeleteItemFromObjectCaseSensitive(settings, name);
    cJSON_AddStringToObject(settings, name, clock_format(now, clock_wall_us(), CLOCK_MILLIS).data);
}

struct error *webhooks_when_saved(struct call *call, route_fn *route) {
    if (!call->feed->saving_webhook)
        return route(call);
    call->deferred = route;
    list_append(&call->feed->after_saving, &call->waiting);
    return NULL;
}

/* NULL deletes the call's webhook. `done` begins with end_saving. */
static void begin_saving(struct call *call, cJSON *settings, webhooks_done_fn *done) {
    call->feed->saving_webhook = true;
    webhooks_save(call->feed, call->id, settings, done, call);
}

static void end_saving(struct feed *feed) {
    feed->saving_webhook = false;
    for (struct list *link; !feed->saving_webhook && (link = list_pop(&feed->after_saving));) {
        struct call *call = CONTAINER_OF(link, struct call, waiting);
        struct error *error = call->deferred(call);
        if (error)
            call_fail(call, error);
    }
}

static void on_saved(void *data, struct error *error) {
    struct call *call = data;
    end_saving(call->feed);
    if (!error) {
        log_info(call->feed->entry->id, "%s saved the webhook %s", call->key->actor, call->id);
        error = webhooks_get(call);
    }
    if (error)
        call_fail(call, error);
}

static void save(struct call *call, cJSON *settings) {
    input_merge(settings, call->body);
    stamp(settings, "updated_at");
    begin_saving(call, settings, on_saved);
}

struct error *webhooks_create(struct call *call) {
    TRY(input_check_body(call->body, FIELDS, false));
    TRY(webhook_check(call->body));
    if (count_of_site(call) >= MAX_PER_SITE)
        return api_error("LIMIT_EXCEEDED", "a site has at most %d webhooks", MAX_PER_SITE);
    cJSON *settings = cJSON_CreateObject();
    cJSON_AddStringToObject(settings, "site", call->site);
    cJSON_AddObjectToObject(settings, "headers");
    stamp(settings, "created_at");
    call->id = feed_new_id("wh");
    call->status = 201;
    save(call, settings);
    return NULL;
}

struct error *webhooks_patch(struct call *call) {
    const cJSON *webhook;
    TRY(webhooks_find(call, call->id, &webhook));
    TRY(input_check_body(call->body, FIELDS, true));
    TRY(webhook_check(call->body));
    /* To send events somewhere else is to read them. */
    bool redirects = config_get(call->body, "url") || config_get(call->body, "headers");
    LIST_EACH (link, &call->feed->subscribers) {
        if (redirects && setting_is(SUBSCRIBER_OF(link)->settings, "webhook_id", call->id))
            TRY(key_check_reads(call->key, SUBSCRIBER_OF(link)->filter.collections));
    }
    save(call, cJSON_Duplicate(webhook, true));
    return NULL;
}

static void on_deleted(void *data, struct error *error) {
    struct call *call = data;
    end_saving(call->feed);
    if (!error)
        log_info(call->feed->entry->id, "%s deleted the webhook %s", call->key->actor, call->id);
    call_confirm(call, error, "deleted");
}

struct error *webhooks_delete(struct call *call) {
    const cJSON *webhook;
    TRY(webhooks_find(call, call->id, &webhook));
    LIST_EACH (link, &call->feed->subscribers) {
        if (setting_is(SUBSCRIBER_OF(link)->settings, "webhook_id", call->id))
            return api_error("WEBHOOK_IN_USE", "delete the subscription %s first",
                             SUBSCRIBER_OF(link)->id);
    }
    begin_saving(call, NULL, on_deleted);
    return NULL;
}
