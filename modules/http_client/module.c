/* require("http_client"): one exchange, behind the permission check. request.lua builds the API,
 * with its options and redirects, on that. */
#include "runtime/entry/module.h"

#include "runtime/base/clock.h"
#include "runtime/http/client.h"
#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

#define EXCHANGE_CLASS "HTTP exchange"

struct exchange {
    struct task *task;
    struct http_call *call;
    struct http_answer *answer;
    struct error *error;
};

static void release(void *data) {
    struct exchange *exchange = data;
    http_call_cancel(exchange->call);
    http_answer_free(exchange->answer);
    error_free(exchange->error);
    *exchange = (struct exchange){0};
}

static int collect(lua_State *L) {
    release(lua_touserdata(L, 1));
    return 0;
}

static void on_done(void *data, struct http_answer *answer, struct error *error) {
    struct exchange *exchange = data;
    *exchange = (struct exchange){.task = exchange->task, .answer = answer, .error = error};
    task_wake(exchange->task);
}

static void push_headers(lua_State *L, const struct http_answer *answer) {
    lua_newtable(L);
    for (size_t i = 0; i < answer->header_count; i++) {
        const struct http_field *header = &answer->headers[i];
        if (lua_getfield(L, -1, header->name) == LUA_TNIL)
            lua_pushstring(L, header->value);
        else
            lua_pushfstring(L, "%s, %s", lua_tostring(L, -1), header->value);
        lua_setfield(L, -3, header->name);
        lua_pop(L, 1);
    }
}

static int push_outcome(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct exchange *exchange = (struct exchange *)context;
    struct error *error = exchange->error;
    exchange->error = NULL;
    if (error)
        return errors_fail(L, error);
    lua_createtable(L, 0, 4);
    binding_set_integer(L, "status_code", exchange->answer->status);
    if (exchange->answer->retry_after_ms)
        binding_set_integer(L, "retry_after", exchange->answer->retry_after_ms / 1000);
    push_headers(L, exchange->answer);
    lua_setfield(L, -2, "headers");
    binding_push_bytes(L, buffer_slice(&exchange->answer->body));
    lua_setfield(L, -2, "body");
    lua_pushnil(L);
    lua_pushstring(L, exchange->answer->redirect_url);
    release(exchange);
    return 3;
}

/* Pushes "scheme://host:port", which is the resource of the permission check. */
static struct error *push_origin(lua_State *L, const char *url) {
    struct http_origin origin;
    TRY(http_origin_parse(url, &origin));
    lua_pushfstring(L, "%s://%s:%d", origin.secure ? "https" : "http", origin.host, origin.port);
    return NULL;
}

/* origin_of(url) */
static int origin_of(lua_State *L) {
    struct error *error = push_origin(L, binding_check_text(L, 1));
    return error ? errors_fail(L, error) : 1;
}

/* to_seconds(duration): nil if it is none. */
static int to_seconds(lua_State *L) {
    int64_t us;
    if (!binding_to_duration(L, 1, &us))
        return 0;
    lua_pushnumber(L, (double)us / 1e6);
    return 1;
}

/* monotonic_seconds() */
static int monotonic_seconds(lua_State *L) {
    lua_pushnumber(L, (double)clock_monotonic_us() / 1e6);
    return 1;
}

/* sha256(bytes), in hex. */
static int sha256(lua_State *L) {
    script_push_module(L, "crypto");
    lua_getfield(L, -1, "sha256");
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    return 1;
}

/* The names and values are the arguments from `first` on. */
static void read_headers(lua_State *L, int first, struct http_call_options *options) {
    int count = (lua_gettop(L) - first + 1) / 2;
    struct http_field *headers = lua_newuserdatauv(L, (size_t)count * sizeof *headers, 0);
    for (int i = 0; i < count; i++) {
        headers[i].name = binding_check_text(L, first + 2 * i);
        headers[i].value = binding_check_text(L, first + 2 * i + 1);
    }
    options->headers = headers;
    options->header_count = (size_t)count;
}

static const char *text_field(lua_State *L, int index, const char *name) {
    lua_getfield(L, index, name);
    return binding_check_text(L, -1);
}

/* exchange(method, url, body, milliseconds, aws, name, value, ...): response, err, redirect URL */
static int start_exchange(lua_State *L) {
    struct http_call_options options = {
        .method = binding_check_text(L, 1),
        .url = binding_check_text(L, 2),
        .body = binding_check_bytes(L, 3),
        .timeout_ms = (uint64_t)luaL_checkinteger(L, 4),
        .max_body = script_memory_limit(script_of(L)),
        .allowance = lua_touserdata(L, lua_upvalueindex(1)),
    };
    read_headers(L, 6, &options);
    struct aws_signing aws;
    if (lua_istable(L, 5)) {
        luaL_checkstack(L, LUA_MINSTACK, NULL);
        aws.region = text_field(L, 5, "region");
        aws.service = text_field(L, 5, "service");
        aws.access_key_id = text_field(L, 5, "access_key_id");
        aws.secret_access_key = text_field(L, 5, "secret_access_key");
        options.aws = &aws;
    }
    struct exchange *exchange = binding_push_object(L, EXCHANGE_CLASS, sizeof *exchange, 0);
    exchange->task = task_may_wait(L);
    struct error *error = push_origin(L, options.url);
    if (!error)
        error = script_check_permission(L, "http_client.request", lua_tostring(L, -1));
    if (!error)
        error = http_call_start(&options, on_done, exchange, &exchange->call);
    return error ? errors_fail(L, error) : task_wait(L, release, exchange, push_outcome);
}

static int open_http_client(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    static const luaL_Reg primitives[] = {{"exchange", start_exchange},
                                          {"origin_of", origin_of},
                                          {"sha256", sha256},
                                          {"to_seconds", to_seconds},
                                          {"monotonic_seconds", monotonic_seconds},
                                          {NULL, NULL}};
    binding_define(L, EXCHANGE_CLASS, NULL, metamethods);
    script_load(L, "modules/http_client/request.lua");
    luaL_newlibtable(L, primitives);
    /* Answers are outside the script's heap until they are whole, so they have a limit of their
     * own. */
    struct http_allowance *allowance = lua_newuserdatauv(L, sizeof *allowance, 0);
    *allowance = (struct http_allowance){.limit = script_memory_limit(script_of(L))};
    luaL_setfuncs(L, primitives, 1);
    lua_call(L, 1, 1);
    return 1;
}

const struct module http_client_module = {
    .name = "http_client",
    .open = open_http_client,
    .shutdown = http_client_shutdown,
};
