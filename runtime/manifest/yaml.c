#include "runtime/manifest/yaml.h"

#include <lauxlib.h>
#include <stdbool.h>
#include <yaml.h>

#include "runtime/script/binding.h"

struct events {
    yaml_parser_t parser;
    yaml_event_t current;
};

static int release_events(lua_State *L) {
    struct events *events = lua_touserdata(L, 1);
    yaml_event_delete(&events->current);
    yaml_parser_delete(&events->parser);
    return 0;
}

static void describe_error(lua_State *L, const yaml_parser_t *parser) {
    binding_set_text(L, "shape", "error");
    binding_set_text(L, "text", parser->problem);
    if (parser->error == YAML_READER_ERROR) {
        binding_set_integer(L, "offset", parser->problem_offset);
        return;
    }
    binding_set_integer(L, "line", parser->problem_mark.line + 1);
    if (parser->context)
        binding_set_integer(L, "from_line", parser->context_mark.line + 1);
}

static void describe_event(lua_State *L, const yaml_event_t *event) {
    binding_set_integer(L, "line", event->start_mark.line + 1);
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        binding_set_text(L, "shape", "scalar");
        binding_set_text(L, "anchor", (const char *)event->data.scalar.anchor);
        binding_set_text(L, "tag", (const char *)event->data.scalar.tag);
        lua_pushlstring(L, (const char *)event->data.scalar.value, event->data.scalar.length);
        lua_setfield(L, -2, "text");
        lua_pushboolean(L, event->data.scalar.plain_implicit);
        lua_setfield(L, -2, "plain");
        break;
    case YAML_SEQUENCE_START_EVENT:
        binding_set_text(L, "shape", "list");
        binding_set_text(L, "anchor", (const char *)event->data.sequence_start.anchor);
        break;
    case YAML_MAPPING_START_EVENT:
        binding_set_text(L, "shape", "map");
        binding_set_text(L, "anchor", (const char *)event->data.mapping_start.anchor);
        break;
    case YAML_ALIAS_EVENT:
        binding_set_text(L, "shape", "alias");
        binding_set_text(L, "text", (const char *)event->data.alias.anchor);
        break;
    default:
        binding_set_text(L, "shape", "end");
    }
}

static bool only_frames_content(const yaml_event_t *event) {
    return event->type == YAML_STREAM_START_EVENT || event->type == YAML_DOCUMENT_START_EVENT ||
           event->type == YAML_DOCUMENT_END_EVENT;
}

static int next_event(lua_State *L) {
    struct events *events = lua_touserdata(L, lua_upvalueindex(2));
    lua_newtable(L);
    do {
        yaml_event_delete(&events->current);
        if (!yaml_parser_parse(&events->parser, &events->current)) {
            describe_error(L, &events->parser);
            return 1;
        }
    } while (only_frames_content(&events->current));
    describe_event(L, &events->current);
    return 1;
}

int yaml_events(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    lua_settop(L, 1);
    struct events *events = lua_newuserdatauv(L, sizeof *events, 0);
    *events = (struct events){0};
    lua_newtable(L);
    lua_pushcfunction(L, release_events);
    lua_setfield(L, -2, "__gc");
    lua_setmetatable(L, -2);
    if (!yaml_parser_initialize(&events->parser))
        return luaL_error(L, "out of memory");
    yaml_parser_set_input_string(&events->parser, (const unsigned char *)text, size);
    lua_pushcclosure(L, next_event, 2);
    return 1;
}
