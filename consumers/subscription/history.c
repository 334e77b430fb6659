#include "consumers/subscription/history.h"

#include "runtime/base/bytes.h"
#include "runtime/base/clock.h"
#include "runtime/json/writer.h"
#include "runtime/store/state.h"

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
    json_time_field(&json, "createdAt", now_us);
    json_close(&json, '}');
    buffer_put_byte(log, '\0');
}

/* A row holds a run of attempts, under the number of the last. */
static struct error *store_deliveries(struct store *store, const char *id,
                                      const struct attempts *attempts) {
    int64_t number = (int64_t)attempts->last_number;
    TRY(store_run(store,
                  "INSERT INTO subscription_deliveries VALUES (?, ?, ?, ?, ?) "
                  "ON CONFLICT (subscription, number) DO UPDATE "
                  "SET expires_at = excluded.expires_at, record = excluded.record, "
                  "has_failure = excluded.has_failure",
                  "tiibi", id, number, attempts->expires_us, buffer_slice(&attempts->bytes),
                  (int64_t)attempts->has_failure));
    return store_run(store,
                     "DELETE FROM subscription_deliveries WHERE subscription = ?1 AND number <= ?2 "
                     "AND number NOT IN (SELECT number FROM subscription_deliveries WHERE "
                     "subscription = ?1 AND has_failure = 1 ORDER BY number DESC LIMIT ?3)",
                     "tii", id, number - HISTORY_DELIVERIES, (int64_t)HISTORY_FAILURES);
}

/* Records expire in the order of their numbers, so the search stops at the first one that is
 * kept. */
static struct error *expire_deliveries(struct store *store, const char *id) {
    return store_run(store,
                     "DELETE FROM subscription_deliveries WHERE subscription = ?1 AND number < "
                     "coalesce((SELECT number FROM subscription_deliveries WHERE subscription = ?1 "
                     "AND expires_at > ?2 ORDER BY number LIMIT 1), 9223372036854775807)",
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
        TRY(store_run(store,
                      "INSERT INTO subscription_audit SELECT coalesce(max(number), 0) + 1, "
                      "?, nullif(?, 0), ? FROM subscription_audit",
                      "tit", id, expiry, bytes_string(&in)));
    }
    return expire_audits(store);
}

struct error *history_store(struct store *store, const char *id, const struct history *history) {
    if (history->audits.size)
        TRY(store_audits(store, id, bytes_of(buffer_slice(&history->audits))));
    if (!history->deliveries.bytes.size)
        return NULL;
    TRY(store_deliveries(store, id, &history->deliveries));
    return expire_deliveries(store, id);
}

void history_free(struct history *history) {
    attempts_free(&history->deliveries);
    buffer_free(&history->audits);
}

struct page {
    struct state_request request;
    enum history_log log;
    char *id;
    int64_t limit;
    history_page_fn *read;
    void *data;
    struct buffer records;
    struct json_writer json;
};

static struct error *add_record(const struct store_row *row, void *data) {
    json_raw(data, row_bytes(row, 0));
    return NULL;
}

static struct error *read_audits(struct state_request *request, struct store *store) {
    struct page *page = CONTAINER_OF(request, struct page, request);
    TRY(expire_audits(store));
    return store_each(store, add_record, &page->json,
                      "SELECT record FROM subscription_audit WHERE subscription = "
                      "coalesce(?, subscription) ORDER BY number DESC LIMIT ?",
                      "ti", page->id, page->limit);
}

/* 0.1.0 stored each attempt as its JSON. */
static struct error *add_attempts(const struct store_row *row, void *lines) {
    if (!slice_has_prefix(row_bytes(row, 0), "{\"id\":"))
        attempts_write_lines(row_bytes(row, 0), lines);
    else
        buffer_printf(lines, "%s\n", row_text(row, 0));
    return NULL;
}

/* Quotes inside a string are escaped, so only the field itself can match. */
static bool is_failure(struct slice attempt) {
    static const char field[] = "\"status\":\"failed\"";
    return memmem(attempt.data, attempt.size, field, strlen(field));
}

static struct error *read_deliveries(struct state_request *request, struct store *store) {
    struct page *page = CONTAINER_OF(request, struct page, request);
    struct buffer lines = {0};
    TRY(expire_deliveries(store, page->id));
    struct error *error = store_each(
        store, add_attempts, &lines,
        "SELECT record FROM subscription_deliveries WHERE subscription = ? ORDER BY number", "t",
        page->id);
    int64_t left = page->limit < HISTORY_DELIVERIES ? page->limit : HISTORY_DELIVERIES;
    for (size_t end = lines.size; end && left;) {
        const char *before = memrchr(lines.data, '\n', end - 1);
        size_t start = before ? (size_t)(before - lines.data) + 1 : 0;
        struct slice line = {lines.data + start, end - 1 - start};
        end = start;
        if (page->log == HISTORY_FAILURE_LOG && !is_failure(line))
            continue;
        json_raw(&page->json, line);
        left--;
    }
    buffer_free(&lines);
    return error;
}

static void on_page(struct state_request *request, struct error *error) {
    struct page *page = CONTAINER_OF(request, struct page, request);
    json_close(&page->json, ']');
    page->read(page->data, error, buffer_slice(&page->records));
    buffer_free(&page->records);
    free(page->id);
    free(page);
}

void history_read(enum history_log log, const char *id, uint64_t limit, history_page_fn *read,
                  void *data) {
    struct page *page = memory_alloc(sizeof *page);
    *page = (struct page){
        .request = {.run = log == HISTORY_AUDIT_LOG ? read_audits : read_deliveries,
                    .done = on_page},
        .log = log,
        .id = text_copy(id),
        .limit = (int64_t)limit,
        .read = read,
        .data = data,
        .json = {.out = &page->records},
    };
    json_open(&page->json, '[');
    state_submit(&page->request);
}
