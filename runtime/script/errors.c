/* An error value is an empty table. What it says is in a record that scripts cannot reach, found
 * through a weak table in the registry. */
#include "runtime/script/errors.h"

#include "runtime/script/binding.h"
#include "runtime/script/current.h"
#include "runtime/script/internal.h"

#define ERROR_CLASS "error"

enum field { KIND = 1, MESSAGE, RETRYABLE, DETAILS, CAUSE };

static const char records_key;

/* Pushes the value's record; nothing if it is no error value. Allocates nothing. */
static bool push_record(lua_State *L, int index) {
    index = lua_absindex(L, index);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &records_key);
    lua_pushvalue(L, index);
    bool found = lua_rawget(L, -2) == LUA_TTABLE;
    lua_remove(L, -2);
    if (!found)
        lua_pop(L, 1);
    return found;
}

bool errors_is_error(lua_State *L, int index) {
    bool found = push_record(L, index);
    lua_pop(L, found);
    return found;
}

/* Replaces a record's fields, which are on top of the stack in order, with an error value. */
static int build(lua_State *L) {
    lua_createtable(L, CAUSE, 0);
    lua_insert(L, -CAUSE - 1);
    for (int field = CAUSE; field >= KIND; field--)
        lua_rawseti(L, -field - 1, field);
    lua_newtable(L);
    luaL_setmetatable(L, ERROR_CLASS);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &records_key);
    lua_pushvalue(L, -2);
    lua_pushvalue(L, -4);
    lua_rawset(L, -3);
    lua_pop(L, 1);
    lua_remove(L, -2);
    return 1;
}

/* From C to Lua */

void errors_push(lua_State *L, struct error *error) {
    struct script *script = script_of(L);
    error_free(script->in_transit);
    script->in_transit = error;
    luaL_checkstack(L, CAUSE + 2, NULL);
    lua_pushinteger(L, error->kind);
    lua_pushstring(L, error->message);
    lua_pushboolean(L, error->retryable);
    lua_createtable(L, 0, (int)error->detail_count);
    for (size_t i = 0; i < error->detail_count; i++) {
        lua_pushstring(L, error->details[i].value);
        lua_setfield(L, -2, error->details[i].name);
    }
    script->in_transit = NULL;
    error_free(error);
    lua_pushnil(L);
    build(L);
}

int errors_fail(lua_State *L, struct error *error) {
    errors_push(L, error);
    lua_pushnil(L);
    lua_insert(L, -2);
    return 2;
}

int errors_raise(lua_State *L, struct error *error) {
    errors_push(L, error);
    return lua_error(L);
}

/* From Lua to C. Nothing here allocates in the state, which may have no memory left. */

/* NULL for a value that has no text of its own. */
static char *scalar_text(lua_State *L, int index) {
    switch (lua_type(L, index)) {
    case LUA_TSTRING:
        return text_copy(lua_tostring(L, index));
    case LUA_TBOOLEAN:
        return text_copy(lua_toboolean(L, index) ? "true" : "false");
    case LUA_TNUMBER:
        return lua_isinteger(L, index) ? text_format("%lld", lua_tointeger(L, index))
                                       : text_format("%.14g", lua_tonumber(L, index));
    default:
        return NULL;
    }
}

static void copy_scalars(lua_State *L, int table, struct error *error) {
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1)) {
        char *text = lua_type(L, -2) == LUA_TSTRING ? scalar_text(L, -1) : NULL;
        if (text)
            error_with(error, lua_tostring(L, -2), text);
        free(text);
    }
}

static struct error *from_record(lua_State *L) {
    int record = lua_gettop(L);
    for (int field = KIND; field <= DETAILS; field++)
        lua_rawgeti(L, record, field);
    struct error *error = error_new((enum error_kind)lua_tointeger(L, record + KIND), "%s",
                                    lua_tostring(L, record + MESSAGE));
    error->retryable = lua_toboolean(L, record + RETRYABLE);
    copy_scalars(L, record + DETAILS, error);
    lua_settop(L, record - 1);
    return error;
}

/* A script's own table, such as {message = "...", status = 503}. */
static struct error *from_table(lua_State *L, int table) {
    struct error *error = error_new(ERROR_UNKNOWN, "the error is a table without a message");
    copy_scalars(L, table, error);
    if (error_detail(error, "message")) {
        free(error->message);
        error->message = text_copy(error_detail(error, "message"));
    }
    return error;
}

struct error *errors_from_value(lua_State *L, int index) {
    index = lua_absindex(L, index);
    if (lua_istable(L, index) && lua_checkstack(L, DETAILS + 3))
        return push_record(L, index) ? from_record(L) : from_table(L, index);
    char *text = scalar_text(L, index);
    struct error *error =
        text ? error_new(ERROR_UNKNOWN, "%s", text)
             : error_new(ERROR_UNKNOWN, "the error is a %s value", luaL_typename(L, index));
    free(text);
    return error;
}

struct error *errors_from_status(lua_State *L, int status) {
    if (status != LUA_ERRMEM)
        return errors_from_value(L, -1);
    struct error *error =
        error_new(ERROR_INTERNAL, "not enough memory: the script's memory_limit is %g MiB",
                  (double)script_of(L)->heap.limit / (1 << 20));
    return error_with_code(error, "MEMORY_LIMIT");
}

/* Whether a message starts like "file.lua:12:". */
static bool has_location(const char *message) {
    const char *colon = strchr(message, ':');
    if (!colon)
        return false;
    size_t digits = strspn(colon + 1, "0123456789");
    return digits && colon[1 + digits] == ':' && colon - message >= 4 &&
           strncmp(colon - 4, ".lua", 4) == 0;
}

bool errors_add_location(lua_State *L, int level, struct error *error) {
    enum { LEVELS_SEARCHED = 20 };
    lua_Debug frame;
    for (; level < LEVELS_SEARCHED && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sl", &frame);
        if (frame.source[0] == '@' && frame.currentline > 0) {
            error_wrap(error, "%s:%d", frame.short_src, frame.currentline);
            return true;
        }
    }
    return false;
}

/* Without the host's own frames at the bottom. */
static void add_traceback(lua_State *L, struct error *error) {
    static const char unnamed[] = "\n\t[C]: in ?";
    luaL_traceback(L, L, NULL, 1);
    char *text = text_copy(lua_tostring(L, -1));
    for (char *last; (last = strrchr(text, '\n')) && strcmp(last, unnamed) == 0;)
        *last = '\0';
    error_with(error, "traceback", text);
    free(text);
}

void errors_capture(lua_State *L, struct error **raised) {
    if (!errors_is_error(L, 1))
        luaL_callmeta(L, 1, "__tostring");
    error_free(*raised);
    *raised = errors_from_value(L, -1);
    if (!has_location((*raised)->message))
        errors_add_location(L, 1, *raised);
    add_traceback(L, *raised);
    lua_settop(L, 1);
}

/* The methods */

static int push_field(lua_State *L, enum field field) {
    luaL_argexpected(L, lua_istable(L, 1) && push_record(L, 1), 1, "error");
    lua_rawgeti(L, -1, field);
    return 1;
}

static int get_kind(lua_State *L) {
    push_field(L, KIND);
    lua_pushstring(L, error_kind_name((enum error_kind)lua_tointeger(L, -1)));
    return 1;
}

static int get_message(lua_State *L) {
    return push_field(L, MESSAGE);
}

static int get_retryable(lua_State *L) {
    return push_field(L, RETRYABLE);
}

static int get_details(lua_State *L) {
    return push_field(L, DETAILS);
}

static int get_cause(lua_State *L) {
    return push_field(L, CAUSE);
}

static int concatenate(lua_State *L) {
    luaL_tolstring(L, 1, NULL);
    luaL_tolstring(L, 2, NULL);
    lua_concat(L, 2);
    return 1;
}

/* The functions of `errors` */

static enum error_kind check_kind(lua_State *L, int index) {
    const char *name = lua_type(L, index) == LUA_TSTRING ? lua_tostring(L, index) : "";
    for (enum error_kind kind = 0; kind < ERROR_KIND_COUNT; kind++)
        if (strcmp(name, error_kind_name(kind)) == 0)
            return kind;
    return luaL_error(L, "%s is no kind of error; use one such as errors.INVALID",
                      luaL_tolstring(L, index, NULL));
}

static int new_error(lua_State *L) {
    static const char *const names[] = {"kind", "message", "retryable", "details", "cause"};
    if (!lua_istable(L, 1))
        luaL_checkstring(L, 1);
    lua_settop(L, 1);
    for (int field = KIND; field <= CAUSE; field++) {
        if (lua_istable(L, 1))
            lua_getfield(L, 1, names[field - 1]);
        else if (field == MESSAGE)
            lua_pushvalue(L, 1);
        else
            lua_pushnil(L);
    }
    enum error_kind kind = lua_isnil(L, 1 + KIND) ? ERROR_UNKNOWN : check_kind(L, 1 + KIND);
    lua_pushinteger(L, kind);
    lua_replace(L, 1 + KIND);
    luaL_argcheck(L, lua_tostring(L, 1 + MESSAGE), 1, "`message` must be a string");
    bool retryable = lua_isnil(L, 1 + RETRYABLE) ? error_kind_is_retryable(kind)
                                                 : lua_toboolean(L, 1 + RETRYABLE);
    lua_pushboolean(L, retryable);
    lua_replace(L, 1 + RETRYABLE);
    if (lua_isnil(L, 1 + DETAILS)) {
        lua_newtable(L);
        lua_replace(L, 1 + DETAILS);
    }
    luaL_argcheck(L, lua_istable(L, 1 + DETAILS), 1, "`details` must be a table");
    return build(L);
}

static int wrap_error(lua_State *L) {
    luaL_checkstring(L, 2);
    lua_settop(L, 2);
    if (lua_isnil(L, 1)) {
        lua_pushnil(L);
        return 1;
    }
    if (!push_record(L, 1)) {
        errors_push(L, errors_from_value(L, 1));
        push_record(L, -1);
    }
    int record = lua_gettop(L);
    lua_rawgeti(L, record, KIND);
    lua_pushvalue(L, 2);
    lua_pushliteral(L, ": ");
    lua_rawgeti(L, record, MESSAGE);
    lua_concat(L, 3);
    lua_rawgeti(L, record, RETRYABLE);
    lua_rawgeti(L, record, DETAILS);
    lua_pushvalue(L, 1);
    return build(L);
}

static int is_kind(lua_State *L) {
    lua_settop(L, 2);
    enum error_kind kind = check_kind(L, 2);
    lua_pushboolean(L,
                    push_record(L, 1) && lua_rawgeti(L, -1, KIND) && lua_tointeger(L, -1) == kind);
    return 1;
}

void errors_open(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"kind", get_kind},       {"message", get_message}, {"retryable", get_retryable},
        {"details", get_details}, {"cause", get_cause},     {NULL, NULL},
    };
    static const luaL_Reg metamethods[] = {
        {"__tostring", get_message}, {"__concat", concatenate}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"new", new_error}, {"wrap", wrap_error}, {"is", is_kind}, {NULL, NULL}};
    binding_define(L, ERROR_CLASS, methods, metamethods);

    lua_newtable(L);
    lua_newtable(L);
    lua_pushliteral(L, "k");
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &records_key);

    luaL_newlib(L, functions);
    for (enum error_kind kind = 0; kind < ERROR_KIND_COUNT; kind++) {
        lua_pushstring(L, error_kind_name(kind));
        lua_setfield(L, -2, error_kind_name(kind));
    }
    lua_setglobal(L, "errors");
}
