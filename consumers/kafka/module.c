/* Kafka: `output/` publishes changes, `input/` reads them on other hosts, and `format/` is the
 * message format between them. Nothing here runs unless the manifest has such an entry. */
#include "runtime/entry/module.h"

#include "consumers/kafka/input/input.h"
#include "consumers/kafka/output/output.h"

static void init(void) {
    upstream_register(&kafka_input_kind, &kafka_upstream);
}

const struct module kafka_module = {
    .name = "kafka",
    .kinds = (const struct kind *const[]){&kafka_output_kind, &kafka_input_kind, NULL},
    .init = init,
};
