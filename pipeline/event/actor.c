#include "pipeline/event/actor.h"

#include "runtime/json/reader.h"

/* Each is the text of a JSON token, with any escapes still in it. */
struct claim {
    struct slice type, id, source;
};

static const char *const ACTOR_TYPES[] = {"user", "api_key", "agent", "system", NULL};
static const char *const SOURCES[] = {"api", "agent", "flow", "system", NULL};

static bool is_name(const struct json_reader *reader, const char *name) {
    return slice_equal(reader->text, slice_of(name));
}

static bool read_choice(struct json_reader *reader, const char *const *choices,
                        struct slice *chosen) {
    if (json_read(reader) != JSON_STRING)
        return false;
    while (*choices && !is_name(reader, *choices))
        choices++;
    *chosen = reader->text;
    return *choices;
}

static bool read_id(struct json_reader *reader, struct slice *id) {
    enum json_token token = json_read(reader);
    if (token == JSON_STRING || token == JSON_NUMBER)
        *id = reader->text;
    return token == JSON_STRING || token == JSON_NUMBER || token == JSON_NULL;
}

static bool skip_value(struct json_reader *reader) {
    int depth = reader->depth;
    do {
        if (json_read(reader) == JSON_FAILED)
            return false;
    } while (reader->depth > depth);
    return true;
}

static bool read_actor(struct json_reader *reader, struct claim *claim) {
    bool valid = json_read(reader) == JSON_OBJECT;
    claim->type = (struct slice){0};
    for (enum json_token token; valid && (token = json_read(reader)) != JSON_CLOSE;)
        valid = token != JSON_NAME        ? false
                : is_name(reader, "type") ? read_choice(reader, ACTOR_TYPES, &claim->type)
                : is_name(reader, "id")   ? read_id(reader, &claim->id)
                                          : skip_value(reader);
    return valid && claim->type.data;
}

static bool read_claim(struct slice context, struct claim *claim) {
    struct json_reader reader;
    json_reader_init(&reader, context);
    bool valid = json_read(&reader) == JSON_OBJECT;
    for (enum json_token token; valid && (token = json_read(&reader)) != JSON_CLOSE;)
        valid = token != JSON_NAME           ? false
                : is_name(&reader, "actor")  ? read_actor(&reader, claim)
                : is_name(&reader, "source") ? read_choice(&reader, SOURCES, &claim->source)
                                             : skip_value(&reader);
    return valid && json_read(&reader) == JSON_END;
}

bool actor_read(struct slice context, struct actor *actor) {
    struct claim claim = {0};
    bool valid = !context.size || (context.size <= sizeof actor->id && read_claim(context, &claim));
    if (!valid)
        claim = (struct claim){0};
    actor->type = claim.type;
    actor->source = claim.source;
    actor->has_id = claim.id.data;
    actor->id_size = actor->has_id ? json_unescape(claim.id, actor->id) : 0;
    return valid;
}

void actor_write_json(struct json_writer *json, const struct actor *actor) {
    JSON_KEY(json, "actor");
    json_open(json, '{');
    JSON_KEY(json, "type");
    json_string(json, actor->type);
    if (actor->has_id) {
        JSON_KEY(json, "id");
        json_string(json, (struct slice){actor->id, actor->id_size});
    }
    json_close(json, '}');
}
