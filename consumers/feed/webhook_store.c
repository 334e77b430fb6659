#include "consumers/feed/webhook_store.h"

#include "runtime/json/parser.h"
#include "runtime/store/state.h"

#define COMPUTED_TOTAL                                                                             \
    "(SELECT coalesce(sum(checksum(id, feed, settings) >> 32), 0) FROM feed_webhooks)"

struct exchange {
    struct state_request request;
    struct feed *feed;
    char *id;        /* NULL for a load */
    cJSON *settings; /* for a load: of them all */
    webhooks_done_fn *done;
    void *data;
};

static struct exchange *exchange_of(struct state_request *request) {
    return CONTAINER_OF(request, struct exchange, request);
}

static struct error *read_row(const struct store_row *row, void *webhooks) {
    cJSON *settings;
    TRY(error_wrap(json_parse(row_bytes(row, 1), &settings), "the stored webhook %s is damaged",
                   row_text(row, 0)));
    cJSON_AddItemToObject(webhooks, row_text(row, 0), settings);
    return NULL;
}

static struct error *write_row(const struct exchange *exchange, struct store *store) {
    const char *feed_id = exchange->feed->entry->id;
    if (!exchange->settings)
        return store_run(store, "DELETE FROM feed_webhooks WHERE id = ?", "t", exchange->id);
    struct buffer text = {0};
    json_tree(&(struct json_writer){.out = &text}, exchange->settings);
    struct error *error = store_run(store,
                                    "INSERT INTO feed_webhooks VALUES (?, ?, ?) "
                                    "ON CONFLICT (id) DO UPDATE SET settings = excluded.settings",
                                    "ttt", exchange->id, feed_id, buffer_text(&text));
    buffer_free(&text);
    return error;
}

static struct error *run(struct state_request *request, struct store *store) {
    struct exchange *exchange = exchange_of(request);
    int64_t intact = 0;
    TRY(store_each(store, row_read_integers, &intact,
                   "SELECT 1 FROM feed_webhooks_total WHERE total = " COMPUTED_TOTAL, ""));
    if (!intact)
        return store_damaged(store, "the feed's webhooks fail their checksum");
    if (!exchange->id)
        return store_each(store, read_row, exchange->settings,
                          "SELECT id, settings FROM feed_webhooks WHERE feed = ? ORDER BY rowid",
                          "t", exchange->feed->entry->id);
    TRY(write_row(exchange, store));
    return store_run(store, "UPDATE feed_webhooks_total SET total = " COMPUTED_TOTAL, "");
}

static void apply(struct feed *feed, const char *id, cJSON *settings) {
    if (!id) {
        cJSON_Delete(feed->webhooks);
        feed->webhooks = settings;
    } else if (!settings) {
        cJSON_DeleteItemFromObjectCaseSensitive(feed->webhooks, id);
    } else if (!cJSON_ReplaceItemInObjectCaseSensitive(feed->webhooks, id, settings)) {
        cJSON_AddItemToObject(feed->webhooks, id, settings);
    }
}

static void on_done(struct state_request *request, struct error *error) {
    struct exchange *exchange = exchange_of(request);
    if (error)
        cJSON_Delete(exchange->settings);
    else
        apply(exchange->feed, exchange->id, exchange->settings);
    exchange->done(exchange->data, error);
    free(exchange->id);
    free(exchange);
}

void webhooks_save(struct feed *feed, const char *id, cJSON *settings, webhooks_done_fn *done,
                   void *data) {
    struct exchange *exchange = memory_alloc(sizeof *exchange);
    *exchange =
        (struct exchange){{.run = run, .done = on_done}, feed, text_copy(id), settings, done, data};
    state_submit(&exchange->request);
}

void webhooks_load(struct feed *feed, webhooks_done_fn *done, void *data) {
    webhooks_save(feed, NULL, cJSON_CreateObject(), done, data);
}
