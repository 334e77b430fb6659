#include "modules/cdc/cdc_lua.h"

#include "pipeline/source/admission.h"
#include "pipeline/source/source.h"
#include "runtime/entry/host.h"
#include "runtime/entry/module.h"
#include "runtime/script/binding.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

static struct error *check_task(lua_State *L) {
    return task_current(L) ? NULL : error_new(ERROR_INTERNAL, "cdc was called outside a task");
}

struct error *cdc_check_access(lua_State *L, int index, const char *action) {
    TRY(check_task(L));
    size_t size = 0;
    const char *id = lua_type(L, index) == LUA_TSTRING ? lua_tolstring(L, index, &size) : NULL;
    if (!size || strlen(id) != size)
        return error_new(ERROR_INVALID, "a source's id is needed, such as \"app:changes\"");
    return script_check_permission(L, action, id);
}

static void set_flag(lua_State *L, const char *name, bool value) {
    lua_pushboolean(L, value);
    lua_setfield(L, -2, name);
}

/* The `tables` setting, or without one the tables that are captured. */
static void set_tables(lua_State *L, const struct source *source) {
    const cJSON *listed = config_get(source_entry(source)->config, "tables");
    const struct relations *captured = source_tables(source);
    lua_newtable(L);
    data_mark_array(L);
    lua_Integer count = 0;
    CONFIG_EACH (name, listed) {
        lua_pushstring(L, name->valuestring);
        lua_rawseti(L, -2, ++count);
    }
    for (size_t i = 0; !listed && i < captured->count; i++) {
        lua_pushstring(L, captured->items[i]->name);
        lua_rawseti(L, -2, ++count);
    }
    lua_setfield(L, -2, "tables");
}

static void set_admission(lua_State *L, const struct admission *admission) {
    lua_newtable(L);
    binding_set_integer(L, "active", admission->active);
    binding_set_integer(L, "snapshots", admission->snapshots);
    binding_set_integer(L, "reserved_bytes", admission->reserved_bytes);
    binding_set_integer(L, "rejected", admission->rejected);
    lua_setfield(L, -2, "admission");
}

static void set_capabilities(lua_State *L, const struct source_traits *traits) {
    lua_newtable(L);
    set_flag(L, "snapshot", true);
    set_flag(L, "capture_resume", traits->resumable);
    set_flag(L, "replayable", traits->resumable);
    set_flag(L, "captures_external_writes", traits->external_writes);
    set_flag(L, "before_images", traits->before_images);
    set_flag(L, "coalesced", false);
    lua_setfield(L, -2, "capabilities");
}

static void push_record(lua_State *L, struct source *source) {
    const struct entry *entry = source_entry(source);
    const struct source_traits *traits = source_traits(source);
    const char *generation = lua_pushfstring(L, "%I", (lua_Integer)entry->generation);
    lua_newtable(L);
    binding_set_text(L, "id", entry->id);
    binding_set_text(L, "name", entry->id);
    binding_set_text(L, "kind", entry->kind->name);
    binding_set_text(L, "state", entry_state_name(entry->state));
    binding_set_text(L, "generation", generation);
    binding_set_text(L, "epoch", generation);
    binding_set_text(L, "engine", source_engine(source));
    binding_set_text(L, "db_resource", config_text(entry->config, "db_resource"));
    binding_set_text(L, "slot", traits->slot);
    binding_set_text(L, "publication", traits->publication);
    set_tables(L, source);
    set_flag(L, "streaming",
             traits->streams_while_running ? entry->state == ENTRY_RUNNING
                                           : config_flag(entry->config, "streaming"));
    set_flag(L, "failover", config_flag(entry->config, "failover"));
    set_flag(L, "temporary", config_flag(entry->config, "temporary"));
    set_flag(L, "snapshot", config_flag(entry->config, "snapshot"));
    set_flag(L, "faulted", entry->state == ENTRY_FAULTED);
    binding_set_text(L, "error", entry->error ? entry->error->message : NULL);
    set_admission(L, source_admission(source));
    set_capabilities(L, traits);
    lua_remove(L, -2);
}

static int list_sources(lua_State *L) {
    struct error *error = check_task(L);
    if (error)
        return errors_fail(L, error);
    lua_newtable(L);
    data_mark_array(L);
    lua_Integer count = 0;
    const struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        struct source *source = source_of(entry);
        struct error *denial = source ? script_check_permission(L, "cdc.source", entry->id) : NULL;
        bool visible = source && !denial;
        error_free(denial);
        if (visible) {
            push_record(L, source);
            lua_rawseti(L, -2, ++count);
        }
    }
    return 1;
}

static int describe_source(lua_State *L) {
    struct error *error = cdc_check_access(L, 1, "cdc.source");
    if (error)
        return errors_fail(L, error);
    struct source *source = source_of(host_entry(lua_tostring(L, 1)));
    if (source) {
        push_record(L, source);
        return 1;
    }
    lua_pushnil(L);
    lua_pushnil(L);
    return 2;
}

static int cdc_open(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"list_sources", list_sources},
        {"source", describe_source},
        {"stream", cdc_stream},
        {NULL, NULL},
    };
    cdc_define_stream(L);
    luaL_newlib(L, functions);
    return 1;
}

const struct module cdc_module = {.name = "cdc", .open = cdc_open};
