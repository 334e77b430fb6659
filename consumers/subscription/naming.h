/* How logs and status name an event, and how the engine tells rows apart. */
#pragma once

#include "consumers/subscription/consumer.h"
#include "pipeline/event/describe.h"

/* The id of item `index` of a batch: its cursor, or what the view calls it. */
void batch_write_id(struct buffer *out, const struct batch *batch, size_t index);
/* That item as its consumer sees it, or a malformed message as a string. */
void batch_write_item(struct json_writer *json, const struct batch *batch, size_t index);
static inline bool event_has_row(const struct event *event) {
    return event->op <= OP_SNAPSHOT && event->op != OP_TRUNCATE;
}

/* Hashes of the row that an event is about, before and after; they differ if its key changes. All
 * of a table whose old rows carry no key counts as one row. False if the event has no row. */
bool event_rows(const struct event *event, uint64_t rows[2]);
/* A hash of the table's name and the row's key. */
uint64_t key_hash(const struct relation *relation, struct slice row);
