#include "runtime/manifest/yaml.h"

#include <lauxlib.h>
#include <stdbool.h>
#include <yaml.h>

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

static void set_text(lua_State *L, const char *field, const void *text) {
    lua_pushstring(L, text);
    lua_setfield(L, -2, field);
}

static void set_integer(lua_State *L, const char *field, size_t value) {
    lua_pushinteger(L, (lua_Integer)value);
    lua_setfield(L, -2, field);
}

static void describe_error(lua_State *L, const yaml_parser_t *parser) {
    set_text(L, "shape", "error");
    set_text(L, "text", parser->problem);
    if (parser->error == YAML_READER_ERROR) {
        set_integer(L, "offset", parser->problem_offset);
        return;
    }
    set_integer(L, "line", parser->problem_mark.line + 1);
    if (parser->context)
        set_integer(L, "from_line", parser->context_mark.line + 1);
}

static void describe_event(lua_State *L, const yaml_event_t *event) {
    set_integer(L, "line", event->start_mark.line + 1);
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        set_text(L, "shape", "scalar");
        set_text(L, "anchor", event->data.scalar.anchor);
        set_text(L, "tag", event->data.scalar.tag);
        lua_pushlstring(L, (const char *)event->data.scalar.value, event->data.scalar.length);
        lua_setfield(L, -2, "text");
        lua_pushboolean(L, event->data.scalar.plain_implicit);
        lua_setfield(L, -2, "plain");
        break;
    case YAML_SEQUENCE_START_EVENT:
        set_text(L, "shape", "list");
        set_text(L, "anchor", event->data.sequence_start.anchor);
        break;
    case YAML_MAPPING_START_EVENT:
        set_text(L, "shape", "map");
        set_text(L, "anchor", event->data.mapping_start.anchor);
        break;
    case YAML_ALIAS_EVENT:
        set_text(L, "shape", "alias");
        set_text(L, "text", event->data.alias.anchor);
        break;
    default:
        set_text(L, "shape", "end");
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
