/* The kind `cdc.kafka.output`: a subscription whose batches a thread of its own publishes. */
#pragma once

#include "runtime/entry/entry.h"

extern const struct kind kafka_output_kind;
