/* require("env") */
#include "runtime/entry/module.h"

#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"

static int get(lua_State *L) {
    const char *name = binding_check_text(L, 1);
    /* getenv would match "A=b" against the start of A's value. */
    luaL_argcheck(L, !strchr(name, '='), 1, "a variable's name has no '='");
    struct error *error = script_check_permission(L, "env.get", name);
    if (error)
        return errors_fail(L, error);
    lua_pushstring(L, getenv(name));
    return 1;
}

static int open_env(lua_State *L) {
    static const luaL_Reg functions[] = {{"get", get}, {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}

const struct module env_module = {.name = "env", .open = open_env};
