/* How logs and status name an event, and how the engine tells rows apart. */
#pragma once

#include "modules/subscription/consumer.h"

/* Describes the event for people: `the update of public.users {"id":7}`. */
void event_describe(struct buffer *out, const struct event *event);
/* The id of item `index` of a batch: its cursor, or what the view calls it. */
void batch_write_id(struct buffer *out, const struct batch *batch, size_t index);
/* That item as its consumer sees it, or a malformed message as a string. */
void batch_write_item(struct json_writer *json, const struct batch *batch, size_t index);
/* A hash of the table's name and the row's key. */
uint64_t key_hash(const struct relation *relation, struct slice row);
