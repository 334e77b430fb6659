#include "pipeline/source/admission.h"

#include <inttypes.h>

static struct error *check_limit(struct admission *admission, const char *limit, int64_t wanted) {
    int64_t most = config_integer(admission->limits, limit);
    if (wanted <= most)
        return NULL;
    admission->rejected++;
    return error_new(ERROR_UNAVAILABLE,
                     "the source's capacity is used up: subscriptions.%s is %" PRId64, limit, most);
}

struct error *admission_enter(struct admission *admission, int64_t bytes) {
    TRY(check_limit(admission, "max_subscriptions", admission->active + 1));
    TRY(check_limit(admission, "max_bytes", admission->reserved_bytes + bytes));
    admission->active++;
    admission->reserved_bytes += bytes;
    return NULL;
}

void admission_leave(struct admission *admission, int64_t bytes) {
    admission->active--;
    admission->reserved_bytes -= bytes;
}

struct error *admission_enter_snapshot(struct admission *admission) {
    TRY(check_limit(admission, "max_snapshot_subscriptions", admission->snapshots + 1));
    admission->snapshots++;
    return NULL;
}

void admission_leave_snapshot(struct admission *admission) {
    admission->snapshots--;
}
