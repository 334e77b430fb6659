#include "runtime/process/program.h"

static int push_arg(lua_State *L, const struct program *program) {
    int count = 0;
    lua_newtable(L);
    lua_pushstring(L, program->path);
    lua_rawseti(L, -2, 0);
    CONFIG_EACH (argument, program->arguments) {
        luaL_checkstack(L, 2, "too many arguments");
        lua_pushstring(L, argument->valuestring);
        lua_rawseti(L, -2, ++count);
        lua_pushstring(L, argument->valuestring);
        lua_insert(L, -2);
    }
    lua_setglobal(L, "arg");
    return count;
}

static void push_config(lua_State *L, const struct program *program) {
    if (!program->config) {
        lua_newtable(L);
        return;
    }
    script_push_module(L, "json");
    lua_getfield(L, -1, "decode");
    lua_remove(L, -2);
    lua_pushstring(L, program->config);
    lua_call(L, 1, 1);
}

static int returned(lua_State *L, int status, lua_KContext context) {
    (void)L, (void)status, (void)context;
    return 0;
}

static int call_method(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    const struct program *program = lua_touserdata(L, 1);
    if (!program->method)
        return 0;
    if (!lua_istable(L, -1) || lua_getfield(L, -1, program->method) != LUA_TFUNCTION)
        return luaL_error(L, "%s must return a table with the function \"%s\", its entry's method",
                          program->path, program->method);
    push_config(L, program);
    lua_callk(L, 1, 0, 0, returned);
    return 0;
}

static int run_file(lua_State *L) {
    const struct program *program = lua_touserdata(L, 1);
    script_load(L, program->path);
    int count = 1;
    if (program->sets_arg)
        count = push_arg(L, program);
    else
        push_config(L, program);
    lua_callk(L, count, 1, 0, call_method);
    return call_method(L, LUA_OK, 0);
}

static void on_ended(void *data, struct error *error) {
    struct program *program = data;
    program_stop(program);
    program->ended(program, error);
}

struct error *program_start(struct program *program, const char *name, const cJSON *settings,
                            struct permissions *permissions) {
    TRY(script_create(name, settings, permissions, &program->script));
    script_on_failure(program->script, on_ended, program);
    script_start(program->script, run_file, on_ended, program);
    return NULL;
}

void program_stop(struct program *program) {
    struct script *script = program->script;
    program->script = NULL;
    script_destroy(script);
}
