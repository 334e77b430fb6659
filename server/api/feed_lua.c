/* What the routes ask of a feed. native.d.lua describes each function. */
#include "consumers/feed/api/routes.h"
#include "consumers/feed/subscriber.h"
#include "consumers/feed/webhook/send.h"
#include "consumers/feed/webhook_store.h"
#include "runtime/entry/host.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"
#include "server/api/exchange.h"

/* Keys */

static int identify(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    const struct key *key;
    const char *site;
    exchange_try(L, keys_identify(exchange->request, &key, &site));
    exchange_try(L, feed_ready(key->feed) ? NULL : key_unavailable(key));
    exchange->call = call_create(exchange->request, key, site);
    const struct {
        const char *name;
        bool value;
    } flags[] = {{"manages", key_manages(key)},
                 {"reads", key->reads},
                 {"operates_source", key_operates_source(key)},
                 {"with_rows", key->feed->with_rows}};
    lua_createtable(L, 0, 8);
    binding_set_text(L, "site", site);
    binding_set_text(L, "feed", key->feed->entry->id);
    binding_set_text(L, "actor", key->actor);
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        lua_pushboolean(L, flags[i].value);
        lua_setfield(L, -2, flags[i].name);
    }
    return 1;
}

/* Other work runs between any two steps of a task, so the feed may have stopped or failed. */
static struct call *call_check(lua_State *L) {
    struct call *call = exchange_check(L)->call;
    exchange_try(L, feed_ready(call->feed) ? NULL : key_unavailable(call->key));
    return call;
}

static int check_reads(lua_State *L) {
    const struct key *key = call_check(L)->key;
    cJSON *collections = lua_isnoneornil(L, 2) ? NULL : exchange_to_tree(L, 2);
    struct error *error = key_check_reads(key, collections);
    cJSON_Delete(collections);
    exchange_try(L, error);
    return 0;
}

static int check_manages_all(lua_State *L) {
    exchange_try(L, keys_check_operator(exchange_check(L)->request));
    return 0;
}

static void write_key(struct json_writer *json, const struct key *key) {
    const struct feed *feed = key->feed;
    json_open(json, '{');
    json_text_field(json, "id", key->id);
    json_text_field(json, "feed", feed->entry->id);
    JSON_KEY(json, "capabilities");
    json_tree(json, key->capabilities);
    JSON_KEY(json, "sites");
    json_open(json, '[');
    json_text(json, key->site);
    if (strcmp(key->site, ALL_SITES) == 0) {
        LIST_EACH (link, &feed->keys)
            json_text(json, KEY_OF(link)->site);
        LIST_EACH (link, &feed->subscribers)
            json_text(json, SUBSCRIBER_OF(link)->filter.site);
        CONFIG_EACH (webhook, feed->webhooks)
            json_text(json, json_get_text(webhook, "site"));
    }
    json_close(json, ']');
    json_close(json, '}');
}

static int list_keys(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    struct json_writer json = {.out = &exchange->output};
    const struct entry *entry;
    struct token token;
    exchange_try(L, token_of_request(exchange->request, &token));
    json_open(&json, '[');
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        const struct feed *feed = feed_of(entry);
        if (!feed || feed->server != exchange->request->server)
            continue;
        LIST_EACH (link, &feed->keys) {
            if (token_equal(&KEY_OF(link)->token, &token))
                write_key(&json, KEY_OF(link));
        }
    }
    json_close(&json, ']');
    return exchange_push_output(L, exchange);
}

static int delegate(lua_State *L) {
    static const char *const names[] = {"events", "status", "records", "record",
                                        "ack",    "item",   NULL};
    static route_fn *const routes[] = {events_read, status_read, records_list,
                                       record_get,  record_ack,  item_get};
    struct exchange *exchange = exchange_check(L);
    exchange->call->input = exchange_to_tree(L, 3);
    exchange->call->status = (int)luaL_checkinteger(L, 4);
    exchange->delegate = routes[luaL_checkoption(L, 2, NULL, names)];
    return 0;
}

static int check_complete(lua_State *L) {
    exchange_try(L, source_check_complete(call_check(L)->feed->source));
    return 0;
}

static int check_collection(lua_State *L) {
    exchange_try(L, collection_check_name(binding_check_text(L, 1)));
    return 0;
}

static int new_id(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    char *id = feed_new_id(binding_check_text(L, 2));
    buffer_put_text(&exchange->output, id);
    free(id);
    exchange_settle(exchange, NULL);
    return exchange_await(L);
}

/* Subscriptions */

static struct subscription *subscription_check(lua_State *L) {
    struct subscription *subscription;
    exchange_try(L, record_find(call_check(L), binding_check_text(L, 2), &subscription));
    return subscription;
}

static int get_subscription(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    const struct subscription *subscription = subscription_check(L);
    const struct relations *tables = source_tables(exchange->call->feed->source);
    struct json_writer json = {.out = &exchange->output};
    json_open(&json, '{');
    json_text_field(&json, "site", subscription_site(subscription));
    json_text_field(&json, "state", subscription_state_name(subscription_info(subscription).state));
    json_boolean_field(&json, "backfills", subscription_info(subscription).in_snapshot);
    if (subscriber_of(subscription)) {
        JSON_KEY(&json, "settings");
        json_tree(&json, subscriber_of(subscription)->settings);
    }
    JSON_KEY(&json, "collections");
    json_open(&json, '{');
    for (size_t i = 0; i < tables->count; i++) {
        const char *collection = subscription_collection(subscription, tables->items[i]);
        if (collection)
            json_boolean_field(&json, collection, true);
    }
    json_close(&json, '}');
    json_close(&json, '}');
    return exchange_push_output(L, exchange);
}

static int list_subscribers(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    const char *site = binding_check_text(L, 2);
    struct json_writer json = {.out = &exchange->output};
    json_open(&json, '{');
    LIST_EACH (link, &exchange->call->feed->subscribers) {
        if (setting_is(SUBSCRIBER_OF(link)->settings, "site", site)) {
            json_key(&json, slice_of(SUBSCRIBER_OF(link)->id));
            json_tree(&json, SUBSCRIBER_OF(link)->settings);
        }
    }
    json_close(&json, '}');
    return exchange_push_output(L, exchange);
}

static int begin_create(lua_State *L) {
    static const char *const starts[] = {"oldest", "now", "snapshot", NULL};
    struct call *call = call_check(L);
    const char *id = binding_check_text(L, 2);
    enum subscription_start start = (enum subscription_start)luaL_checkoption(L, 4, NULL, starts);
    subscriber_create(call->feed, id, exchange_to_tree(L, 3), start, call->key->actor,
                      exchange_settle, lua_touserdata(L, 1));
    return 0;
}

static int begin_change(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    struct subscriber *subscriber = subscriber_of(subscription_check(L));
    const char *actor = exchange->call->key->actor;
    if (lua_isnoneornil(L, 3))
        subscriber_delete(subscriber, actor, exchange_settle, exchange);
    else
        subscriber_update(subscriber, exchange_to_tree(L, 3), actor, exchange_settle, exchange);
    return 0;
}

static int refresh_readers(lua_State *L) {
    events_refresh(binding_check_text(L, 1));
    return 0;
}

/* Webhooks */

static int list_webhooks(lua_State *L) {
    const struct call *call = call_check(L);
    struct exchange *exchange = exchange_check(L);
    const char *id = luaL_optstring(L, 2, NULL);
    struct json_writer json = {.out = &exchange->output};
    json_open(&json, '[');
    CONFIG_EACH (webhook, call->feed->webhooks) {
        if (!call_sees(call, json_get_text(webhook, "site")) ||
            (id && strcmp(id, webhook->string) != 0))
            continue;
        json_open(&json, '{');
        json_text_field(&json, "id", webhook->string);
        JSON_KEY(&json, "settings");
        json_tree(&json, webhook);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    return exchange_push_output(L, exchange);
}

static int save_webhook(lua_State *L) {
    const struct call *call = call_check(L);
    const char *id = binding_check_text(L, 2);
    cJSON *settings = lua_isnoneornil(L, 3) ? NULL : exchange_to_tree(L, 3);
    struct error *error = webhook_check(settings);
    if (error)
        cJSON_Delete(settings);
    exchange_try(L, error);
    webhooks_save(call->feed, id, settings, exchange_settle, lua_touserdata(L, 1));
    return exchange_await(L);
}

static int log_for_feed(lua_State *L) {
    log_info(exchange_check(L)->call->feed->entry->id, "%s", binding_check_text(L, 2));
    return 0;
}

const luaL_Reg feed_functions[] = {
    {"identify", identify},
    {"check_reads", check_reads},
    {"check_manages_all", check_manages_all},
    {"keys", list_keys},
    {"delegate", delegate},
    {"check_complete", check_complete},
    {"check_collection", check_collection},
    {"new_id", new_id},
    {"subscription", get_subscription},
    {"subscribers", list_subscribers},
    {"begin_create", begin_create},
    {"begin_change", begin_change},
    {"refresh_readers", refresh_readers},
    {"webhooks", list_webhooks},
    {"save_webhook", save_webhook},
    {"log", log_for_feed},
    {NULL, NULL},
};
