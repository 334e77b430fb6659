/* The routes about a subscription's backfills, and what its record says of them. */
#include <sys/param.h>

#include "modules/feed/api/input.h"
#include "modules/feed/api/routes.h"
#include "modules/feed/subscriber.h"
#include "modules/subscription/operate.h"

enum { HOUR_MS = 3600000, STARTS_AN_HOUR = 20, START_COST_MS = HOUR_MS / STARTS_AN_HOUR };

/* A backfill reads every site's rows, so one site must not be able to keep the database at it. */
struct error *backfills_charge(const struct call *call) {
    if (key_operates_source(call->key))
        return NULL;
    cJSON *paid = cJSON_GetObjectItemCaseSensitive(call->feed->backfills_paid_ms, call->site);
    if (!paid)
        paid = cJSON_AddNumberToObject(call->feed->backfills_paid_ms, call->site, 0);
    int64_t now_ms = clock_monotonic_ms();
    int64_t paid_ms = MAX((int64_t)paid->valuedouble, now_ms) + START_COST_MS;
    if (paid_ms > now_ms + HOUR_MS)
        return api_error("LIMIT_EXCEEDED",
                         "a site may start or restart %d backfills an hour: try again in %lld s",
                         STARTS_AN_HOUR, (long long)(paid_ms - now_ms - HOUR_MS) / 1000 + 1);
    cJSON_SetNumberHelper(paid, (double)paid_ms);
    return NULL;
}

struct error *backfills_check_source(const struct call *call) {
    struct error *error = source_check_complete(call->feed->source);
    if (!error || key_operates_source(call->key))
        return error;
    error_free(error);
    return error_new(ERROR_INVALID, "the source leaves out some changes, so a copy would be wrong");
}

/* The engine also knows tables by their own names, and its refusals would tell of hidden ones. So
 * it gets only names that are the subscription's collections. NULL stands for them all. */
static struct error *read_request(struct call *call, struct subscription **subscription,
                                  const cJSON **collections) {
    TRY(record_find(call, call->id, subscription));
    TRY(input_check_body(call->body, FIELDS(&COLLECTIONS_FIELD), false));
    const cJSON *names = config_get(call->body, COLLECTIONS_FIELD.name);
    const struct relations *tables = source_tables(call->feed->source);
    CONFIG_EACH (name, names) {
        bool is_found = false;
        for (size_t i = 0; i < tables->count && !is_found; i++) {
            const char *collection = subscription_collection(*subscription, tables->items[i]);
            is_found = collection && strcmp(collection, name->valuestring) == 0;
        }
        if (!is_found)
            return error_new(ERROR_INVALID, "the subscription has no collection \"%s\"",
                             name->valuestring);
    }
    *collections = names && names->child ? names : NULL;
    return NULL;
}

struct error *backfills_request(struct call *call) {
    struct subscription *subscription;
    const cJSON *collections = NULL;
    TRY(read_request(call, &subscription, &collections));
    const struct subscriber *subscriber = subscriber_of(subscription);
    TRY(key_check_reads(call->key,
                        collections || !subscriber ? collections : subscriber->filter.collections));
    TRY(backfills_check_source(call));
    TRY(backfills_charge(call));
    call->status = 202;
    subscription_snapshot(subscription, (struct backfill_request){.tables = collections},
                          call->key->actor, record_answer, call);
    return NULL;
}

struct error *backfills_cancel(struct call *call) {
    struct subscription *subscription;
    TRY(record_find(call, call->id, &subscription));
    subscription_cancel_snapshot(subscription, call->key->actor, record_answer, call);
    return NULL;
}

struct error *backfills_accept(struct call *call) {
    struct subscription *subscription;
    const cJSON *collections = NULL;
    TRY(read_request(call, &subscription, &collections));
    subscription_accept(subscription, collections, call->key->actor, record_answer, call);
    return NULL;
}

static void write_count(struct json_writer *json, const char *name, uint64_t count, bool is_shown) {
    json_key(json, slice_of(name));
    if (is_shown)
        json_integer(json, (int64_t)count);
    else
        json_null(json);
}

/* The engine counts the rows of all sites together. */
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

/* The engine's reason may name a hidden column, or another site's partition. */
static void write_need(struct call *call, const char *collection, const char *reason) {
    json_open(&call->json, '{');
    json_text_field(&call->json, "collection", collection);
    json_text_field(&call->json, "reason",
                    reason && key_operates_source(call->key)
                        ? reason
                        : "its rows may differ from what was delivered");
    json_close(&call->json, '}');
}

/* A table may have been renamed or dropped in events that the subscription has yet to read. */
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

void backfills_write(struct call *call, struct subscription *subscription) {
    struct subscription_info info = subscription_info(subscription);
    if (info.options->consumer->policy(info.options->data).refreshes)
        json_boolean_field(&call->json, "refresh", true);
    if (info.in_snapshot)
        write_progress(call, subscription);
    if (info.needs_backfill)
        write_needs(call, subscription, info.needs_backfill);
}
