/* Who made a change, as its transaction's writer claims in the context. */
#pragma once

#include "runtime/json/writer.h"

/* `type` and `source` borrow from the context. Each has no data where the context is silent. */
struct actor {
    struct slice type;
    struct slice source;
    bool has_id;
    size_t id_size;
    char id[4096]; /* the journal keeps no longer context */
};

/* False for a malformed context, which claims nothing, as an empty one does. */
bool actor_read(struct slice context, struct actor *actor);
/* Adds the field `actor`, for one that has a type. */
void actor_write_json(struct json_writer *json, const struct actor *actor);
