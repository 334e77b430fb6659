/* A source's `subscriptions` limits: how many streams and snapshots it serves at once, and how much
 * read-ahead they may reserve. Each refusal is ERROR_UNAVAILABLE, and is counted. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/entry/config.h"

struct source;

struct admission {
    const cJSON *limits;
    int64_t active;
    int64_t snapshots;
    int64_t reserved_bytes;
    int64_t rejected;
};

struct admission *source_admission(struct source *source);

MUST_CHECK struct error *admission_enter(struct admission *admission, int64_t bytes);
void admission_leave(struct admission *admission, int64_t bytes);
MUST_CHECK struct error *admission_enter_snapshot(struct admission *admission);
void admission_leave_snapshot(struct admission *admission);
