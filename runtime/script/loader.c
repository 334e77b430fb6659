#include "runtime/script/loader.h"

#include <limits.h>

#include "runtime/base/buffer.h"
#include "runtime/base/embedded.h"
#include "runtime/base/file.h"
#include "runtime/entry/host.h"
#include "runtime/entry/module.h"
#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/internal.h"
#include "runtime/script/task.h"

enum { MAX_SOURCE_SIZE = 16 << 20 };

/* The rest of `path` if it is under `folder`, or NULL. */
static const char *below(const char *path, const char *folder) {
    size_t size = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, size) == 0 && path[size] == '/' ? path + size + 1 : NULL;
}

/* Without a byte-order mark, and with a #! line emptied, so that line numbers hold. */
static struct slice skip_preamble(struct slice text) {
    text = slice_without_bom(text);
    size_t skipped = slice_has_prefix(text, "#") ? strcspn(text.data, "\r\n") : 0;
    return (struct slice){text.data + skipped, text.size - skipped};
}

/* `text` ends in a NUL. Lua's mark before a name is @ for a user's file, = for an embedded one. */
static struct error *compile(lua_State *L, struct slice text, char mark, const char *name) {
    if (slice_has_prefix(text, "\xff\xfe") || slice_has_prefix(text, "\xfe\xff"))
        return error_new(ERROR_INVALID, "%s is saved as UTF-16; save it as UTF-8", name);
    text = skip_preamble(text);
    char *label = text_format("%c%s", mark, name);
    int status = luaL_loadbufferx(L, text.data, text.size, label, "t");
    free(label);
    if (status == LUA_OK)
        return NULL;
    struct error *error = error_new(ERROR_INVALID, "%s", lua_tostring(L, -1));
    lua_pop(L, 1);
    return slice_has_prefix(text, "\x1b") ? error_wrap(error, "%s", name) : error;
}

/* Pushes the function, or else nothing. Never raises. */
static struct error *load_source(lua_State *L, const char *path) {
    if (path[0] != '/') {
        const struct embedded_file *file = embedded_find(path);
        return file ? compile(L, (struct slice){file->data, file->size}, '=', path)
                    : error_new(ERROR_NOT_FOUND, "%s is not built in", path);
    }
    const char *name = host_manifest_dir() ? below(path, host_manifest_dir()) : NULL;
    struct buffer text = {0};
    struct error *error = file_read(path, MAX_SOURCE_SIZE, &text);
    if (!error)
        error = compile(L, (struct slice){buffer_text(&text), text.size}, '@', name ? name : path);
    buffer_free(&text);
    return error;
}

void script_load(lua_State *L, const char *path) {
    struct error *error = load_source(L, path);
    if (error)
        errors_raise(L, error);
}

struct error *script_check_source(const char *path) {
    lua_State *L = luaL_newstate();
    struct error *error = load_source(L, path);
    lua_close(L);
    return error;
}

static const struct module *find_module(const char *name) {
    for (const struct module *const *module = modules; *module; module++)
        if ((*module)->open && strcmp((*module)->name, name) == 0)
            return *module;
    return NULL;
}

void script_push_module(lua_State *L, const char *name) {
    const struct module *module = find_module(name);
    if (module)
        luaL_requiref(L, name, module->open, false);
    else
        luaL_error(L, "module '%s' is not built in", name);
}

static bool is_allowed(const struct script *script, const char *name) {
    return !script->modules || config_includes(script->modules, name);
}

/* host_module(name): its value, or nil if the host has no such module. */
static int host_module(lua_State *L) {
    const char *name = binding_check_text(L, 1);
    if (!find_module(name))
        return 0;
    if (!is_allowed(script_of(L), name))
        return errors_raise(L, error_new(ERROR_PERMISSION_DENIED,
                                         "module '%s' is not allowed; add it to `modules` of %s",
                                         name, script_of(L)->name));
    script_push_module(L, name);
    return 1;
}

/* The parts of shipped connectors. */
static int shipped_file(lua_State *L, const char *name) {
    const char *path = lua_pushfstring(L, "scripts/%s", name);
    if (!slice_has_prefix(slice_of(name), "connectors/") || !embedded_find(path))
        return 0;
    script_load(L, path);
    return 1;
}

/* project_file(path): the compiled file under the manifest's folder, or else a shipped one, or
 * nil. */
static int project_file(lua_State *L) {
    const char *name = binding_check_text(L, 1);
    const char *path = lua_pushfstring(L, "%s/%s", host_manifest_dir(), name);
    char folder[PATH_MAX], target[PATH_MAX];
    if (!realpath(host_manifest_dir(), folder) || !realpath(path, target))
        return shipped_file(L, name);
    if (!below(target, folder))
        return errors_raise(
            L, error_new(ERROR_PERMISSION_DENIED, "%s leads outside the manifest's folder", name));
    script_load(L, path);
    return 1;
}

/* current_task(): a value that tells the running task from the others. */
static int current_task(lua_State *L) {
    lua_pushlightuserdata(L, task_current(L));
    return 1;
}

void loader_open(lua_State *L) {
    script_load(L, "runtime/script/require.lua");
    lua_pushcfunction(L, host_module);
    lua_pushcfunction(L, project_file);
    lua_pushcfunction(L, current_task);
    lua_call(L, 3, 1);
    lua_setglobal(L, "require");
}
