#include "consumers/kafka/input/claim.h"

#include <inttypes.h>

#include "consumers/kafka/input/offsets.h"

#define PREFIX "moontail "

enum { HOLDER_SIZE = 8, LEAST_RENEWALS_PER_SESSION = 4 };

static int64_t setting_of(const struct client *client, const char *name) {
    char text[32] = "";
    rd_kafka_conf_get(rd_kafka_conf(client->kafka), name, text, &(size_t){sizeof text});
    return strtoll(text, NULL, 10);
}

static int64_t within_a_renewal(const struct claim *claim, int64_t ms) {
    int64_t most = claim->session_ms / LEAST_RENEWALS_PER_SESSION;
    return ms > 0 && ms < most ? ms : most;
}

void claim_init(struct claim *claim, const struct client *client, bool needs_order) {
    claim->session_ms = setting_of(client, "session.timeout.ms");
    claim->interval_ms = within_a_renewal(claim, setting_of(client, "auto.commit.interval.ms"));
    if (!needs_order || claim->text.size)
        return;
    buffer_printf(&claim->text, PREFIX "%" PRId64 " ", 2 * claim->session_ms);
    buffer_put_random_hex(&claim->text, HOLDER_SIZE);
}

void claim_free(struct claim *claim) {
    buffer_free(&claim->text);
}

int64_t claim_wait_ms(const struct claim *claim, const rd_kafka_topic_partition_t *partition) {
    struct slice found = offsets_metadata(partition);
    if (!claim->text.size || !found.size || slice_equal(found, buffer_slice(&claim->text)))
        return 0;
    char *text = text_copy_n(found.data, found.size);
    int64_t wait_ms = text_has_prefix(text, PREFIX) ? strtoll(text + strlen(PREFIX), NULL, 10) : 0;
    free(text);
    return wait_ms > 0 && wait_ms <= INT32_MAX ? wait_ms : 0;
}

bool claim_is_due(const struct claim *claim) {
    return fence_now_ms() - claim->tried_ms >= claim->interval_ms;
}

/* The brokers took the commit no sooner than it was sent. */
struct error *claim_commit(struct claim *claim, struct client *client,
                           rd_kafka_topic_partition_list_t *offsets) {
    if (!offsets->cnt)
        return NULL;
    for (int i = 0; i < offsets->cnt; i++)
        offsets_set_metadata(&offsets->elems[i], buffer_slice(&claim->text));
    claim->tried_ms = fence_now_ms();
    TRY(offsets_commit(client, offsets, (int)within_a_renewal(claim, OFFSETS_REQUEST_MS)));
    claim->renewed_ms = claim->tried_ms;
    return NULL;
}

bool claim_has_lapsed(const struct claim *claim) {
    return claim->text.size && fence_now_ms() - claim->renewed_ms > claim->session_ms;
}

struct claim_limits claim_limits(const struct claim *claim) {
    if (!claim->text.size)
        return (struct claim_limits){0};
    return (struct claim_limits){
        .lapse_ms = claim->renewed_ms + claim->session_ms,
        .fence = {.restart_ms = claim->renewed_ms + claim->session_ms * 3 / 2,
                  .kill_ms = claim->renewed_ms + claim->session_ms * 7 / 4},
    };
}

int64_t claim_rest_ms(const struct claim *claim, int64_t ms) {
    return claim->text.size ? within_a_renewal(claim, ms) : ms;
}
