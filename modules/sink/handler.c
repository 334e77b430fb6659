#include "modules/sink/handler.h"

#include <inttypes.h>

#include "modules/sink/arguments.h"
#include "modules/sink/grants.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"
#include "runtime/script/binding.h"
#include "runtime/script/errors.h"

/* A call goes through the stages from the first that the state needs to its goal. */
enum stage { STAGE_LOAD, STAGE_INIT, STAGE_BATCH, STAGE_CALL, STAGE_CLOSE };

struct handler {
    const struct entry *entry;
    char *path;
    struct script *script;
    struct timer *deadline;
    char *subscription_id;
    cJSON *tables;
    struct script_traits traits;
    cJSON *requests;
    uint32_t journal;
    struct cursor last_delivered;
    struct arguments arguments;
    struct buffer scratch;
    bool in_transaction; /* the last batch left one open */

    enum stage stage;
    enum stage goal;
    const struct batch *batch;
    struct script_call call;
    task_done_fn *done; /* NULL between calls */
    void *data;
};

/* The addresses are keys in a state's registry. */
static const struct { char functions, context; } keys;

static const char *const batch_functions[] = {
    [BATCH_EVENTS] = "handler",
    [BATCH_SCHEMA] = "schema_changed",
    [BATCH_SNAPSHOT_BEGIN] = "snapshot_begin",
    [BATCH_SNAPSHOT_END] = "snapshot_end",
    [BATCH_SNAPSHOT_CANCEL] = "snapshot_cancel",
};

static const char *function_name(const struct handler *handler) {
    static const char *const names[] = {
        [STAGE_LOAD] = "the script's file", [STAGE_INIT] = "init", [STAGE_CLOSE] = "close"};
    if (handler->stage == STAGE_CALL)
        return handler->call.function;
    return handler->stage == STAGE_BATCH ? batch_functions[handler->batch->kind]
                                         : names[handler->stage];
}

static void check_functions(lua_State *L, const char *path) {
    static const char *const optional[] = {
        "init", "close", "schema_changed", "snapshot_begin", "snapshot_end", "snapshot_cancel",
        "idle"};
    if (!lua_istable(L, -1) || lua_getfield(L, -1, "handler") != LUA_TFUNCTION)
        luaL_error(L, "%s must return {handler = function(events, ctx) ... end}", path);
    lua_pop(L, 1);
    for (size_t i = 0; i < COUNT_OF(optional); i++) {
        if (lua_getfield(L, -1, optional[i]) != LUA_TNIL && !lua_isfunction(L, -1))
            luaL_error(L, "%s: %s must be a function", path, optional[i]);
        lua_pop(L, 1);
    }
}

static void read_tables(lua_State *L, struct handler *handler) {
    cJSON_Delete(handler->tables);
    handler->tables = NULL;
    if (lua_getfield(L, -1, "tables") == LUA_TNIL && lua_getfield(L, -2, "collections") == LUA_TNIL)
        return;
    handler->tables = cJSON_CreateArray();
    for (int i = 1; lua_istable(L, -1) && lua_rawgeti(L, -1, i) == LUA_TSTRING; i++) {
        cJSON_AddItemToArray(handler->tables, cJSON_CreateString(lua_tostring(L, -1)));
        lua_pop(L, 1);
    }
    if (!lua_isnil(L, -1) || !handler->tables->child)
        luaL_error(L, "%s: tables must be a list of one or more names", handler->path);
}

static bool has_field(lua_State *L, const char *name) {
    bool is_there = lua_getfield(L, -1, name) != LUA_TNIL;
    lua_pop(L, 1);
    return is_there;
}

static bool read_flag(lua_State *L, const char *path, const char *name) {
    int type = lua_getfield(L, -1, name);
    if (type != LUA_TNIL && type != LUA_TBOOLEAN)
        luaL_error(L, "%s: %s must be true or false", path, name);
    bool value = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return value;
}

static struct script_traits read_traits(lua_State *L, const char *path) {
    struct script_traits traits = {
        .follows_schema = has_field(L, "schema_changed"),
        .idles = has_field(L, "idle"),
        .transactional = read_flag(L, path, "transactional"),
        .sweeps = read_flag(L, path, "sweeps"),
        .sweeps_bounds = read_flag(L, path, "sweeps_bounds"),
    };
    if (traits.sweeps && !has_field(L, "snapshot_end"))
        luaL_error(L, "%s: a script that sweeps does so in snapshot_end, and this has none", path);
    return traits;
}

static void start_deadline(struct handler *handler) {
    timer_start(handler->deadline, (uint64_t)config_integer(handler->entry->config, "timeout"));
}

static int context_heartbeat(lua_State *L) {
    struct handler *handler = lua_touserdata(L, lua_upvalueindex(1));
    if (handler->done)
        start_deadline(handler);
    return 0;
}

static int context_backfill(lua_State *L) {
    struct handler *handler = lua_touserdata(L, lua_upvalueindex(1));
    const char *reason = binding_check_text(L, 1);
    const char *table = lua_isnoneornil(L, 2) ? NULL : binding_check_text(L, 2);
    cJSON *request = cJSON_CreateObject();
    cJSON_AddStringToObject(request, "reason", reason);
    if (table)
        cJSON_AddStringToObject(request, "table", table);
    if (!handler->requests)
        handler->requests = cJSON_CreateArray();
    cJSON_AddItemToArray(handler->requests, request);
    return 0;
}

static void push_context(lua_State *L, struct handler *handler) {
    static const luaL_Reg functions[] = {
        {"heartbeat", context_heartbeat}, {"backfill", context_backfill}, {NULL, NULL}};
    const char *config = config_text(handler->entry->config, "config");
    lua_newtable(L);
    lua_pushlightuserdata(L, handler);
    luaL_setfuncs(L, functions, 1);
    binding_set_text(L, "id", handler->subscription_id);
    binding_set_text(L, "source", config_text(handler->entry->config, "from"));
    arguments_push_json(L, slice_of(config ? config : "{}"));
    lua_setfield(L, -2, "config");
    script_push_module(L, "logger");
    lua_setfield(L, -2, "logger");
}

/* In the context, which is on top of the stack. */
static void set_place(lua_State *L, const struct handler *handler) {
    char text[CURSOR_TEXT_SIZE];
    if (!handler->journal)
        return;
    bool has_last = handler->last_delivered.journal;
    binding_set_text(L, "last_cursor",
                     has_last ? cursor_format(text, handler->last_delivered).data : NULL);
    snprintf(text, sizeof text, "%08" PRIx32, handler->journal);
    binding_set_text(L, "journal", text);
}

static int keep_functions(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    struct handler *handler = lua_touserdata(L, 1);
    check_functions(L, handler->path);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &keys.functions);
    handler->traits = read_traits(L, handler->path);
    read_tables(L, handler);
    push_context(L, handler);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &keys.context);
    return 0;
}

static int load_file(lua_State *L) {
    const struct handler *handler = lua_touserdata(L, 1);
    /* A batch outlives several young collections, so generations would only add to the work. */
    lua_gc(L, LUA_GCINC, 0, 0, 0);
    script_load(L, handler->path);
    lua_callk(L, 0, 1, 0, keep_functions);
    return keep_functions(L, LUA_OK, 0);
}

static int check_results(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    if (!lua_toboolean(L, -2) && !lua_isnil(L, -1))
        return errors_raise(L, errors_from_value(L, -1));
    if (!lua_toboolean(L, -2) && !lua_isnil(L, -2))
        return luaL_error(L, "%s returned false", function_name(lua_touserdata(L, 1)));
    return 0;
}

static int call_function(lua_State *L) {
    struct handler *handler = lua_touserdata(L, 1);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &keys.functions);
    if (lua_getfield(L, -1, function_name(handler)) == LUA_TNIL)
        return 0;
    int function = lua_gettop(L);
    if (handler->stage == STAGE_CALL && handler->call.push)
        handler->call.push(L, handler->call.data);
    if (handler->stage == STAGE_BATCH)
        arguments_push(L, &handler->arguments, handler->batch, handler->traits.transactional,
                       &handler->scratch);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &keys.context);
    set_place(L, handler);
    lua_callk(L, lua_gettop(L) - function, 2, 0, check_results);
    return check_results(L, LUA_OK, 0);
}

static void drop_state(struct handler *handler) {
    script_destroy(handler->script);
    handler->script = NULL;
    handler->arguments = (struct arguments){0};
    handler->in_transaction = false;
}

static void finish(struct handler *handler, struct error *error) {
    task_done_fn *done = handler->done;
    handler->done = NULL;
    timer_stop(handler->deadline);
    done(handler->data, error);
}

static void run_stage(struct handler *handler, enum stage stage);

/* Closing the state is what rolls back a transaction that a script has open. */
static void on_stage_done(void *data, struct error *error) {
    struct handler *handler = data;
    const struct batch *batch = handler->batch;
    bool half_started = error && handler->stage < STAGE_BATCH;
    if (handler->stage == STAGE_BATCH && handler->traits.transactional)
        handler->in_transaction = batch->count && batch->ends[batch->count - 1] == ENDS_NOTHING;
    if (half_started || handler->stage == STAGE_CLOSE || error_has_code(error, "MEMORY_LIMIT") ||
        (error && handler->traits.transactional))
        drop_state(handler);
    if (error && handler->stage == STAGE_INIT)
        error = error_wrap(error, "init");
    if (half_started && handler->goal == STAGE_BATCH)
        error = error_with_code(error, CONSUMER_OUTAGE);
    if (error || handler->stage == handler->goal)
        finish(handler, error);
    else
        run_stage(handler, handler->stage == STAGE_LOAD ? STAGE_INIT : handler->goal);
}

static void run_stage(struct handler *handler, enum stage stage) {
    handler->stage = stage;
    start_deadline(handler);
    script_start(handler->script, stage == STAGE_LOAD ? load_file : call_function, on_stage_done,
                 handler);
}

/* With no state, nothing runs: the timer only brings the answer on a later turn. */
static void on_deadline(void *data) {
    struct handler *handler = data;
    if (!handler->script) {
        finish(handler, handler->goal == STAGE_CLOSE
                            ? NULL
                            : error_new(ERROR_INVALID, "memory_limit is too small for any script"));
        return;
    }
    handler_abort(handler,
                  error_new(ERROR_TIMEOUT, "%s ran past the sink's timeout of %g s",
                            function_name(handler),
                            (double)config_integer(handler->entry->config, "timeout") / 1000));
}

/* The call that is under way may have handed part of its work to that task. */
static void on_task_failed(void *data, struct error *error) {
    struct handler *handler = data;
    error = error_wrap(error, "a spawned task failed");
    if (!handler->done)
        log_error(handler->entry->id, "%s", error->message);
    handler_abort(handler, error);
}

static void create_state(struct handler *handler) {
    const cJSON *config = handler->entry->config;
    struct permissions *permissions = permissions_create();
    grants_add(config, permissions);
    error_free(script_create(handler->entry->id, config, permissions, &handler->script));
    if (handler->script)
        script_on_failure(handler->script, on_task_failed, handler);
}

static void begin(struct handler *handler, enum stage goal, task_done_fn *done, void *data) {
    handler->goal = goal;
    handler->done = done;
    handler->data = data;
    enum stage first = handler->script ? goal : STAGE_LOAD;
    if (!handler->script && goal != STAGE_CLOSE)
        create_state(handler);
    if (handler->script)
        run_stage(handler, first);
    else
        timer_start(handler->deadline, 0);
}

struct handler *handler_create(const struct entry *entry) {
    struct handler *handler = memory_alloc(sizeof *handler);
    const char *connector = config_text(entry->config, "use");
    handler->entry = entry;
    handler->subscription_id = text_format("ext:%s", entry->name);
    handler->path = connector ? text_format("scripts/connectors/%s.lua", connector)
                              : text_copy(config_text(entry->config, "source"));
    handler->deadline = timer_create_for(on_deadline, handler);
    return handler;
}

void handler_destroy(struct handler *handler) {
    if (!handler)
        return;
    drop_state(handler);
    timer_destroy(handler->deadline);
    cJSON_Delete(handler->tables);
    cJSON_Delete(handler->requests);
    buffer_free(&handler->scratch);
    free(handler->subscription_id);
    free(handler->path);
    free(handler);
}

void handler_start(struct handler *handler, task_done_fn *done, void *data) {
    begin(handler, STAGE_INIT, done, data);
}

cJSON *handler_take_tables(struct handler *handler) {
    cJSON *tables = handler->tables;
    handler->tables = NULL;
    return tables;
}

struct script_traits handler_traits(const struct handler *handler) {
    return handler->traits;
}

const char *handler_subscription_id(const struct handler *handler) {
    return handler->subscription_id;
}

cJSON *handler_take_requests(struct handler *handler) {
    cJSON *requests = handler->requests;
    handler->requests = NULL;
    return requests;
}

void handler_set_place(struct handler *handler, uint32_t journal, struct cursor last_delivered) {
    handler->journal = journal;
    handler->last_delivered = last_delivered;
}

void handler_roll_back(struct handler *handler) {
    if (handler->in_transaction)
        drop_state(handler);
}

void handler_deliver(struct handler *handler, const struct batch *batch, task_done_fn *done,
                     void *data) {
    handler->batch = batch;
    begin(handler, STAGE_BATCH, done, data);
}

bool handler_call(struct handler *handler, struct script_call call, task_done_fn *done,
                  void *data) {
    if (handler->done || handler->in_transaction)
        return false;
    handler->call = call;
    begin(handler, STAGE_CALL, done, data);
    return true;
}

void handler_close(struct handler *handler, task_done_fn *done, void *data) {
    begin(handler, STAGE_CLOSE, done, data);
}

void handler_abort(struct handler *handler, struct error *reason) {
    if (!handler->done) {
        error_free(reason);
        return;
    }
    drop_state(handler);
    finish(handler, reason);
}
