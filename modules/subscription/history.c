#include "modules/subscription/history.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/store/state.h"

/* While the store cannot keep up, attempts past this go unrecorded. */
enum { MAX_WAITING_BYTES = 1 << 20, MAX_MESSAGE_BYTES = 2000 };

static void close_record(struct json_writer *json, int64_t now_us, struct buffer *log) {
    json_time_field(json, "createdAt", now_us);
    json_close(json, '}');
    buffer_put_byte(log, '\0');
}

void history_add_attempt(struct history *history, const struct attempt *attempt,
                         int64_t retention_us) {
    struct buffer *log = &history->deliveries;
    if (log->size > MAX_WAITING_BYTES)
        return;
    int64_t now_us = clock_wall_us();
    bytes_put_varint(log, attempt->number);
    bytes_put_signed(log, now_us + retention_us);

    char id[24];
    snprintf(id, sizeof id, "%" PRIu64, attempt->number);
    struct json_writer json = {.out = log};
    json_open(&json, '{');
    json_text_field(&json, "id", id);
    json_text_field(&json, "eventIdFrom", attempt->first_id);
    json_text_field(&json, "eventIdTo", attempt->last_id);
    json_integer_field(&json, "eventCount", (int64_t)attempt->count);
    json_integer_field(&json, "attempt", (int64_t)attempt->attempt);
    json_text_field(&json, "status", attempt->error ? "failed" : "success");
    JSON_KEY(&json, "httpStatus");
    if (attempt->http_status)
        json_integer(&json, attempt->http_status);
    else
        json_null(&json);
    JSON_KEY(&json, "errorMessage");
    if (attempt->error)
        json_string(&json,
                    (struct slice){attempt->error, strnlen(attempt->error, MAX_MESSAGE_BYTES)});
    else
        json_null(&json);
    json_integer_field(&json, "durationMs", attempt->duration_us / 1000);
    close_record(&json, now_us, log);
}

void history_add_audit(struct history *history, const struct audit *audit, int64_t retention_us) {
    struct buffer *log = &history->audits;
    int64_t now_us = clock_wall_us();
    bytes_put_signed(log, audit->event.size ? 0 : now_us + retention_us);

    struct json_writer json = {.out = log};
    json_open(&json, '{');
    json_text_field(&json, "subscription", audit->subscription);
    json_text_field(&json, "action", audit->action);
    json_text_field(&json, "actor", audit->actor ? audit->actor : "host");
    json_text_field(&json, "detail", audit->detail);
    if (audit->event.size) {
        JSON_KEY(&json, "event");
        json_raw(&json, audit->event);
    }
    close_record(&json, now_us, log);
}

static struct error *store_deliveries(struct store *store, const char *id, struct bytes in) {
    int64_t number = 0;
    while (bytes_left(&in)) {
        number = (int64_t)bytes_varint(&in);
        int64_t expiry = bytes_signed(&in);
        TRY(store_run(store, "REPLACE INTO subscription_deliveries VALUES (?, ?, ?, ?)", "tiit", id,
                      number, expiry, bytes_string(&in)));
    }
    return store_run(store,
                     "DELETE FROM subscription_deliveries WHERE subscription = ? AND number <= ?",
                     "ti", id, number - HISTORY_DELIVERIES);
}

/* Records expire in the order of their numbers, so this looks no further than it deletes. */
static struct error *expire_deliveries(struct store *store, const char *id) {
    return store_run(store,
                     "DELETE FROM subscription_deliveries WHERE subscription = ?1 AND number < "
                     "coalesce((SELECT number FROM subscription_deliveries WHERE subscription = ?1 "
                     "AND expires_at > ?2 ORDER BY number LIMIT 1), 1 << 62)",
                     "ti", id, clock_wall_us());
}

static struct error *expire_audits(struct store *store) {
    return store_run(store,
                     "DELETE FROM subscription_audit WHERE expires_at IS NOT NULL AND "
                     "(expires_at <= ? OR "
                     "number <= (SELECT max(number) FROM subscription_audit) - ?)",
                     "ii", clock_wall_us(), (int64_t)HISTORY_AUDITS);
}

static struct error *store_audits(struct store *store, const char *id, struct bytes in) {
    while (bytes_left(&in)) {
        int64_t expiry = bytes_signed(&in);
        TRY(store_run(store, "INSERT INTO subscription_audit VALUES (NULL, ?, nullif(?, 0), ?)",
                      "tit", id, expiry, bytes_string(&in)));
    }
    return expire_audits(store);
}

struct error *history_store(struct store *store, const char *id, const struct history *history) {
    if (history->deliveries.size)
        TRY(store_deliveries(store, id, bytes_of(buffer_slice(&history->deliveries))));
    if (history->audits.size)
        TRY(store_audits(store, id, bytes_of(buffer_slice(&history->audits))));
    return expire_deliveries(store, id);
}

void history_free(struct history *history) {
    buffer_free(&history->deliveries);
    buffer_free(&history->audits);
}

struct page {
    struct state_request request;
    enum history_log log;
    char *id;
    int64_t limit;
    int64_t offset;
    subscription_page_fn *read;
    void *data;
    struct buffer records;
    struct json_writer json;
    int64_t total;
};

static struct error *add_record(sqlite3_stmt *row, void *data) {
    json_raw(data, store_bytes(row, 0));
    return NULL;
}

#define DELIVERIES_OF " FROM subscription_deliveries WHERE subscription = ?"
#define AUDITS_OF " FROM subscription_audit WHERE subscription = coalesce(?, subscription)"
#define PAGED " ORDER BY number DESC LIMIT ? OFFSET ?"

static struct error *run_page(struct state_request *request, struct store *store) {
    struct page *page = CONTAINER_OF(request, struct page, request);
    bool audits = page->log == HISTORY_AUDIT_LOG;
    TRY(audits ? expire_audits(store) : expire_deliveries(store, page->id));
    TRY(store_each(store, store_read_integers, &page->total,
                   audits ? "SELECT count(*)" AUDITS_OF : "SELECT count(*)" DELIVERIES_OF, "t",
                   page->id));
    return store_each(store, add_record, &page->json,
                      audits ? "SELECT record" AUDITS_OF PAGED
                             : "SELECT record" DELIVERIES_OF PAGED,
                      "tii", page->id, page->limit, page->offset);
}

static void on_page(struct state_request *request, struct error *error) {
    struct page *page = CONTAINER_OF(request, struct page, request);
    json_close(&page->json, ']');
    page->read(page->data, error, buffer_slice(&page->records), (uint64_t)page->total);
    buffer_free(&page->records);
    free(page->id);
    free(page);
}

void history_read(enum history_log log, const char *id, uint64_t limit, uint64_t offset,
                  subscription_page_fn *read, void *data) {
    struct page *page = memory_alloc(sizeof *page);
    *page = (struct page){
        .request = {.run = run_page, .done = on_page},
        .log = log,
        .id = text_copy(id),
        .limit = (int64_t)limit,
        .offset = offset > INT64_MAX ? INT64_MAX : (int64_t)offset,
        .read = read,
        .data = data,
        .json = {.out = &page->records},
    };
    json_open(&page->json, '[');
    state_submit(&page->request);
}
