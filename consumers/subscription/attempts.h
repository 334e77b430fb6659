/* Encodes delivery attempts in a few bytes each. Every batch of every subscription makes one, so
 * they are kept in memory for a while and stored together. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct attempt {
    uint64_t number; /* in the subscription's log */
    uint64_t attempt;
    struct slice first_id; /* empty for a batch with no events */
    struct slice last_id;
    size_t count;
    int http_status;
    const struct error *error; /* its details `url` and `response_body` are kept too */
    uint64_t duration_ms;
};

/* A zeroed one is empty. */
struct attempts {
    struct buffer bytes;
    uint64_t last_number;
    int64_t expires_us; /* for the last */
    bool has_failure;
    int64_t first_ms;
    int64_t last_ms;
    struct buffer last_id;
};

void attempts_add(struct attempts *attempts, const struct attempt *attempt, int64_t retention_us);
/* Whether they are worth a write: they are many or old, or one has failed. */
bool attempts_are_due(const struct attempts *attempts);
void attempts_free(struct attempts *attempts);

/* Appends a line of JSON for each attempt in `bytes` that has not expired. */
void attempts_write_lines(struct slice bytes, struct buffer *lines);
