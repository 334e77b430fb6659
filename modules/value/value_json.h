/* Values and rows as JSON, straight from their encoding. */
#pragma once

#include "modules/value/relation.h"
#include "modules/value/value.h"

void value_write_json(struct json_writer *json, struct value value);
/* An object, without the columns that were not sent. */
void row_write_json(struct json_writer *json, const struct relation *relation, struct slice row);
