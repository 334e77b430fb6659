#include "consumers/shape/predicate.h"

#include "data/value/value_lua.h"
#include "runtime/script/script.h"

/* Nothing else on the loop runs during a test, so the limit is far below a script's. */
enum { BUSY_LIMIT_MS = 500 };

/* Its address is a key in the sandbox's registry. */
static const char compile_key;

struct test {
    struct predicate *predicate;
    struct slice row;
    bool holds;
};

static int open_environment(lua_State *L) {
    script_load(L, "consumers/shape/where.lua");
    script_push_module(L, "json");
    lua_call(L, 1, 2);
    lua_pushnil(L);
    lua_insert(L, -2);
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &compile_key);
    return 0;
}

static struct error *open_sandbox(struct script **sandbox) {
    cJSON *settings = cJSON_CreateObject();
    cJSON_AddNumberToObject(settings, "busy_limit", BUSY_LIMIT_MS);
    struct error *error = script_create("where", settings, permissions_create(), sandbox);
    cJSON_Delete(settings);
    return error ? error : script_run(*sandbox, open_environment, NULL);
}

static void compile(lua_State *L, struct predicate *predicate) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &compile_key);
    lua_pushstring(L, predicate->text);
    lua_newtable(L);
    for (size_t i = 0; i < predicate->columns->column_count; i++) {
        const struct column *column = &predicate->columns->columns[i];
        lua_pushstring(L, column_kind_name(column->neutral.kind));
        lua_setfield(L, -2, column->name);
    }
    lua_call(L, 2, 1);
    row_push_layout(L, predicate->columns);
    predicate->layout = luaL_ref(L, LUA_REGISTRYINDEX);
    predicate->function = luaL_ref(L, LUA_REGISTRYINDEX);
}

/* SQLite stores false as 0, which Lua would treat as true, so a result of 0 counts as false
 * here. */
static int run_test(lua_State *L) {
    struct test *test = lua_touserdata(L, 1);
    struct predicate *predicate = test->predicate;
    if (!predicate->function)
        compile(L, predicate);
    lua_rawgeti(L, LUA_REGISTRYINDEX, predicate->layout);
    lua_rawgeti(L, LUA_REGISTRYINDEX, predicate->function);
    row_push(L, 2, predicate->columns, test->row);
    lua_call(L, 1, 1);
    test->holds = lua_isinteger(L, -1) ? lua_tointeger(L, -1) != 0 : lua_toboolean(L, -1);
    return 0;
}

struct error *predicate_test(struct predicate *predicate, struct script **sandbox, struct slice row,
                             bool *holds) {
    struct test test = {predicate, row, false};
    if (!*sandbox)
        TRY(open_sandbox(sandbox));
    TRY(script_run(*sandbox, run_test, &test));
    *holds = test.holds;
    return NULL;
}

static int forget(lua_State *L) {
    const struct predicate *predicate = lua_touserdata(L, 1);
    luaL_unref(L, LUA_REGISTRYINDEX, predicate->function);
    luaL_unref(L, LUA_REGISTRYINDEX, predicate->layout);
    return 0;
}

void predicate_free(struct predicate *predicate, struct script *sandbox) {
    if (predicate->function)
        error_free(script_run(sandbox, forget, predicate));
    relation_release(predicate->columns);
}
