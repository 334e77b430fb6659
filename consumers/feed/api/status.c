/* GET /status: a site's source, as far as it is that site's business. Events are counted through
 * the site's filter, so the figures say nothing of other sites. */
#include "consumers/feed/api/routes.h"
#include "consumers/feed/api/scan.h"
#include "consumers/subscription/operate.h"
#include "runtime/json/parser.h"

struct tally {
    struct feed_scan scan;
    int64_t newest_us;
};

static bool take(struct feed_scan *scan, const struct event *event, uint64_t part) {
    (void)part;
    CONTAINER_OF(scan, struct tally, scan)->newest_us = event->transaction.time_us;
    return scan->taken < SUBSCRIPTION_LAG_LIMIT;
}

static void write_source(struct call *call, const struct tally *tally, bool more) {
    struct json_writer *json = &call->json;
    struct source *source = call->feed->source;
    const struct entry *entry = source_entry(source);
    char cursor[CURSOR_TEXT_SIZE];
    json_open(json, '{');
    json_text_field(json, "id", entry->id);
    json_text_field(json, "engine", source_engine(source));
    json_text_field(json, "state", entry_state_name(entry->state));
    json_text_field(json, "error",
                    entry->error && key_operates_source(call->key) ? entry->error->message : NULL);
    json_text_field(json, "earliestCursor",
                    cursor_format(cursor, feed_scan_cursor(call, source_tail(source))).data);
    json_text_field(json, "latestCursor",
                    cursor_format(cursor, feed_scan_cursor(call, source_head(source))).data);
    json_integer_field(json, "events", (int64_t)tally->scan.taken);
    json_boolean_field(json, "moreEvents", more);
    json_time_field(json, "lastEventAt", more ? 0 : tally->newest_us);
    json_integer_field(json, "lagBytes", (int64_t)source_backlog(source).unread_bytes);
    json_close(json, '}');
}

static void write_collections(struct call *call, const struct view *view) {
    const struct relations *tables = source_tables(call->feed->source);
    json_open(&call->json, '[');
    for (size_t i = 0; i < tables->count; i++) {
        const char *name = view->name_of(view, tables->items[i]);
        if (name)
            json_text(&call->json, name);
    }
    json_close(&call->json, ']');
}

static void write_status(struct call *call, const struct tally *tally, bool more) {
    struct json_writer *json = &call->json;
    json_open(json, '{');
    json_text_field(json, "siteId", call->site);
    json_text_field(json, "feed", call->feed->entry->id);
    json_text_field(json, "payloadMode", payload_mode_name(call->feed->with_rows));
    json_boolean_field(json, "withholdsChanges", call->feed->problem != NULL);
    json_text_field(json, "keyId", call->key->id);
    JSON_KEY(json, "capabilities");
    json_tree(json, call->key->capabilities);
    JSON_KEY(json, "collections");
    write_collections(call, &tally->scan.filter.view);
    JSON_KEY(json, "sources");
    json_open(json, '[');
    write_source(call, tally, more);
    json_close(json, ']');
    json_close(json, '}');
}

static void on_end(struct feed_scan *scan, bool more, struct error *error) {
    struct tally *tally = CONTAINER_OF(scan, struct tally, scan);
    if (error) {
        call_fail(scan->call, error);
    } else {
        write_status(scan->call, tally, more);
        call_begin_meta(scan->call);
        call_succeed(scan->call);
    }
    free(tally);
}

struct error *status_read(struct call *call) {
    struct cursor since;
    TRY(feed_scan_parse_cursor(call, "since", &since));
    struct tally *tally = memory_alloc(sizeof *tally);
    tally->scan = (struct feed_scan){
        .call = call,
        .filter = filter_of_site(&call->feed->envelopes, call->site, false),
        .cursor = since,
        .passes_gaps = true,
        .take = take,
        .end = on_end,
    };
    if (!key_manages(call->key))
        tally->scan.filter.permissions = call->key->permissions;
    feed_scan_start(&tally->scan);
    return NULL;
}
