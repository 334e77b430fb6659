/* The outbox router: each row that is inserted into one table becomes the message that its columns
 * spell out, as under Debezium's EventRouter. `settings` is the output's `outbox`, or NULL. */
#pragma once

#include "consumers/kafka/format/compose.h"
#include "consumers/kafka/producer.h"

/* Holds the bytes of the last message. A zeroed one is ready. */
struct outbox {
    struct buffer topic, key, value;
    struct buffer headers[OUTGOING_HEADERS];
};

bool outbox_is_table(const cJSON *settings, const struct relation *relation);

/* Updates, deletes and truncates are an application's housekeeping, and make no message. */
static inline bool outbox_routes(const struct event *event) {
    return event->op == OP_INSERT || event->op == OP_SNAPSHOT;
}

/* Sets `outbox->topic`. */
MUST_CHECK struct error *outbox_route(struct outbox *outbox, const cJSON *settings,
                                      const struct event *event);
/* The message is valid until the next call. */
MUST_CHECK struct error *outbox_compose(struct outbox *outbox, const cJSON *settings,
                                        struct layout *layout, const struct event *event,
                                        struct outgoing *message);
/* For `check`: whether the table is captured, and has the columns that the settings name. */
MUST_CHECK struct error *outbox_check(const cJSON *settings, const struct relations *captured);
void outbox_free(struct outbox *outbox);
