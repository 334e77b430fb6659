/* Dates, times and intervals: between the value model's text and Debezium's numbers and strings. */
#pragma once

#include "consumers/kafka/format/field.h"

/* Writes a date, time or interval in Debezium's form for `field`. Returns false if that form loses
 * something, so that reading it back would not give `text`. */
bool temporal_write(struct json_writer *json, struct field field, struct slice text);

/* Each appends the value model's text, or returns false for a value out of range or of another
 * shape. The two zoned forms are strings, and the others numbers. */
bool temporal_read_number(struct buffer *text, enum form form, int64_t number);
bool temporal_read_string(struct buffer *text, enum form form, struct slice string);
