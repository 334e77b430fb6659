/* Writes the key and value of a Debezium message, straight from an event's bytes. */
#pragma once

#include "consumers/kafka/format/layout.h"
#include "pipeline/event/event.h"

/* What one message says. An update that changes the key makes two: a delete and a create. */
struct draft {
    const struct event *event;
    enum op op;
    struct slice before;
    struct slice after;
    struct slice fetched; /* `after` with its unchanged columns read from the table, or missing */
    const char *snapshot; /* `source.snapshot` */
    int64_t now_us;
};

/* Reused from one message to the next. A zeroed one is ready. */
struct composed {
    struct buffer key; /* empty for none */
    struct buffer value;
    struct buffer exact_header; /* empty for none */
    struct buffer exact;
};

void compose_message(struct composed *composed, struct layout *layout, const struct draft *draft);
void composed_free(struct composed *composed);

/* The key that a truncate gets where every message needs one. No row has it. */
struct slice compose_truncate_key(const struct publisher *publisher);

/* Whether an update moves its row to another message key. */
bool compose_changes_key(const struct layout *layout, const struct event *event);
/* Appends a key without its wrapper. What `row` does not carry is taken from `fallback`. */
void compose_key(struct buffer *out, const struct layout *layout, struct slice row,
                 struct slice fallback);
