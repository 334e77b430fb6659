/* Writes a value as Debezium does. */
#pragma once

#include "consumers/kafka/format/field.h"

/* Always writes JSON of the field's type. False if decode_value would not give the value back. */
bool encode_value(struct json_writer *json, struct field field, struct value value);
