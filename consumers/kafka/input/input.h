/* The kind `cdc.kafka.input`. The entry is only settings: each subscription that reads from it
 * joins its own consumer group, on a thread of its own. */
#pragma once

#include "consumers/subscription/upstream.h"

extern const struct kind kafka_input_kind;
extern const struct upstream kafka_upstream;
