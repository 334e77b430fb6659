#include "consumers/sink/handler.h"

#include <inttypes.h>

#include "consumers/sink/arguments.h"
#include "consumers/sink/grants.h"
#include "consumers/sink/group.h"
#include "runtime/log/log.h"
#include "runtime/loop/loop.h"
#include "runtime/loop/timer.h"
#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/task.h"

/* A call's `goal` is the stage that its caller asked for. If the script has no Lua state yet, the
 * call first runs STAGE_LOAD and STAGE_INIT. */
enum stage { STAGE_LOAD, STAGE_INIT, STAGE_BATCH, STAGE_CALL, STAGE_CLOSE };

/* One for each lane. Whatever is not a batch uses the first. */
struct call {
    struct handler *handler;
    struct timer *deadline;
    struct task *task; /* NULL while it waits for the state */
    enum stage stage;
    enum stage goal;
    const struct batch *batch;
    struct loan *loan; /* of the batch to a lazy script */
    struct script_call other;
    task_done_fn *done; /* NULL between calls */
    void *data;
};

enum state_phase {
    STATE_NONE,
    STATE_STARTING,
    STATE_READY,
    STATE_DRAINING, /* no call may begin in it */
};

struct handler {
    const struct entry *entry;
    struct subscription *const *subscription;
    char *path;
    struct script *script;
    enum state_phase phase;
    struct post resume; /* begins the calls that wait */
    struct call *calls;
    size_t lanes;
    char *subscription_id;
    cJSON *tables;
    struct script_traits traits;
    cJSON *requests;
    uint32_t journal;
    struct cursor last_delivered;
    struct arguments arguments;
    struct buffer scratch;
    bool in_transaction; /* the last batch left one open */
};

#define EACH_CALL(call, handler)                                                                   \
    for (struct call * (call) = (handler)->calls; (call) < (handler)->calls + (handler)->lanes;    \
         (call)++)

/* The addresses are keys in a state's registry. */
static const struct { char functions, context; } keys;

static const char *const batch_functions[] = {
    [BATCH_EVENTS] = "handler",
    [BATCH_SCHEMA] = "schema_changed",
    [BATCH_SNAPSHOT_BEGIN] = "snapshot_begin",
    [BATCH_SNAPSHOT_END] = "snapshot_end",
    [BATCH_SNAPSHOT_CANCEL] = "snapshot_cancel",
};

static const char *function_name(const struct call *call) {
    static const char *const names[] = {
        [STAGE_LOAD] = "the script's file", [STAGE_INIT] = "init", [STAGE_CLOSE] = "close"};
    if (call->stage == STAGE_CALL)
        return call->other.function;
    return call->stage == STAGE_BATCH ? batch_functions[call->batch->kind] : names[call->stage];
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
        .lazy = read_flag(L, path, "lazy"),
    };
    if (traits.sweeps && !has_field(L, "snapshot_end"))
        luaL_error(L, "%s: a script that sweeps does so in snapshot_end, and this has none", path);
    return traits;
}

static void start_deadline(struct call *call) {
    timer_start(call->deadline, (uint64_t)config_integer(call->handler->entry->config, "timeout"));
}

/* ctx.heartbeat restarts a call's timeout. A script may use a `ctx` that it kept from `init`, so
 * the call is found by the running task instead. A task that the script spawned may be working for
 * any call, so it restarts the timeouts of all. */
static int context_heartbeat(lua_State *L) {
    struct handler *handler = lua_touserdata(L, lua_upvalueindex(1));
    bool is_a_call = false;
    EACH_CALL(call, handler) {
        is_a_call |= call->task == task_current(L);
    }
    EACH_CALL(call, handler) {
        if (call->task && (!is_a_call || call->task == task_current(L)))
            start_deadline(call);
    }
    return 0;
}

static int add_request(lua_State *L, bool only_marks) {
    struct handler *handler = lua_touserdata(L, lua_upvalueindex(1));
    const char *reason = binding_check_text(L, 1);
    const char *table = !only_marks && lua_isnoneornil(L, 2) ? NULL : binding_check_text(L, 2);
    cJSON *request = cJSON_CreateObject();
    cJSON_AddBoolToObject(request, "only_marks", only_marks);
    cJSON_AddStringToObject(request, "reason", reason);
    if (table)
        cJSON_AddStringToObject(request, "table", table);
    if (!handler->requests)
        handler->requests = cJSON_CreateArray();
    cJSON_AddItemToArray(handler->requests, request);
    return 0;
}

static int context_backfill(lua_State *L) {
    return add_request(L, false);
}

static int context_needs_backfill(lua_State *L) {
    return add_request(L, true);
}

static void push_context(lua_State *L, struct handler *handler) {
    static const luaL_Reg functions[] = {{"heartbeat", context_heartbeat},
                                         {"backfill", context_backfill},
                                         {"needs_backfill", context_needs_backfill},
                                         {NULL, NULL}};
    const char *config = config_text(handler->entry->config, "config");
    lua_newtable(L);
    lua_pushlightuserdata(L, handler);
    luaL_setfuncs(L, functions, 1);
    binding_set_text(L, "id", handler->subscription_id);
    lua_pushinteger(L, (lua_Integer)handler->lanes);
    lua_setfield(L, -2, "concurrency");
    binding_set_text(L, "source", config_text(handler->entry->config, "from"));
    arguments_push_json(L, slice_of(config ? config : "{}"));
    lua_setfield(L, -2, "config");
    script_push_module(L, "logger");
    lua_setfield(L, -2, "logger");
}

/* Replaces the context, which is on top of the stack, with the lane's own, which inherits from it.
 */
static void enter_lane(lua_State *L, const struct call *call) {
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, call) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_createtable(L, 0, 1);
        lua_pushvalue(L, -3);
        lua_setfield(L, -2, "__index");
        lua_setmetatable(L, -2);
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, call);
    }
    lua_remove(L, -2);
}

/* In the context, which is on top of the stack. */
static void set_checkpoint(lua_State *L, const struct handler *handler) {
    char text[CURSOR_TEXT_SIZE];
    if (!handler->journal)
        return;
    /* Connectors look for the last delivered change in their destination. A transform may have
     * dropped that change, so with a transform ctx.last_cursor is left nil. */
    bool has_last =
        handler->last_delivered.journal && !config_get(handler->entry->config, "transform");
    binding_set_text(L, "last_cursor",
                     has_last ? cursor_format(text, handler->last_delivered).data : NULL);
    snprintf(text, sizeof text, "%08" PRIx32, handler->journal);
    binding_set_text(L, "journal", text);
}

static int keep_functions(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    struct handler *handler = ((struct call *)lua_touserdata(L, 1))->handler;
    check_functions(L, handler->path);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &keys.functions);
    handler->traits = read_traits(L, handler->path);
    if (handler->lanes > 1 &&
        (handler->traits.transactional || read_flag(L, handler->path, "serial")))
        luaL_error(L, "%s takes one batch at a time, so concurrency must be 1", handler->path);
    read_tables(L, handler);
    push_context(L, handler);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &keys.context);
    return 0;
}

/* The connector's table and what the transform's file returned are on top of the stack. */
static int join_transform(lua_State *L, int status, lua_KContext context) {
    const struct handler *handler = ((struct call *)lua_touserdata(L, 1))->handler;
    script_load(L, "consumers/sink/transform.lua");
    lua_insert(L, -3);
    lua_pushstring(L, config_text(handler->entry->config, "use"));
    lua_call(L, 3, 1);
    return keep_functions(L, status, context);
}

static int load_transform(lua_State *L, int status, lua_KContext context) {
    const struct handler *handler = ((struct call *)lua_touserdata(L, 1))->handler;
    const char *path = config_text(handler->entry->config, "transform");
    if (!path)
        return keep_functions(L, status, context);
    script_load(L, path);
    lua_callk(L, 0, 1, 0, join_transform);
    return join_transform(L, LUA_OK, 0);
}

static int load_file(lua_State *L) {
    const struct handler *handler = ((struct call *)lua_touserdata(L, 1))->handler;
    /* A batch's tables survive several minor collections, so the generational collector would only
     * add work. A sink's state uses the incremental one. */
    lua_gc(L, LUA_GCINC, 0, 0, 0);
    script_load(L, handler->path);
    lua_callk(L, 0, 1, 0, load_transform);
    return load_transform(L, LUA_OK, 0);
}

static int check_results(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    if (!lua_toboolean(L, -2) && !lua_isnil(L, -1))
        return errors_raise(L, errors_from_value(L, -1));
    if (!lua_toboolean(L, -2) && !lua_isnil(L, -2))
        return luaL_error(L, "%s returned false", function_name(lua_touserdata(L, 1)));
    return 0;
}

static void push_call_context(lua_State *L, const struct call *call) {
    const struct handler *handler = call->handler;
    bool is_batch = call->stage == STAGE_BATCH;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &keys.context);
    set_checkpoint(L, handler);
    if (handler->subscription)
        group_set_context(L, handler->subscription);
    if (is_batch && handler->lanes > 1)
        enter_lane(L, call);
    lua_pushinteger(L, is_batch ? call - handler->calls + 1 : 1);
    lua_setfield(L, -2, "lane");
    lua_pushboolean(L, is_batch && call->batch->is_redriven);
    lua_setfield(L, -2, "redriven");
}

static int call_function(lua_State *L) {
    struct call *call = lua_touserdata(L, 1);
    struct handler *handler = call->handler;
    lua_rawgetp(L, LUA_REGISTRYINDEX, &keys.functions);
    if (lua_getfield(L, -1, function_name(call)) == LUA_TNIL)
        return 0;
    int function = lua_gettop(L);
    if (call->stage == STAGE_CALL && call->other.push)
        call->other.push(L, call->other.data);
    if (call->stage == STAGE_BATCH)
        arguments_push(L, &handler->arguments, call->batch, handler->traits.transactional,
                       &handler->scratch, handler->traits.lazy ? &call->loan : NULL);
    push_call_context(L, call);
    lua_callk(L, lua_gettop(L) - function, 2, 0, check_results);
    return check_results(L, LUA_OK, 0);
}

static size_t running_calls(const struct handler *handler) {
    size_t count = 0;
    EACH_CALL(call, handler) {
        count += call->task != NULL;
    }
    return count;
}

static void drop_state(struct handler *handler) {
    script_destroy(handler->script);
    handler->script = NULL;
    handler->phase = STATE_NONE;
    handler->arguments = (struct arguments){0};
    handler->in_transaction = false;
    EACH_CALL(call, handler) {
        call->task = NULL;
    }
}

static void finish(struct call *call, struct error *error) {
    task_done_fn *done = call->done;
    call->done = NULL;
    loan_end(&call->loan);
    timer_stop(call->deadline);
    done(call->data, error);
}

/* Takes `reason`. A `done` may begin another call on its lane, or destroy the handler if its call
 * was the last. */
static void fail_calls(struct handler *handler, struct error *reason) {
    size_t left = 0;
    EACH_CALL(call, handler) {
        left += call->done != NULL;
    }
    drop_state(handler);
    for (struct call *call = handler->calls; left; call++) {
        if (!call->done)
            continue;
        left--;
        finish(call, error_copy(reason));
    }
    error_free(reason);
}

static void run_stage(struct call *call, enum stage stage);

/* Handles the end of STAGE_LOAD or STAGE_INIT. If it failed, so does every call that was waiting
 * for the script to start. */
static void on_started(struct call *call, struct error *error) {
    struct handler *handler = call->handler;
    if (error && call->stage == STAGE_INIT)
        error = error_wrap(error, "init");
    if (error) {
        fail_calls(handler,
                   call->goal == STAGE_BATCH ? error_with_code(error, CONSUMER_OUTAGE) : error);
    } else if (call->stage == STAGE_LOAD) {
        run_stage(call, STAGE_INIT);
    } else {
        handler->phase = STATE_READY;
        loop_post(&handler->resume);
        if (call->goal == STAGE_INIT)
            finish(call, NULL);
    }
}

/* Handles the end of any stage. After a transactional script fails, its state is closed, since that
 * is what rolls back the transaction that it has open. */
static void on_stage_done(void *data, struct error *error) {
    struct call *call = data;
    struct handler *handler = call->handler;
    const struct batch *batch = call->batch;
    call->task = NULL;
    timer_stop(call->deadline);
    if (call->stage < STAGE_BATCH) {
        on_started(call, error);
        return;
    }
    if (call->stage == STAGE_BATCH && handler->traits.transactional)
        handler->in_transaction = batch->count && batch->ends[batch->count - 1] == ENDS_NOTHING;
    bool lacks_memory = error_has_code(error, "MEMORY_LIMIT");
    if (lacks_memory && handler->lanes > 1)
        error->retryable = true; /* the other lanes' batches may have taken it */
    if (call->stage == STAGE_CLOSE || lacks_memory || (error && handler->traits.transactional))
        handler->phase = STATE_DRAINING;
    if (handler->phase == STATE_DRAINING && !running_calls(handler)) {
        drop_state(handler);
        loop_post(&handler->resume);
    }
    finish(call, error);
}

static void run_stage(struct call *call, enum stage stage) {
    call->stage = stage;
    start_deadline(call);
    call->task = script_start(call->handler->script,
                              stage == STAGE_LOAD ? load_file : call_function, on_stage_done, call);
}

/* The task may have left a connection or a table half changed, so the state is not used again. The
 * calls of other lanes may still end in it. */
static void on_deadline(void *data) {
    struct call *call = data;
    struct handler *handler = call->handler;
    struct error *error =
        error_new(ERROR_TIMEOUT, "%s ran past the sink's timeout of %g s", function_name(call),
                  (double)config_integer(handler->entry->config, "timeout") / 1000);
    if (running_calls(handler) > 1) {
        handler->phase = STATE_DRAINING;
        task_cancel(call->task, error);
    } else if (handler->phase == STATE_STARTING) {
        fail_calls(handler,
                   call->goal == STAGE_BATCH ? error_with_code(error, CONSUMER_OUTAGE) : error);
    } else {
        drop_state(handler);
        loop_post(&handler->resume);
        finish(call, error);
    }
}

/* A task that the script spawned has failed. Any call under way may depend on its work, so they all
 * fail. */
static void on_task_failed(void *data, struct error *error) {
    struct handler *handler = data;
    error = error_wrap(error, "a spawned task failed");
    if (!running_calls(handler))
        log_error(handler->entry->id, "%s", error->message);
    handler_abort(handler, error);
}

static bool create_state(struct handler *handler) {
    const cJSON *config = handler->entry->config;
    struct permissions *permissions = permissions_create();
    grants_add(config, permissions);
    error_free(script_create(handler->entry->id, config, permissions, &handler->script));
    if (!handler->script)
        return false;
    script_on_failure(handler->script, on_task_failed, handler);
    handler->phase = STATE_STARTING;
    return true;
}

static void resume_calls(struct post *post) {
    struct handler *handler = CONTAINER_OF(post, struct handler, resume);
    EACH_CALL(call, handler) {
        if (!call->done || call->task)
            continue;
        if (handler->phase == STATE_READY) {
            run_stage(call, call->goal);
        } else if (handler->phase != STATE_NONE) {
            return;
        } else if (call->goal != STAGE_CLOSE && create_state(handler)) {
            run_stage(call, STAGE_LOAD);
        } else {
            fail_calls(handler,
                       call->goal == STAGE_CLOSE
                           ? NULL
                           : error_new(ERROR_INVALID, "memory_limit is too small for any script"));
            return;
        }
    }
}

static void begin(struct call *call, enum stage goal, task_done_fn *done, void *data) {
    call->goal = goal;
    call->done = done;
    call->data = data;
    if (call->handler->phase == STATE_READY)
        run_stage(call, goal);
    else
        loop_post(&call->handler->resume);
}

struct handler *handler_create(const struct entry *entry,
                               struct subscription *const *subscription) {
    struct handler *handler = memory_alloc(sizeof *handler);
    const char *connector = config_text(entry->config, "use");
    handler->entry = entry;
    handler->subscription = subscription;
    handler->subscription_id = text_format("ext:%s", entry->name);
    handler->path = connector ? text_format("scripts/connectors/%s.lua", connector)
                              : text_copy(config_text(entry->config, "source"));
    handler->resume.run = resume_calls;
    handler->lanes = (size_t)config_integer(entry->config, "concurrency");
    handler->calls = memory_alloc(handler->lanes * sizeof *handler->calls);
    EACH_CALL(call, handler) {
        *call = (struct call){.handler = handler, .deadline = timer_create_for(on_deadline, call)};
    }
    return handler;
}

void handler_destroy(struct handler *handler) {
    if (!handler)
        return;
    drop_state(handler);
    loop_unpost(&handler->resume);
    EACH_CALL(call, handler) {
        timer_destroy(call->deadline);
    }
    free(handler->calls);
    cJSON_Delete(handler->tables);
    cJSON_Delete(handler->requests);
    buffer_free(&handler->scratch);
    free(handler->subscription_id);
    free(handler->path);
    free(handler);
}

void handler_start(struct handler *handler, task_done_fn *done, void *data) {
    begin(handler->calls, STAGE_INIT, done, data);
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

void handler_set_checkpoint(struct handler *handler, uint32_t journal,
                            struct cursor last_delivered) {
    handler->journal = journal;
    handler->last_delivered = last_delivered;
}

void handler_roll_back(struct handler *handler) {
    if (handler->in_transaction)
        drop_state(handler);
}

void handler_deliver(struct handler *handler, const struct batch *batch, task_done_fn *done,
                     void *data) {
    handler->calls[batch->lane].batch = batch;
    begin(&handler->calls[batch->lane], STAGE_BATCH, done, data);
}

bool handler_call(struct handler *handler, struct script_call call, task_done_fn *done,
                  void *data) {
    if (handler->calls->done || handler->in_transaction)
        return false;
    handler->calls->other = call;
    begin(handler->calls, STAGE_CALL, done, data);
    return true;
}

void handler_close(struct handler *handler, task_done_fn *done, void *data) {
    begin(handler->calls, STAGE_CLOSE, done, data);
}

void handler_abort(struct handler *handler, struct error *reason) {
    EACH_CALL(call, handler) {
        if (call->done) {
            fail_calls(handler, reason);
            return;
        }
    }
    error_free(reason);
}
