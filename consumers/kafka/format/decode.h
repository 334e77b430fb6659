/* Converts a value of a Debezium message to the value model. */
#pragma once

#include "consumers/kafka/format/field.h"

/* Room for work, kept from one value to the next. A zeroed one is ready. */
struct decode_scratch {
    struct buffer string;
    struct buffer bytes;
    struct buffer text;
};

/* Appends to `row` the value of well-formed `json`. False if it is not of the field's type. */
bool decode_value(struct decode_scratch *scratch, struct field field, struct slice json,
                  struct buffer *row);
/* False for anything but an integer of 64 bits, and for no text. */
bool decode_integer(struct slice json, int64_t *integer);
void decode_scratch_free(struct decode_scratch *scratch);
