#include "runtime/manifest/manifest.h"

#include <lualib.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/embedded.h"
#include "runtime/entry/entry.h"
#include "runtime/entry/module.h"
#include "runtime/http/client.h"
#include "runtime/json/parser.h"
#include "runtime/manifest/nearest.h"
#include "runtime/manifest/yaml.h"
#include "runtime/permissions/permissions.h"
#include "runtime/script/binding.h"
#include "runtime/script/script.h"

static int parse_duration(lua_State *L) {
    int64_t us;
    if (!clock_parse_duration(luaL_checkstring(L, 1), &us))
        return 0;
    lua_pushinteger(L, us);
    return 1;
}

static int find_nearest(lua_State *L) {
    struct nearest nearest = {.typed = luaL_checkstring(L, 1)};
    for (int i = 1; lua_geti(L, 2, i) == LUA_TSTRING; i++, lua_pop(L, 1))
        nearest_offer(&nearest, lua_tostring(L, -1));
    lua_pushstring(L, nearest.best);
    return 1;
}

static int compile_problem(lua_State *L) {
    struct error *error = script_check_source(luaL_checkstring(L, 1));
    lua_pushstring(L, error ? error->message : NULL);
    error_free(error);
    return 1;
}

static int matches(lua_State *L) {
    lua_pushboolean(L, pattern_matches(luaL_checkstring(L, 1), luaL_checkstring(L, 2)));
    return 1;
}

static int origin_of(lua_State *L) {
    struct http_origin origin;
    struct error *error = http_origin_parse(luaL_checkstring(L, 1), &origin);
    if (error)
        lua_pushnil(L);
    else
        lua_pushfstring(L, "%s://%s:%d", origin.secure ? "https" : "http", origin.host,
                        origin.port);
    lua_pushstring(L, error ? error->message : NULL);
    error_free(error);
    return 2;
}

static int embedded_paths(lua_State *L) {
    lua_newtable(L);
    for (int i = 0; embedded_files[i].path; i++) {
        lua_pushstring(L, embedded_files[i].path);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

static int open_native(lua_State *L) {
    static const luaL_Reg functions[] = {{"yaml_events", yaml_events},
                                         {"parse_duration", parse_duration},
                                         {"nearest", find_nearest},
                                         {"compile_problem", compile_problem},
                                         {"matches", matches},
                                         {"origin_of", origin_of},
                                         {"embedded_paths", embedded_paths},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    lua_newtable(L);
    for (const struct module *const *module = modules; *module; module++)
        for (const struct kind *const *kind = (*module)->kinds; kind && *kind; kind++)
            binding_set_text(L, (*kind)->name, (*kind)->schema);
    lua_setfield(L, -2, "kinds");
    return 1;
}

static int search_embedded(lua_State *L) {
    const char *name = lua_pushfstring(L, "@%s.lua", luaL_gsub(L, lua_tostring(L, 1), ".", "/"));
    const struct embedded_file *file = embedded_find(name + 1);
    if (!file)
        return 0;
    if (luaL_loadbufferx(L, file->data, file->size, name, "t") != LUA_OK)
        return lua_error(L);
    return 1;
}

/* A function of runtime/manifest/load.lua. It takes the request, and returns text, or nil and the
 * problems. */
struct lua_request {
    const char *function;
    const struct manifest_request *request;
    char *working_dir;
};

static int call_loader(lua_State *L) {
    const struct lua_request *call = lua_touserdata(L, 1);
    luaL_openlibs(L);
    luaL_requiref(L, "runtime.manifest.native", open_native, false);
    lua_getglobal(L, "package");
    lua_newtable(L);
    lua_pushcfunction(L, search_embedded);
    lua_rawseti(L, -2, 1);
    lua_setfield(L, -2, "searchers");

    lua_getglobal(L, "require");
    lua_pushliteral(L, "runtime.manifest.load");
    lua_call(L, 1, 1);
    lua_getfield(L, -1, call->function);
    lua_newtable(L);
    binding_set_text(L, "path", call->request->path);
    binding_set_text(L, "text", call->request->text);
    lua_pushboolean(L, call->request->check_scripts);
    lua_setfield(L, -2, "check_scripts");
    binding_set_text(L, "working_dir", call->working_dir);
    lua_call(L, 1, 2);
    return 2;
}

static struct error *run_loader(const char *function, const struct manifest_request *request,
                                char **result) {
    lua_State *L = luaL_newstate();
    if (!L)
        return error_new(ERROR_INTERNAL, "out of memory");
    struct lua_request call = {function, request, getcwd(NULL, 0)};
    struct error *error = NULL;
    lua_pushcfunction(L, call_loader);
    lua_pushlightuserdata(L, &call);
    if (lua_pcall(L, 1, 2, 0) != LUA_OK)
        error = error_new(ERROR_INTERNAL, "cannot load the manifest: %s", lua_tostring(L, -1));
    else if (lua_isnil(L, -2))
        error =
            error_with_code(error_new(ERROR_INVALID, "%s", lua_tostring(L, -1)), "BAD_MANIFEST");
    else
        *result = text_copy(lua_tostring(L, -2));
    lua_close(L);
    free(call.working_dir);
    return error;
}

struct error *manifest_load(const struct manifest_request *request, cJSON **manifest) {
    char *text = NULL;
    TRY(run_loader("manifest", request, &text));
    *manifest = json_parse_own(text);
    free(text);
    return *manifest ? NULL : error_new(ERROR_INTERNAL, "cannot hold the manifest in memory");
}

struct error *manifest_state_dir(const char *path, char **state_dir) {
    return run_loader("state_dir", &(struct manifest_request){.path = path}, state_dir);
}

struct error *manifest_json_schema(char **text) {
    return run_loader("json_schema", &(struct manifest_request){0}, text);
}

struct error *manifest_reference(char **text) {
    return run_loader("reference", &(struct manifest_request){0}, text);
}
