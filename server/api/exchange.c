#include "server/api/exchange.h"

#include "data/value/json_lua.h"
#include "runtime/base/embedded.h"
#include "runtime/json/parser.h"
#include "runtime/loop/timer.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

#define ROUTER "api.router" /* in the registry */

enum { LONGEST_TURN_WAIT_MS = 5000 };

static struct {
    struct script *script;
    struct list exchanges;
    bool is_shutting_down;
} api;

/* For the functions that Lua calls */

void exchange_try(lua_State *L, struct error *error) {
    if (error)
        errors_raise(L, error);
}

static struct error *stopping_error(void) {
    return api_error("UNAVAILABLE", "the server is stopping or restarting");
}

struct exchange *exchange_check(lua_State *L) {
    struct exchange *exchange = lua_touserdata(L, 1);
    exchange_try(L, exchange->request ? NULL : stopping_error());
    return exchange;
}

cJSON *exchange_to_tree(lua_State *L, int index) {
    struct slice text;
    cJSON *tree = NULL;
    exchange_try(L, json_encode_value(L, index, &text));
    exchange_try(L, json_parse(text, &tree));
    return tree;
}

int exchange_push_output(lua_State *L, struct exchange *exchange) {
    exchange_try(L, json_push(L, buffer_slice(&exchange->output)));
    buffer_clear(&exchange->output);
    return 1;
}

void exchange_settle(void *data, struct error *error) {
    struct exchange *exchange = data;
    exchange->is_settled = true;
    exchange->failure = error;
    task_wake(exchange->task);
}

static int finish_waiting(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    return exchange_await(L);
}

int exchange_await(lua_State *L) {
    struct exchange *exchange = lua_touserdata(L, 1);
    if (!exchange->is_settled) {
        task_may_wait(L);
        return task_wait(L, NULL, exchange, finish_waiting);
    }
    binding_push_bytes(L, buffer_slice(&exchange->output));
    buffer_clear(&exchange->output);
    struct error *error = exchange->failure;
    exchange->failure = NULL;
    exchange->is_settled = false;
    if (!error)
        return 1;
    errors_push(L, error);
    return 2;
}

/* The request and its answer */

static int get_header(lua_State *L) {
    lua_pushstring(L, http_request_header(exchange_check(L)->request, binding_check_text(L, 2)));
    return 1;
}

static void put_parameter(void *out, const char *name, const char *value) {
    buffer_put(out, name, strlen(name) + 1);
    buffer_put(out, value, strlen(value) + 1);
}

static int get_query(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    http_request_each_parameter(exchange->request, put_parameter, &exchange->output);
    binding_push_bytes(L, buffer_slice(&exchange->output));
    buffer_clear(&exchange->output);
    return 1;
}

/* A Lua table would keep one of two fields with the same name, and hide the other. A body that gets
 * past this check with more fields than any route takes is refused for that. */
static struct error *check_no_repeats(const cJSON *body) {
    enum { MOST_FIELDS = 64 };
    int count = 0;
    CONFIG_EACH (field, body) {
        if (count++ < MOST_FIELDS && json_get(body, field->string) != field)
            return error_new(ERROR_INVALID, "%s is given twice", field->string);
    }
    return NULL;
}

static int get_body(lua_State *L) {
    struct slice text = exchange_check(L)->request->body;
    cJSON *body = NULL;
    if (!text.size)
        text = slice_of("{}");
    exchange_try(L, error_wrap(json_parse(text, &body), "the body"));
    struct error *error = cJSON_IsObject(body)
                              ? check_no_repeats(body)
                              : error_new(ERROR_INVALID, "the body must be a JSON object");
    cJSON_Delete(body);
    exchange_try(L, error ? error : json_push(L, text));
    return 1;
}

static void end_turn_wait(struct exchange *exchange, struct error *error) {
    timer_destroy(exchange->deadline);
    exchange->deadline = NULL;
    if (exchange->call)
        exchange->call->task.finish_early = NULL;
    exchange_settle(exchange, error);
}

static void on_turn(void *exchange) {
    end_turn_wait(exchange, NULL);
}

static void give_up_turn(void *data) {
    struct exchange *exchange = data;
    http_request_end_turn(exchange->request);
    end_turn_wait(exchange,
                  api_error("UNAVAILABLE", "the server has no room for this answer just now"));
}

static void stop_awaiting_turn(struct feed_task *task) {
    give_up_turn(CONTAINER_OF(task, struct call, task)->data);
}

static int take_turn(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    if (http_request_take_turn(exchange->request, on_turn, exchange))
        return 0;
    exchange->deadline = timer_create_for(give_up_turn, exchange);
    timer_start(exchange->deadline, LONGEST_TURN_WAIT_MS);
    if (exchange->call) {
        exchange->call->data = exchange;
        exchange->call->task.finish_early = stop_awaiting_turn;
    }
    return exchange_await(L);
}

static int send_reply(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    struct slice text = binding_check_bytes(L, 4);
    buffer_put(&exchange->output, text.data, text.size);
    reply(exchange->request, (int)lua_tointeger(L, 2), lua_tostring(L, 3), &exchange->output);
    exchange->request = NULL;
    return 0;
}

static int get_embedded(lua_State *L) {
    const struct embedded_file *file = embedded_find(binding_check_text(L, 1));
    if (file)
        lua_pushlstring(L, file->data, file->size);
    return file != NULL;
}

static const luaL_Reg request_functions[] = {
    {"header", get_header},     {"query", get_query},  {"body", get_body},
    {"take_turn", take_turn},   {"reply", send_reply}, {"await", exchange_await},
    {"embedded", get_embedded}, {NULL, NULL},
};

/* The task */

/* In place of `require`, which would look in the user's project first. */
static int require_embedded(lua_State *L) {
    const char *name = binding_check_text(L, 1);
    lua_getfield(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
    if (lua_getfield(L, 2, name) != LUA_TNIL)
        return 1;
    if (!strchr(name, '.')) {
        script_push_module(L, name);
        return 1;
    }
    script_load(L, lua_pushfstring(L, "%s.lua", luaL_gsub(L, name, ".", "/")));
    lua_call(L, 0, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, 2, name);
    return 1;
}

static int open_native(lua_State *L) {
    luaL_newlib(L, request_functions);
    luaL_setfuncs(L, host_functions, 0);
    luaL_setfuncs(L, feed_functions, 0);
    luaL_setfuncs(L, walk_functions, 0);
    return 1;
}

static void push_router(lua_State *L) {
    if (lua_getfield(L, LUA_REGISTRYINDEX, ROUTER) != LUA_TNIL)
        return;
    luaL_requiref(L, "server.api.native", open_native, false);
    lua_register(L, "require", require_embedded);
    script_load(L, "server/api/router.lua");
    lua_call(L, 0, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, ROUTER);
}

static int routed(lua_State *L, int status, lua_KContext context) {
    (void)L, (void)status, (void)context;
    return 0;
}

static int run_router(lua_State *L) {
    const struct http_request *request = exchange_check(L)->request;
    push_router(L);
    lua_pushvalue(L, 1);
    lua_pushstring(L, request->method);
    lua_pushstring(L, request->path);
    lua_pushboolean(L, request->loopback);
    lua_callk(L, 4, 0, 0, routed);
    return 0;
}

static void destroy_script_if_unused(void) {
    if (api.is_shutting_down && list_empty(&api.exchanges)) {
        script_destroy(api.script);
        api.script = NULL;
        api.is_shutting_down = false;
    }
}

static void on_task_done(void *data, struct error *error) {
    struct exchange *exchange = data;
    struct call *call = exchange->call;
    if (!error && exchange->delegate) {
        error = feed_ready(call->feed) ? exchange->delegate(call) : key_unavailable(call->key);
        call = error ? call : NULL;
    }
    if (error && exchange->request)
        reply_error(exchange->request, error);
    else
        error_free(error);
    if (call)
        call_destroy(call);
    list_remove(&exchange->link);
    cJSON_Delete(exchange->params);
    buffer_free(&exchange->output);
    error_free(exchange->failure);
    free(exchange);
    destroy_script_if_unused();
}

void exchange_begin(struct http_request *request) {
    struct error *error = error_copy(request->refusal);
    if (!error && !api.script)
        error = script_create("api", NULL, permissions_create(), &api.script);
    if (error) {
        reply_error(request, error);
        return;
    }
    struct exchange *exchange = memory_alloc(sizeof *exchange);
    exchange->request = request;
    exchange->task = script_start(api.script, run_router, on_task_done, exchange);
    list_append(&api.exchanges, &exchange->link);
    script_run_ready(api.script);
}

void exchanges_abandon(const struct entry *server) {
    LIST_EACH (link, &api.exchanges) {
        struct exchange *exchange = CONTAINER_OF(link, struct exchange, link);
        if (!exchange->request || exchange->request->server != server)
            continue;
        if (exchange->deadline)
            give_up_turn(exchange);
        reply_error(exchange->request, stopping_error());
        exchange->request = NULL;
    }
}

void exchanges_shutdown(void) {
    api.is_shutting_down = true;
    destroy_script_if_unused();
}
