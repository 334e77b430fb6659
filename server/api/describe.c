#include "server/api/describe.h"

#include <lauxlib.h>
#include <lualib.h>

#include "runtime/base/embedded.h"
#include "server/api/exchange.h"

/* No route runs here, so a module that the host would give, such as `json`, can be empty. */
static int search_embedded(lua_State *L) {
    const char *path = lua_pushfstring(L, "%s.lua", luaL_gsub(L, lua_tostring(L, 1), ".", "/"));
    const struct embedded_file *file = embedded_find(path);
    return luaL_loadstring(L, file ? file->data : "return {}") == LUA_OK ? 1 : lua_error(L);
}

static int open_native(lua_State *L) {
    lua_newtable(L);
    luaL_setfuncs(L, host_functions, 0);
    return 1;
}

static int run_module(lua_State *L) {
    luaL_openlibs(L);
    luaL_requiref(L, "server.api.native", open_native, false);
    luaL_loadstring(L,
                    "local search, name = ... package.searchers = { search } return require(name)");
    lua_pushcfunction(L, search_embedded);
    lua_pushstring(L, lua_touserdata(L, 1));
    lua_call(L, 2, 1);
    return 1;
}

struct error *describe(const char *module, struct buffer *out) {
    struct error *error = NULL;
    lua_State *L = luaL_newstate();
    lua_pushcfunction(L, run_module);
    lua_pushlightuserdata(L, (void *)module);
    if (lua_pcall(L, 1, 1, 0) == LUA_OK)
        buffer_put_text(out, lua_tostring(L, -1));
    else
        error = error_new(ERROR_INTERNAL, "cannot describe the API: %s", lua_tostring(L, -1));
    lua_close(L);
    return error;
}
