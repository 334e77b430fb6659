/* require("logger"). A logger is a userdata whose user value holds the fields that it adds. */
#include "runtime/entry/module.h"

#include "data/value/json_lua.h"
#include "runtime/log/log.h"
#include "runtime/script/binding.h"
#include "runtime/script/output.h"
#include "runtime/script/script.h"

#define LOGGER_CLASS "logger"

/* Copies the table on top of the stack into the one below it, and pops it. */
static void merge_fields(lua_State *L) {
    int from = lua_gettop(L);
    for (lua_pushnil(L); lua_next(L, from); lua_settop(L, from + 1)) {
        luaL_tolstring(L, -2, NULL);
        lua_pushvalue(L, -2);
        lua_rawset(L, from - 1);
    }
    lua_pop(L, 1);
}

static void check_logger(lua_State *L, int fields) {
    if (!luaL_testudata(L, 1, LOGGER_CLASS))
        luaL_error(L, "call a logger's methods with a colon, as in logger:info(\"text\")");
    if (!lua_isnoneornil(L, fields))
        luaL_checktype(L, fields, LUA_TTABLE);
    lua_settop(L, fields);
}

/* Pushes the logger's fields with those at `more`. */
static void push_fields(lua_State *L, int more) {
    lua_newtable(L);
    lua_getiuservalue(L, 1, 1);
    merge_fields(L);
    if (lua_istable(L, more)) {
        lua_pushvalue(L, more);
        merge_fields(L);
    }
}

/* A field that has no JSON form must not cost the record: it becomes the reason why. */
static void replace_unwritable(lua_State *L, int fields) {
    for (lua_pushnil(L); lua_next(L, fields); lua_settop(L, fields + 1)) {
        struct slice text;
        struct error *error = json_encode_value(L, -1, &text);
        if (!error)
            continue;
        char reason[256];
        (void)snprintf(reason, sizeof reason, "%s", error->message);
        error_free(error);
        lua_pushvalue(L, -2);
        lua_pushstring(L, reason);
        lua_rawset(L, fields);
    }
}

static struct slice encode_fields(lua_State *L) {
    struct slice text;
    struct error *error = json_encode_value(L, -1, &text);
    if (error) {
        error_free(error);
        replace_unwritable(L, lua_gettop(L));
        error = json_encode_value(L, -1, &text);
    }
    if (error || slice_equal(text, slice_of("{}")))
        text.size = 0;
    error_free(error);
    return text;
}

static int write_record(lua_State *L, enum log_level level) {
    check_logger(L, 3);
    if (!log_enabled(level))
        return 0;
    struct slice message;
    message.data = luaL_tolstring(L, 2, &message.size);
    push_fields(L, 3);
    output_flush();
    log_record(level, script_name(script_of(L)), message, encode_fields(L));
    return 0;
}

static int write_debug(lua_State *L) {
    return write_record(L, LOG_DEBUG);
}

static int write_info(lua_State *L) {
    return write_record(L, LOG_INFO);
}

static int write_warning(lua_State *L) {
    return write_record(L, LOG_WARN);
}

static int write_error(lua_State *L) {
    return write_record(L, LOG_ERROR);
}

/* Replaces the fields on top of the stack with a logger. */
static int make_logger(lua_State *L) {
    binding_push_object(L, LOGGER_CLASS, 0, 1);
    lua_insert(L, -2);
    lua_setiuservalue(L, -2, 1);
    return 1;
}

static int with_fields(lua_State *L) {
    check_logger(L, 2);
    push_fields(L, 2);
    return make_logger(L);
}

static int open_logger(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"debug", write_debug}, {"info", write_info},  {"warn", write_warning},
        {"error", write_error}, {"with", with_fields}, {NULL, NULL},
    };
    binding_define(L, LOGGER_CLASS, methods, NULL);
    lua_newtable(L);
    return make_logger(L);
}

const struct module logger_module = {.name = "logger", .open = open_logger};
