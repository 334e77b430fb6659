/* GET /events: one page of envelopes, held open for a while if there is none yet. It is read from
 * the journal, or during a pull subscription's backfill from the batch that is out (pull.h). */
#include <sys/param.h>

#include "consumers/feed/api/routes.h"
#include "consumers/feed/api/scan.h"
#include "consumers/feed/subscriber.h"
#include "consumers/subscription/operate.h"
#include "runtime/loop/timer.h"

enum {
    MAX_WAIT_S = 25,
    PAGE_BYTES = 4 << 20, /* a page that has this much takes no more */
    PAUSED_WAIT_MS = 1000,
    /* An empty page in a backfill says that there is more, so readers come straight back. */
    LEAST_BATCH_WAIT_MS = 250,
    OVERRUN_WAIT_MS = 1000,
};

struct page {
    struct feed_scan scan;
    int64_t limit;
    cJSON *collections;
    const char *subscription_id;
    int64_t subscription_updated_us;
    bool paused;
    bool redone;
    bool from_batch;
    bool overran;     /* it starts past the end of a batch that is not acked */
    int64_t asked_ms; /* when the request came */
    struct list link;
};

/* The open requests that read through a subscription. */
static struct list followers;

/* `before` is NULL, or the page that this takes the place of. */
static struct error *read_page(struct call *call, const struct page *before);

static void page_free(struct page *page) {
    list_remove(&page->link);
    cJSON_Delete(page->collections);
    free(page);
}

static bool take(struct feed_scan *scan, const struct event *event, uint64_t part) {
    struct call *call = scan->call;
    if ((int64_t)scan->taken == CONTAINER_OF(scan, struct page, scan)->limit ||
        call->out.size >= MIN(PAGE_BYTES, http_request_room(call->request)))
        return false;
    scan->filter.view.write_json(&scan->filter.view, &call->json, source_origin(call->feed->source),
                                 event, part);
    return true;
}

static bool is_in_backfill(const struct subscription *subscription) {
    return subscription_pulls(subscription) && subscription_info(subscription).gets_batches;
}

/* The engine does not see what a pull subscription reads from the journal, so it is told of the
 * changes that may leave a copy wrong. */
static bool take_from_journal(struct feed_scan *scan, const struct event *event, uint64_t part) {
    const char *id = CONTAINER_OF(scan, struct page, scan)->subscription_id;
    const struct view *view = &scan->filter.view;
    struct subscription *subscription =
        id && view->change_of(view, event).rows != ROWS_SAME ? subscription_find(id) : NULL;
    if (subscription && subscription_pulls(subscription))
        subscription_pulled(subscription, event);
    return take(scan, event, part);
}

/* Whether the subscription has changed since this page began, so that it must be read again. After
 * a replay, an ack of the old page would undo the replay. After a pause, a new filter or a
 * deletion, the page would ignore that. Once a backfill has begun, the page could deliver a change
 * before the backfill delivers an older version of the same row. */
static bool is_outdated(const struct page *page) {
    if (!page->subscription_id || page->from_batch)
        return false;
    const struct subscription *subscription = subscription_find(page->subscription_id);
    if (subscription && is_in_backfill(subscription))
        return true;
    return !page->redone && (!subscription || subscription_info(subscription).updated_us !=
                                                  page->subscription_updated_us);
}

static void read_again(const struct page *page) {
    struct call *call = page->scan.call;
    call_discard_data(call);
    struct error *error =
        feed_ready(call->feed) ? read_page(call, page) : key_unavailable(call->key);
    if (error)
        call_fail(call, error);
}

/* Events before a failure are sent first; the next read meets the failure again. */
static void on_end(struct feed_scan *scan, bool more, struct error *error) {
    struct page *page = CONTAINER_OF(scan, struct page, scan);
    struct call *call = scan->call;
    if (is_outdated(page)) {
        error_free(error);
        read_again(page);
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
        json_text_field(&call->json, "nextCursor", cursor_format(cursor, scan->cursor).data);
        json_boolean_field(&call->json, "hasMore", more);
        if (json_get(call->input, "skipped"))
            json_boolean_field(&call->json, "skipped", json_get_flag(call->input, "skipped"));
        call_succeed(call);
    }
    page_free(page);
}

static void on_paused_wait(void *data) {
    struct feed_scan *scan = data;
    timer_destroy(scan->timer);
    on_end(scan, false, NULL);
}

static void stop_waiting(struct page *page) {
    timer_destroy(page->scan.timer);
    page->scan.call->task.finish_early = NULL;
    http_request_unwatch(page->scan.call->request);
}

static void give_up(void *data) {
    struct page *page = data;
    stop_waiting(page);
    on_end(&page->scan, !page->overran, NULL);
}

static void finish_waiting(struct feed_task *task) {
    give_up(CONTAINER_OF(task, struct call, task)->data);
}

static void look_again(void *data) {
    stop_waiting(data);
    read_again(data);
    page_free(data);
}

static void await_batch(struct page *page) {
    struct feed_scan *scan = &page->scan;
    int64_t wait_ms = page->overran ? MIN(scan->wait_ms, OVERRUN_WAIT_MS)
                                    : MAX(scan->wait_ms, LEAST_BATCH_WAIT_MS);
    scan->timer = timer_create_for(give_up, page);
    timer_start(scan->timer, (uint64_t)MAX(0, page->asked_ms + wait_ms - clock_monotonic_ms()));
    scan->call->data = page;
    scan->call->task.finish_early = finish_waiting;
    http_request_watch(scan->call->request, give_up, page);
}

/* The next batch comes only after the ack of this one. A reader that asks for it first gets an
 * empty page, which it can ack. If it asks again, its ack was lost, so it gets the items again. */
static void read_batch(struct page *page, struct subscription *subscription) {
    struct feed_scan *scan = &page->scan;
    struct pull *pull = &subscriber_of(subscription)->pull;
    pull_start_backfill(pull, subscription);
    const struct batch *batch = pull->batch;
    size_t next = pull_items_behind(pull, scan->cursor);
    if (batch && next == batch->count && pull->was_overrun)
        next = pull->acked;
    page->overran = pull->was_overrun = batch && next == batch->count;
    if (!batch || page->overran) {
        http_request_end_turn(scan->call->request);
        await_batch(page);
    } else if (!http_request_take_turn(scan->call->request, look_again, page)) {
        await_batch(page);
    } else {
        for (; next < batch->count && take(scan, &batch->events[next], batch->parts[next]);
             next++) {
            scan->cursor = envelope_cursor(&scan->filter, batch->origin, &batch->events[next],
                                           batch->parts[next]);
            scan->taken++;
        }
        on_end(scan, true, NULL);
    }
}

/* Decides where the page starts: at the client's cursor, or else at the subscription's checkpoint.
 * A backfill row's cursor has a meaning only within the batch that is out, so without a batch the
 * checkpoint is used. During a backfill, the checkpoint is also used for a cursor that is older
 * than the last ack. */
static struct error *find_start(struct page *page, const struct subscription_info *info) {
    struct feed_scan *scan = &page->scan;
    const char *text = json_get_text(scan->call->input, "cursor");
    struct cursor given;
    bool is_ours = text && cursor_parse(slice_of(text), &given) &&
                   given.journal == source_origin(scan->call->feed->source)->journal;
    scan->cutoff = info->resume.cutoff;
    scan->cursor = feed_scan_cursor(scan->call, info->resume.sequence + (info->resume_part != 0));
    scan->cursor.part = info->resume_part;
    if (is_ours && given.in_snapshot) {
        scan->cursor = page->from_batch ? given : scan->cursor;
        return NULL;
    }
    if (!text || (is_ours && page->from_batch && given.sequence < info->cursor.sequence))
        return NULL;
    return feed_scan_parse_cursor(scan->call, "cursor", &scan->cursor);
}

static struct error *follow_subscription(struct page *page) {
    struct feed_scan *scan = &page->scan;
    struct call *call = scan->call;
    struct subscription *subscription;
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
    page->from_batch = is_in_backfill(subscription);
    return find_start(page, &info);
}

static struct error *read_query(struct page *page) {
    const cJSON *input = page->scan.call->input;
    page->limit = json_get_integer(input, "limit");
    page->scan.wait_ms = MIN(json_get_integer(input, "wait"), MAX_WAIT_S) * 1000;
    page->subscription_id = json_get_text(input, "subscription");
    if (page->subscription_id)
        return follow_subscription(page);
    filter_narrow(&page->scan.filter, json_get(input, "collections"),
                  json_get(input, "operations"));
    return feed_scan_parse_cursor(page->scan.call, "cursor", &page->scan.cursor);
}

static struct error *read_page(struct call *call, const struct page *before) {
    struct page *page = memory_alloc(sizeof *page);
    struct feed_scan *scan = &page->scan;
    page->redone = before;
    page->asked_ms = before ? before->asked_ms : clock_monotonic_ms();
    *scan = (struct feed_scan){.call = call, .take = take_from_journal, .end = on_end};
    scan->filter = filter_of_site(&call->feed->envelopes, call->site, call->feed->with_rows);
    scan->filter.permissions = call->key->permissions;
    struct error *error = read_query(page);
    if (error) {
        page_free(page);
        return error;
    }
    json_open(&call->json, '[');
    if (page->redone && !page->from_batch)
        scan->wait_ms = 0;
    if (page->from_batch) {
        read_batch(page, subscription_find(page->subscription_id));
    } else if (page->paused) {
        http_request_end_turn(call->request);
        scan->timer = timer_create_for(on_paused_wait, scan);
        timer_start(scan->timer, scan->wait_ms ? PAUSED_WAIT_MS : 0);
    } else {
        feed_scan_start(scan);
    }
    return NULL;
}

struct error *events_read(struct call *call) {
    return read_page(call, NULL);
}

/* Refreshing a page can open a new one in its place. The list is moved aside first, so that this
 * loop does not visit the new page too. */
void events_refresh(const char *subscription_id) {
    struct list due = {0};
    list_move(&due, &followers);
    for (struct list *link; (link = list_pop(&due));) {
        struct page *page = CONTAINER_OF(link, struct page, link);
        struct feed_task *task = &page->scan.call->task;
        list_append(&followers, link);
        if (!task->finish_early || strcmp(page->subscription_id, subscription_id) != 0)
            continue;
        if (page->from_batch)
            look_again(page);
        else if (is_outdated(page))
            task->finish_early(task);
    }
}
