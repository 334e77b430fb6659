/* Who made a change, as its transaction's writer claims. */
#pragma once

#include "runtime/json/writer.h"

/* Writes an envelope's `actor` and `source` from a transaction's context. An empty context gives
 * the defaults; so does a malformed one, for which this returns false. */
bool actor_write(struct json_writer *json, struct slice context);
