/* Keeps a host that has lost a partition from writing old rows after the next one has written newer
 * ones. A sink's member puts a claim in the metadata of the offsets that it commits, and takes it
 * off when it hands them over. The brokers accept a commit only from a member of the group, so each
 * one renews the claim. Counted in sessions from the last renewal:
 *
 *   1      the claim has lapsed: no batch begins, and the member gives up its partitions
 *   1.5    a host whose batch still runs starts over (runtime/entry/fence.h)
 *   1.75   the kernel kills it, if it has not run since
 *
 * A member that finds another's claim waits two of that one's sessions before it reads. Each host
 * measures only by its own clock. The metadata is "moontail WAIT_MS HOLDER". */
#pragma once

#include "consumers/kafka/client.h"
#include "runtime/entry/fence.h"

/* Those three times, by fence_now_ms. They are zero without a claim. */
struct claim_limits {
    int64_t lapse_ms;
    struct fence_times fence;
};

/* A zeroed one is ready for claim_init. It belongs to the member's thread. */
struct claim {
    struct buffer text; /* empty if order does not matter to the consumer, which claims nothing */
    int64_t session_ms;
    int64_t interval_ms; /* between commits */
    int64_t tried_ms;
    int64_t renewed_ms;
};

/* For a client that is open. A claim keeps its holder from one client to the next. */
void claim_init(struct claim *claim, const struct client *client, bool needs_order);
void claim_free(struct claim *claim);

/* How long to leave a partition alone, by the metadata of its committed offset. */
int64_t claim_wait_ms(const struct claim *claim, const rd_kafka_topic_partition_t *partition);

/* `ms`, or less if the claim could not go so long without a commit. */
int64_t claim_rest_ms(const struct claim *claim, int64_t ms);
bool claim_is_due(const struct claim *claim);
/* Commits the offsets with the claim. It blocks for a quarter of a session at most. */
MUST_CHECK struct error *claim_commit(struct claim *claim, struct client *client,
                                      rd_kafka_topic_partition_list_t *offsets);

bool claim_has_lapsed(const struct claim *claim);
struct claim_limits claim_limits(const struct claim *claim);
