#include "server/mcp/server.h"

#include "runtime/http/client.h"
#include "runtime/loop/loop.h"
#include "server/mcp/rpc.h"
#include "server/mcp/tools.h"

enum { MAX_CALLS = 64, CALL_TIMEOUT_MS = 45000, MAX_ANSWER_BYTES = 128 << 20 };

/* Newest first. */
static const char *const VERSIONS[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

struct call {
    char *id;
    struct rpc_batch *batch;
    struct http_call *http;
    struct list link;
};

static struct {
    const struct target *target;
    cJSON *tools;
    struct list calls;
    size_t call_count;
    struct http_allowance allowance;
    bool input_ended;
} server = {.allowance.limit = MAX_ANSWER_BYTES};

/* The newest that is no newer than the client's, else the newest of all. */
static const char *agree_version(const char *asked) {
    for (size_t i = 0; asked && i < COUNT_OF(VERSIONS); i++)
        if (strcmp(VERSIONS[i], asked) <= 0)
            return VERSIONS[i];
    return VERSIONS[0];
}

static void initialize(const struct rpc_message *message) {
    struct json_writer *json = rpc_begin_result(message->id);
    json_text_field(json, "protocolVersion",
                    agree_version(json_get_text(message->params, "protocolVersion")));
    JSON_KEY(json, "capabilities");
    json_raw(json, slice_of("{\"tools\":{}}"));
    JSON_KEY(json, "serverInfo");
    json_raw(json, slice_of("{\"name\":\"moontail\",\"version\":\"" MOONTAIL_VERSION "\"}"));
    rpc_send();
}

static void ping(const struct rpc_message *message) {
    rpc_begin_result(message->id);
    rpc_send();
}

static void list_tools(const struct rpc_message *message) {
    struct json_writer *json = rpc_begin_result(message->id);
    JSON_KEY(json, "tools");
    tools_describe(json, server.tools);
    rpc_send();
}

/* As text and not as structured content, in which most clients would round 64-bit integers. */
static void send_tool_result(const char *id, struct slice text, bool failed) {
    struct json_writer *json = rpc_begin_result(id);
    JSON_KEY(json, "content");
    json_open(json, '[');
    json_open(json, '{');
    json_text_field(json, "type", "text");
    JSON_KEY(json, "text");
    json_string(json, text);
    json_close(json, '}');
    json_close(json, ']');
    json_boolean_field(json, "isError", failed);
    rpc_send();
}

static void send_tool_error(const char *id, struct error *error) {
    send_tool_result(id, slice_of(error->message), true);
    error_free(error);
}

static void shut_down(struct post *post) {
    (void)post;
    http_client_shutdown();
}

static void finish_if_idle(void) {
    static struct post finish = {.run = shut_down};
    if (server.input_ended && !server.call_count)
        loop_post(&finish);
}

static void on_input_ended(void) {
    server.input_ended = true;
    finish_if_idle();
}

static void call_destroy(struct call *call) {
    list_remove(&call->link);
    server.call_count--;
    rpc_release(call->batch);
    free(call->id);
    free(call);
    finish_if_idle();
}

static void on_answer(void *data, struct http_answer *answer, struct error *error) {
    struct call *call = data;
    if (!error && !json_well_formed(buffer_slice(&answer->body)))
        error = error_new(ERROR_UNAVAILABLE, "the server answered %d, and not with the feed's JSON",
                          answer->status);
    rpc_resume(call->batch);
    if (error)
        send_tool_error(call->id, error);
    else
        send_tool_result(call->id, buffer_slice(&answer->body), answer->status / 100 != 2);
    rpc_resume(NULL);
    http_answer_free(answer);
    call_destroy(call);
}

/* A guarded request ignores the proxy variables, so the token goes nowhere but to the URL. */
static bool any_address(void *data, const struct sockaddr *address) {
    (void)data;
    (void)address;
    return true;
}

static struct error *call_start(const char *id, struct tool_request *request) {
    if (server.call_count == MAX_CALLS)
        return error_new(ERROR_RATE_LIMITED, "%d calls are under way; wait for one", MAX_CALLS);
    const struct http_field headers[] = {{"Authorization", server.target->authorization},
                                         {"X-Lumi-Site", server.target->site},
                                         {"Content-Type", "application/json"}};
    struct http_call_options options = {.method = request->method,
                                        .url = buffer_text(&request->url),
                                        .headers = headers,
                                        .header_count = COUNT_OF(headers),
                                        .body = buffer_slice(&request->body),
                                        .timeout_ms = CALL_TIMEOUT_MS,
                                        .allowance = &server.allowance,
                                        .guard = any_address};
    struct call *call = memory_alloc(sizeof *call);
    call->id = text_copy(id);
    call->batch = rpc_hold();
    list_append(&server.calls, &call->link);
    server.call_count++;
    struct error *error = http_call_start(&options, on_answer, call, &call->http);
    if (error)
        call_destroy(call);
    return error;
}

/* What is wrong with the arguments is a tool's result, which a model sees and can correct. */
static void call_tool(const struct rpc_message *message) {
    const char *name = json_get_text(message->params, "name");
    const cJSON *arguments = json_get(message->params, "arguments");
    const cJSON *tool = name ? tool_find(server.tools, name) : NULL;
    if (!tool || (arguments && !cJSON_IsObject(arguments))) {
        rpc_refuse(message->id, RPC_INVALID_PARAMS,
                   tool ? "arguments must be an object" : "no such tool; tools/list names them");
        return;
    }
    struct tool_request request = {0};
    buffer_put_text(&request.url, server.target->url);
    struct error *error = tool_prepare(tool, arguments, &request);
    if (!error)
        error = call_start(message->id, &request);
    if (error)
        send_tool_error(message->id, error);
    buffer_free(&request.url);
    buffer_free(&request.body);
}

static void cancel(const cJSON *params) {
    char *id = rpc_id(json_get(params, "requestId"));
    LIST_EACH (link, &server.calls) {
        struct call *call = CONTAINER_OF(link, struct call, link);
        if (id && strcmp(call->id, id) == 0) {
            http_call_cancel(call->http);
            call_destroy(call);
        }
    }
    free(id);
}

static void on_message(const struct rpc_message *message) {
    static const struct {
        const char *name;
        void (*answer)(const struct rpc_message *message);
    } methods[] = {{"initialize", initialize},
                   {"ping", ping},
                   {"tools/list", list_tools},
                   {"tools/call", call_tool}};
    if (!message->id) {
        if (strcmp(message->method, "notifications/cancelled") == 0)
            cancel(message->params);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcmp(methods[i].name, message->method) == 0) {
            methods[i].answer(message);
            return;
        }
    }
    rpc_refuse(message->id, RPC_METHOD_NOT_FOUND, "no such method; this server has only tools");
}

struct error *mcp_serve(const struct target *target, bool allow_delete) {
    server.target = target;
    TRY(tools_load(allow_delete, &server.tools));
    struct error *error = rpc_serve(on_message, on_input_ended);
    cJSON_Delete(server.tools);
    return error;
}
