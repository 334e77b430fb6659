/* The projection's script, and the way between C and the engine in it. */
#include "consumers/projection/projection.h"
#include "consumers/subscription/operate.h"
#include "modules/sql/sql_lua.h"
#include "runtime/base/clock.h"
#include "runtime/base/embedded.h"
#include "runtime/entry/script_text.h"
#include "runtime/script/binding.h"
#include "runtime/script/errors.h"

#define ENGINE_FOLDER "consumers/projection/engine/"
#define ENGINE_KEY "projection.engine"

static struct projection *projection_of(lua_State *L) {
    return lua_touserdata(L, lua_upvalueindex(1));
}

static int host_load(lua_State *L) {
    script_load(L, binding_check_text(L, 1));
    return 1;
}

static int host_embedded(lua_State *L) {
    lua_pushstring(L, embedded_find(binding_check_text(L, 1))->data);
    return 1;
}

static int host_source_text(lua_State *L) {
    const struct entry *entry = projection_of(L)->lifecycle.entry;
    struct buffer text = {0};
    struct error *error =
        script_text_put(&text, config_text(entry->config, "source"), entry->files);
    if (!error)
        binding_push_bytes(L, buffer_slice(&text));
    buffer_free(&text);
    return error ? errors_raise(L, error) : 1;
}

static void keep_text(char **field, const char *text) {
    free(*field);
    *field = text_copy(text);
}

static int host_report(lua_State *L) {
    struct projection *projection = projection_of(L);
    keep_text(&projection->status, binding_check_text(L, 1));
    keep_text(&projection->error, lua_tostring(L, 2));
    keep_text(&projection->backfill, lua_tostring(L, 3));
    projection->backfill_runs = lua_toboolean(L, 4);
    projection->backfill_needed = lua_toboolean(L, 5);
    return 0;
}

static void on_accepted(void *data, struct error *error) {
    (void)data;
    error_free(error);
}

static int host_clear_needs(lua_State *L) {
    struct subscription *subscription = projection_subscription(projection_of(L));
    if (subscription && subscription_info(subscription).needs_backfill)
        subscription_accept(subscription, NULL, "its rebuild", on_accepted, NULL);
    return 0;
}

static int host_is_active(lua_State *L) {
    struct subscription *subscription = projection_subscription(projection_of(L));
    lua_pushboolean(L,
                    subscription && subscription_info(subscription).state == SUBSCRIPTION_ACTIVE);
    return 1;
}

static int host_clock(lua_State *L) {
    lua_pushnumber(L, (lua_Number)clock_monotonic_ms() / 1000);
    return 1;
}

static int host_is_behind(lua_State *L) {
    const struct projection *projection = projection_of(L);
    bool is_behind = false;
    if (projection_subscription(projection)) {
        struct subscription_info info = subscription_info(projection->lifecycle.subscription);
        is_behind = info.state == SUBSCRIPTION_ACTIVE && (info.lag_events > 0 || projection->batch);
    }
    lua_pushboolean(L, is_behind);
    return 1;
}

static void push_host(lua_State *L, struct projection *projection) {
    static const luaL_Reg functions[] = {
        {"load", host_load},
        {"embedded", host_embedded},
        {"report", host_report},
        {"clear_needs", host_clear_needs},
        {"clock", host_clock},
        {"is_active", host_is_active},
        {"is_behind", host_is_behind},
        {"source_text", host_source_text},
        {NULL, NULL},
    };
    const cJSON *config = projection->lifecycle.entry->config;
    lua_newtable(L);
    lua_pushlightuserdata(L, projection);
    luaL_setfuncs(L, functions, 1);
    script_push_module(L, "sql");
    lua_pop(L, 1);
    sql_push_database(L, config_text(config, "db"));
    lua_setfield(L, -2, "db");
    binding_set_text(L, "id", projection->lifecycle.entry->id);
    lua_pushboolean(L, projection->is_input);
    lua_setfield(L, -2, "is_input");
    projection_push_json(L, config);
    lua_setfield(L, -2, "settings");
}

static void push_engine(lua_State *L, struct projection *projection) {
    if (lua_getfield(L, LUA_REGISTRYINDEX, ENGINE_KEY) != LUA_TNIL)
        return;
    lua_pop(L, 1);
    script_load(L, ENGINE_FOLDER "init.lua");
    push_host(L, projection);
    lua_call(L, 1, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, ENGINE_KEY);
}

static int keep_answer(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    struct method_call *method_call = lua_touserdata(L, 1);
    method_call->answer = text_copy(lua_tostring(L, -1));
    return 0;
}

static int run_method_call(lua_State *L) {
    struct method_call *method_call = lua_touserdata(L, 1);
    push_engine(L, method_call->projection);
    lua_getfield(L, -1, method_call->method);
    lua_insert(L, -2);
    lua_callk(L, 1 + (method_call->push ? method_call->push(L, method_call) : 0), 1, 0,
              keep_answer);
    return keep_answer(L, LUA_OK, 0);
}

/* The place in the engine that raised an error tells the user nothing. */
static void drop_engine_location(struct error *error) {
    if (!error || !text_has_prefix(error->message, ENGINE_FOLDER))
        return;
    const char *rest = strchrnul(error->message, ' ');
    memmove(error->message, rest + (*rest != '\0'), strlen(rest) + (*rest == '\0'));
}

static void finish(void *data, struct error *error) {
    struct method_call *method_call = data;
    drop_engine_location(error);
    list_remove(&method_call->link);
    method_call->done(method_call, error);
    free(method_call->answer);
    free(method_call);
}

/* No permissions, and no module that reaches outside: the script has only the `db` it is handed. */
static struct error *create_script(struct projection *projection) {
    const struct entry *entry = projection->lifecycle.entry;
    return script_create(entry->id, entry->config, permissions_create(), &projection->script);
}

struct method_call *method_call_start(const struct method_call *wanted) {
    struct projection *projection = wanted->projection;
    struct method_call *method_call = memory_alloc(sizeof *method_call);
    *method_call = *wanted;
    struct error *error = projection->script ? NULL : create_script(projection);
    if (error) {
        finish(method_call, error);
        return NULL;
    }
    list_append(&projection->method_calls, &method_call->link);
    method_call->task = script_start(projection->script, run_method_call, finish, method_call);
    return method_call;
}

void method_calls_abort(struct projection *projection, const struct error *reason) {
    script_destroy(projection->script);
    projection->script = NULL;
    for (struct list *link; (link = list_pop(&projection->method_calls));)
        finish(CONTAINER_OF(link, struct method_call, link), error_copy(reason));
    keep_text(&projection->status, NULL);
    keep_text(&projection->error, NULL);
    keep_text(&projection->backfill, NULL);
}
