/*   run     = varint retention in ms, then attempts
 *   attempt = zigzag number and zigzag time in ms, each as the difference from the last attempt's;
 *             varint attempt, count, HTTP status and duration; id first; id last; byte outcome;
 *             for a failure, sized message; for a failed request, also sized URL and answer
 *   id      = varint how many bytes it shares with the id before it, sized rest */
#include "consumers/subscription/attempts.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/bytes.h"
#include "runtime/base/clock.h"
#include "runtime/json/writer.h"

enum {
    MAX_WAITING_BYTES = 1 << 20, /* while the store cannot keep up, the rest go unrecorded */
    MAX_MESSAGE_BYTES = 2000,
    DUE_BYTES = 8192,
    DUE_MS = 20000,
};

/* Stored: never renumber. */
enum outcome { SUCCEEDED = 0, FAILED = 1, REQUEST_FAILED = 2 };

static void put_text(struct buffer *out, const char *text) {
    bytes_put_sized(out, (struct slice){text, text ? strnlen(text, MAX_MESSAGE_BYTES) : 0});
}

static void put_id(struct attempts *attempts, struct slice id) {
    struct buffer *last = &attempts->last_id;
    size_t shared = 0;
    while (shared < id.size && shared < last->size && id.data[shared] == last->data[shared])
        shared++;
    struct slice rest = {shared ? id.data + shared : id.data, id.size - shared};
    bytes_put_varint(&attempts->bytes, shared);
    bytes_put_sized(&attempts->bytes, rest);
    last->size = shared;
    buffer_put(last, rest.data, rest.size);
}

void attempts_add(struct attempts *attempts, const struct attempt *attempt, int64_t retention_us) {
    struct buffer *out = &attempts->bytes;
    int64_t now_ms = clock_wall_us() / 1000;
    if (out->size > MAX_WAITING_BYTES)
        return;
    if (!out->size) {
        bytes_put_varint(out, (uint64_t)retention_us / 1000);
        attempts->first_ms = clock_monotonic_ms();
    }
    bytes_put_signed(out, (int64_t)(attempt->number - attempts->last_number));
    bytes_put_signed(out, now_ms - attempts->last_ms);
    bytes_put_varint(out, attempt->attempt);
    bytes_put_varint(out, attempt->count);
    bytes_put_varint(out, (uint64_t)attempt->http_status);
    bytes_put_varint(out, attempt->duration_ms);
    put_id(attempts, attempt->first_id);
    put_id(attempts, attempt->last_id);
    const char *url = error_detail(attempt->error, "url");
    buffer_put_byte(out, url ? REQUEST_FAILED : attempt->error ? FAILED : SUCCEEDED);
    if (attempt->error)
        put_text(out, attempt->error->message);
    if (url) {
        put_text(out, url);
        put_text(out, error_detail(attempt->error, "response_body"));
    }
    attempts->has_failure |= attempt->error != NULL;
    attempts->last_number = attempt->number;
    attempts->last_ms = now_ms;
    attempts->expires_us = now_ms * 1000 + retention_us;
}

bool attempts_are_due(const struct attempts *attempts) {
    return attempts->has_failure || attempts->bytes.size >= DUE_BYTES ||
           (attempts->bytes.size && clock_monotonic_ms() - attempts->first_ms >= DUE_MS);
}

void attempts_free(struct attempts *attempts) {
    buffer_free(&attempts->bytes);
    buffer_free(&attempts->last_id);
}

static void write_id(struct json_writer *json, const char *name, struct bytes *in,
                     struct buffer *id) {
    uint64_t shared = bytes_varint(in);
    struct slice rest = bytes_sized(in);
    id->size = shared < id->size ? shared : id->size;
    buffer_put(id, rest.data, rest.size);
    json_text_field(json, name, id->size ? buffer_text(id) : NULL);
}

/* `last` holds the number, time and id of the attempt before. */
static void write_attempt(struct json_writer *json, struct bytes *in, struct attempts *last) {
    char number[24];
    last->last_number += (uint64_t)bytes_signed(in);
    last->last_ms = (int64_t)((uint64_t)last->last_ms + (uint64_t)bytes_signed(in));
    uint64_t attempt = bytes_varint(in), count = bytes_varint(in);
    uint64_t http_status = bytes_varint(in), duration_ms = bytes_varint(in);
    snprintf(number, sizeof number, "%" PRIu64, last->last_number);

    json_open(json, '{');
    json_text_field(json, "id", number);
    write_id(json, "eventIdFrom", in, &last->last_id);
    write_id(json, "eventIdTo", in, &last->last_id);
    json_integer_field(json, "eventCount", (int64_t)count);
    json_integer_field(json, "attempt", (int64_t)attempt);
    enum outcome outcome = bytes_u8(in);
    bool has_failed = outcome != SUCCEEDED;
    json_text_field(json, "status", has_failed ? "failed" : "success");
    JSON_KEY(json, "httpStatus");
    if (http_status)
        json_integer(json, (int64_t)http_status);
    else
        json_null(json);
    JSON_KEY(json, "errorMessage");
    if (has_failed)
        json_string(json, bytes_sized(in));
    else
        json_null(json);
    if (outcome == REQUEST_FAILED) {
        JSON_KEY(json, "url");
        json_string(json, bytes_sized(in));
        JSON_KEY(json, "responseBody");
        json_string(json, bytes_sized(in));
    }
    json_integer_field(json, "durationMs", (int64_t)duration_ms);
    json_time_field(json, "createdAt", (int64_t)((uint64_t)last->last_ms * 1000));
    json_close(json, '}');
}

void attempts_write_lines(struct slice bytes, struct buffer *lines) {
    struct bytes in = bytes_of(bytes);
    struct attempts last = {0};
    int64_t oldest_ms = clock_wall_us() / 1000 - (int64_t)(bytes_varint(&in) & INT64_MAX);
    while (bytes_left(&in)) {
        size_t start = lines->size;
        write_attempt(&(struct json_writer){.out = lines}, &in, &last);
        buffer_put_byte(lines, '\n');
        if (in.failed || last.last_ms <= oldest_ms)
            lines->size = start;
    }
    attempts_free(&last);
}
