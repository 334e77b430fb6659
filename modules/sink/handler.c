#include "modules/sink/handler.h"

#include "modules/cdc/event/change_lua.h"
#include "modules/json/json_lua.h"
#include "modules/sink/grants.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"
#include "runtime/script/binding.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"

/* A call goes through the stages from the first that the state needs to its goal. */
enum stage { STAGE_LOAD, STAGE_INIT, STAGE_BATCH, STAGE_CLOSE };

struct handler {
    const struct entry *entry;
    char *path;
    struct script *script;
    struct timer *deadline;
    cJSON *tables;
    struct origin origin; /* that of the state's maker; its id is only compared */
    struct buffer scratch;

    enum stage stage;
    enum stage goal;
    const struct batch *batch;
    task_done_fn *done; /* NULL between calls */
    void *data;
};

/* The addresses are keys in a state's registry. */
static const struct { char functions, context, maker; } keys;

static const char *const batch_functions[] = {
    [BATCH_EVENTS] = "handler",
    [BATCH_SNAPSHOT_BEGIN] = "snapshot_begin",
    [BATCH_SNAPSHOT_END] = "snapshot_end",
};

static const char *function_name(const struct handler *handler) {
    static const char *const names[] = {
        [STAGE_LOAD] = "the script's file", [STAGE_INIT] = "init", [STAGE_CLOSE] = "close"};
    return handler->stage == STAGE_BATCH ? batch_functions[handler->batch->kind]
                                         : names[handler->stage];
}

static void push_json(lua_State *L, struct slice text) {
    struct error *error = json_push(L, text);
    if (error)
        errors_raise(L, error);
}

static void check_functions(lua_State *L, const char *path) {
    static const char *const optional[] = {"init", "close", "snapshot_begin", "snapshot_end"};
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

static int keep_functions(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    struct handler *handler = lua_touserdata(L, 1);
    check_functions(L, handler->path);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &keys.functions);
    read_tables(L, handler);

    const char *config = config_text(handler->entry->config, "config");
    lua_newtable(L);
    push_json(L, slice_of(config ? config : "{}"));
    lua_setfield(L, -2, "config");
    script_push_module(L, "logger");
    lua_setfield(L, -2, "logger");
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

static bool same_origin(const struct origin *a, const struct origin *b) {
    return a->source_id == b->source_id && a->generation == b->generation &&
           a->journal == b->journal && a->has_lsn == b->has_lsn;
}

static void push_maker(lua_State *L, struct handler *handler) {
    const struct origin *origin = handler->batch->origin;
    if (!same_origin(origin, &handler->origin)) {
        change_push_maker(L, origin);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &keys.maker);
        handler->origin = *origin;
    }
    lua_rawgetp(L, LUA_REGISTRYINDEX, &keys.maker);
}

static void push_item(lua_State *L, struct handler *handler, size_t index) {
    const struct batch *batch = handler->batch;
    buffer_clear(&handler->scratch);
    batch->view->write_json(batch->view, &(struct json_writer){.out = &handler->scratch},
                            batch->origin, &batch->events[index], batch->parts[index]);
    push_json(L, buffer_slice(&handler->scratch));
}

static void push_events(lua_State *L, struct handler *handler) {
    const struct batch *batch = handler->batch;
    lua_createtable(L, (int)batch->count, 0);
    int events = lua_gettop(L);
    push_maker(L, handler);
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->view)
            push_item(L, handler, i);
        else
            change_push(L, events + 1, &batch->events[i]);
        lua_rawseti(L, events, (lua_Integer)i + 1);
    }
    lua_pop(L, 1);
}

/* A view may hide a table's own name and some of its columns. */
static void push_tables(lua_State *L, const struct batch *batch) {
    lua_newtable(L);
    data_mark_array(L);
    for (size_t i = 0; i < batch->tables->count; i++) {
        const struct relation *relation = batch->tables->items[i];
        if (batch->view) {
            lua_newtable(L);
            binding_set_text(L, "collection", batch->view->name_of(batch->view, relation));
        } else {
            change_push_table(L, relation);
            lua_pushboolean(L, batch->origin->has_lsn);
            lua_setfield(L, -2, "has_lsn");
        }
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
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
    bool has_batch = handler->stage == STAGE_BATCH;
    if (has_batch && handler->batch->kind == BATCH_EVENTS)
        push_events(L, handler);
    else if (has_batch)
        push_tables(L, handler->batch);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &keys.context);
    lua_callk(L, 1 + has_batch, 2, 0, check_results);
    return check_results(L, LUA_OK, 0);
}

static void drop_state(struct handler *handler) {
    script_destroy(handler->script);
    handler->script = NULL;
    handler->origin = (struct origin){0};
}

static void finish(struct handler *handler, struct error *error) {
    task_done_fn *done = handler->done;
    handler->done = NULL;
    timer_stop(handler->deadline);
    done(handler->data, error);
}

static void run_stage(struct handler *handler, enum stage stage);

static void on_stage_done(void *data, struct error *error) {
    struct handler *handler = data;
    bool half_started = error && handler->stage < STAGE_BATCH;
    if (half_started || handler->stage == STAGE_CLOSE || error_has_code(error, "MEMORY_LIMIT"))
        drop_state(handler);
    if (error && handler->stage == STAGE_INIT)
        error = error_wrap(error, "init");
    if (error || handler->stage == handler->goal)
        finish(handler, error);
    else
        run_stage(handler, handler->stage + 1);
}

static void run_stage(struct handler *handler, enum stage stage) {
    handler->stage = stage;
    timer_start(handler->deadline, (uint64_t)config_integer(handler->entry->config, "timeout"));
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
    buffer_free(&handler->scratch);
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

void handler_deliver(struct handler *handler, const struct batch *batch, task_done_fn *done,
                     void *data) {
    handler->batch = batch;
    begin(handler, STAGE_BATCH, done, data);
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
