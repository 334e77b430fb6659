#include "runtime/script/script.h"

#include "runtime/script/errors.h"
#include "runtime/script/internal.h"
#include "runtime/script/sandbox.h"

enum { DEFAULT_MEMORY_LIMIT = 256 << 20, DEFAULT_BUSY_LIMIT_MS = 30000 };
/* By what percentage the heap grows between two minor collections. Each has a fixed cost, and Lua's
 * default of 20 would pay it every few dozen changes. */
enum { YOUNG_PERCENT = 40 };

static struct error *open_state(struct script *script) {
    lua_State *L = script->main = lua_newstate(heap_allocate, &script->heap);
    if (!L)
        return error_new(ERROR_INVALID, "memory_limit is too small for any script");
    /* The tables of changes are short-lived. Generational collection reuses their memory while it
     * is still in the CPU's cache, however much else the script holds. */
    lua_gc(L, LUA_GCGEN, YOUNG_PERCENT, 0);
    *resumer_of(L) = NULL; /* each new thread starts with a copy */
    lua_pushcfunction(L, sandbox_open);
    int status = lua_pcall(L, 0, 0, 0);
    return status == LUA_OK ? NULL : errors_from_status(L, status);
}

static uint64_t limit_of(const cJSON *settings, const char *name, uint64_t otherwise) {
    return config_get(settings, name) ? (uint64_t)config_integer(settings, name) : otherwise;
}

struct error *script_create(const char *name, const cJSON *settings,
                            struct permissions *permissions, struct script **created) {
    struct script *script = memory_alloc(sizeof *script);
    script->name = text_copy(name);
    script->permissions = permissions;
    script->modules = cJSON_Duplicate(config_get(settings, "modules"), true);
    script->heap.limit = limit_of(settings, "memory_limit", DEFAULT_MEMORY_LIMIT);
    script->busy_limit_ms = limit_of(settings, "busy_limit", DEFAULT_BUSY_LIMIT_MS);
    script->turn.run = tasks_run;
    struct error *error = open_state(script);
    if (error)
        script_destroy(script);
    *created = error ? NULL : script;
    return error;
}

void script_destroy(struct script *script) {
    if (!script)
        return;
    tasks_abandon(script);
    if (script->main)
        lua_close(script->main);
    script->main = NULL;
    heap_trim();
    loop_unpost(&script->turn);
    permissions_destroy(script->permissions);
    cJSON_Delete(script->modules);
    error_free(script->in_transit);
    free(script->name);
    if (!script->in_turn) /* else the turn frees it, as it ends */
        free(script);
}
