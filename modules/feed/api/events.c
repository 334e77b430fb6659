/* GET /events: one page of envelopes, held open for a while if there is none yet. */
#include <sys/param.h>

#include "modules/feed/api/input.h"
#include "modules/feed/api/routes.h"
#include "modules/feed/api/scan.h"
#include "modules/feed/subscriber.h"
#include "modules/subscription/operate.h"
#include "runtime/loop/timer.h"

enum {
    DEFAULT_LIMIT = 100,
    MAX_LIMIT = 500,
    MAX_WAIT_S = 25,
    MAX_ASKED_WAIT_S = 1000000000,
    PAGE_BYTES = 4 << 20, /* a page that has this much takes no more */
    PAUSED_WAIT_MS = 1000,
};

struct page {
    struct scan scan;
    int64_t limit;
    cJSON *collections;
    const char *subscription_id;
    int64_t subscription_updated_us;
    bool paused;
    bool redone;
    struct list link;
};

static struct list followers; /* the pages of subscriptions */

static struct error *read_page(struct call *call, bool redone);

static void page_free(struct page *page) {
    list_remove(&page->link);
    cJSON_Delete(page->collections);
    free(page);
}

static bool take(struct scan *scan, const struct event *event, uint64_t part) {
    struct call *call = scan->call;
    if ((int64_t)scan->taken == CONTAINER_OF(scan, struct page, scan)->limit ||
        call->out.size >= MIN(PAGE_BYTES, http_request_room(call->request)))
        return false;
    scan->filter.view.write_json(&scan->filter.view, &call->json, source_origin(call->feed->source),
                                 event, part);
    return true;
}

/* A page that began before a replay would, once acked, undo it. One that began before a pause, a
 * new filter or a deletion would ignore that. */
static bool is_outdated(const struct page *page) {
    if (!page->subscription_id || page->redone)
        return false;
    const struct subscription *subscription = subscription_find(page->subscription_id);
    return !subscription ||
           subscription_info(subscription).updated_us != page->subscription_updated_us;
}

static void read_again(struct call *call) {
    call_discard_data(call);
    struct error *error = read_page(call, true);
    if (error)
        call_fail(call, error);
}

/* Events before a failure are sent first; the next read meets the failure again. */
static void on_end(struct scan *scan, bool more, struct error *error) {
    struct page *page = CONTAINER_OF(scan, struct page, scan);
    struct call *call = scan->call;
    if (is_outdated(page)) {
        error_free(error);
        read_again(call);
    } else if (error && !scan->taken) {
        struct subscription *subscription =
            page->subscription_id ? subscription_find(page->subscription_id) : NULL;
        if (subscription && subscription_pulls(subscription))
            subscription_dispatch(subscription); /* so that it notices that it is stale */
        call_fail(call, error);
    } else {
        char cursor[CURSOR_TEXT_SIZE];
        error_free(error);
        json_close(&call->json, ']');
        call_begin_meta(call);
        json_text_field(&call->json, "nextCursor", cursor_format(cursor, scan->position).data);
        json_boolean_field(&call->json, "hasMore", more);
        call_succeed(call);
    }
    page_free(page);
}

static void on_paused_wait(void *data) {
    struct scan *scan = data;
    timer_destroy(scan->timer);
    on_end(scan, false, NULL);
}

static struct error *follow_subscription(struct page *page) {
    struct scan *scan = &page->scan;
    struct call *call = scan->call;
    struct subscription *subscription;
    if (http_request_query(call->request, "collections") ||
        http_request_query(call->request, "operations"))
        return error_new(ERROR_INVALID, "a subscription has its own collections and operations");
    TRY(record_find(call, page->subscription_id, &subscription));
    const struct subscriber *subscriber = subscriber_of(subscription);
    if (!subscriber)
        return error_new(ERROR_INVALID, "only its own script reads an extension's events");
    TRY(key_check_reads(call->key, subscriber->filter.collections));

    /* The subscription may change or go while the page is read. */
    page->collections = cJSON_Duplicate(subscriber->filter.collections, true);
    scan->filter.collections = page->collections;
    scan->filter.operations = subscriber->filter.operations;
    scan->filter.with_rows = subscriber->filter.with_rows;
    struct subscription_info info = subscription_info(subscription);
    page->subscription_updated_us = info.updated_us;
    list_append(&followers, &page->link);
    page->paused = info.state == SUBSCRIPTION_PAUSED;
    scan->floor = info.resume.floor;
    if (!http_request_query(call->request, "cursor")) {
        scan->position.sequence = info.resume.sequence + (info.resume_part != 0);
        scan->position.part = info.resume_part;
    }
    return NULL;
}

static struct error *read_filter(struct page *page) {
    struct call *call = page->scan.call;
    cJSON *operations = NULL;
    TRY(input_list(call, &COLLECTIONS_FIELD, &page->collections));
    if (page->collections)
        TRY(key_check_reads(call->key, page->collections));
    struct error *error = input_list(call, &OPERATIONS_FIELD, &operations);
    filter_narrow(&page->scan.filter, page->collections, operations);
    cJSON_Delete(operations);
    return error;
}

static struct error *read_query(struct page *page) {
    struct call *call = page->scan.call;
    int64_t wait_s = 0;
    TRY(input_integer(call, "limit", 1, MAX_LIMIT, &page->limit));
    TRY(input_integer(call, "wait", 0, MAX_ASKED_WAIT_S, &wait_s));
    page->scan.wait_ms = page->redone ? 0 : (wait_s < MAX_WAIT_S ? wait_s : MAX_WAIT_S) * 1000;
    TRY(scan_position(call, "cursor", &page->scan.position));
    page->subscription_id = http_request_query(call->request, "subscription");
    return page->subscription_id ? follow_subscription(page) : read_filter(page);
}

static struct error *read_page(struct call *call, bool redone) {
    struct page *page = memory_alloc(sizeof *page);
    struct scan *scan = &page->scan;
    page->limit = DEFAULT_LIMIT;
    page->redone = redone;
    *scan = (struct scan){.call = call, .take = take, .end = on_end};
    scan->filter = filter_of_site(&call->feed->envelopes, call->site, call->feed->with_rows);
    scan->filter.permissions = call->key->permissions;
    struct error *error = read_query(page);
    if (error) {
        page_free(page);
        return error;
    }
    json_open(&call->json, '[');
    if (page->paused) {
        scan->timer = timer_create_for(on_paused_wait, scan);
        timer_start(scan->timer, scan->wait_ms ? PAUSED_WAIT_MS : 0);
    } else {
        scan_start(scan);
    }
    return NULL;
}

struct error *events_read(struct call *call) {
    return read_page(call, false);
}

void events_refresh(const char *subscription_id) {
    LIST_EACH (link, &followers) {
        struct page *page = CONTAINER_OF(link, struct page, link);
        struct feed_task *task = &page->scan.call->task;
        if (task->hurry && strcmp(page->subscription_id, subscription_id) == 0 && is_outdated(page))
            task->hurry(task);
    }
}
