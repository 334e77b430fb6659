/* Which topic a table goes to, and the check that no two tables share one. */
#pragma once

#include "consumers/kafka/client.h"
#include "consumers/kafka/names.h"
#include "consumers/subscription/consumer.h"

enum { MOST_TOPIC_BYTES = 249 };

/* The caller frees it. Any thread. */
char *topic_of(const struct entry *output, const struct relation *relation);

/* Refuses a topic that holds another table: one that is no longer captured, or that another output
 * publishes. It blocks, but only for a table whose name its topic does not spell out. */
MUST_CHECK struct error *topic_check_owner(const struct entry *output,
                                           const struct relation *relation,
                                           struct wait_limit limit);

/* The tables that want each topic. It belongs to the loop, and a zeroed one is ready. */
struct topic_claims {
    struct names topics; /* struct relations, by the topic's name as Kafka compares names */
    uint64_t version;    /* of the captured tables that it was made from */
};

/* Refuses a batch that has a table whose topic another table wants too. */
MUST_CHECK struct error *topic_claims_check(struct topic_claims *claims, const struct entry *output,
                                            const struct relations *captured,
                                            const struct batch *batch);
void topic_claims_free(struct topic_claims *claims);
