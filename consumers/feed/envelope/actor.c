#include "consumers/feed/envelope/actor.h"

#include "pipeline/event/actor.h"

bool actor_write(struct json_writer *json, struct slice context) {
    struct actor actor;
    bool valid = actor_read(context, &actor);
    if (!actor.type.data)
        actor.type = slice_of("system");
    actor_write_json(json, &actor);
    JSON_KEY(json, "source");
    json_string(json, actor.source.data ? actor.source : slice_of("system"));
    return valid;
}
