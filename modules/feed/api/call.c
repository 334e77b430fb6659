#include "modules/feed/api/call.h"

#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

enum { LONGEST_WAIT_MS = 5000 };

struct outcome {
    const char *code;
    int status;
};

static const struct outcome BY_CODE[] = {
    {"TENANT_REQUIRED", 400},
    {"RESERVED_NAME", 400},
    {"WEBHOOK_SECRET_REQUIRED", 400},
    {"REPLAY_OUT_OF_RETENTION", 400},
    {"UNAUTHORIZED", 401},
    {"FORBIDDEN", 403},
    {"LIMIT_EXCEEDED", 403},
    {"METHOD_NOT_ALLOWED", 405},
    {"NAME_CONFLICT", 409},
    {"INVALID_TRANSITION", 409},
    {"ACK_REGRESSION", 409},
    {"WEBHOOK_IN_USE", 409},
    {"CURSOR_EXPIRED", 410},
    {"GAP", 410},
    {"PAYLOAD_TOO_LARGE", 413},
    {"UNAVAILABLE", 503},
};

static const struct outcome BY_KIND[ERROR_KIND_COUNT] = {
    [ERROR_INVALID] = {"VALIDATION_ERROR", 400},
    [ERROR_NOT_FOUND] = {"NOT_FOUND", 404},
    [ERROR_CONFLICT] = {"CONFLICT", 409},
};

static struct outcome outcome_of(const struct error *error) {
    for (size_t i = 0; i < COUNT_OF(BY_CODE); i++)
        if (error_has_code(error, BY_CODE[i].code))
            return BY_CODE[i];
    return BY_KIND[error->kind];
}

static void respond(struct http_request *request, int status, const char *type,
                    struct http_field extra, struct buffer *body) {
    const struct http_field headers[] = {
        {"Content-Type", type},
        {"Cache-Control", "no-store"},
        {"X-Content-Type-Options", "nosniff"},
        extra,
        {NULL, NULL},
    };
    http_respond(request, status, headers, body);
}

void reply(struct http_request *request, int status, const char *type, struct buffer *body) {
    struct http_field policy = {
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src "
        "data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"};
    respond(request, status, type, strstr(type, "html") ? policy : (struct http_field){0}, body);
}

void reply_error(struct http_request *request, struct error *error) {
    struct outcome outcome = outcome_of(error);
    const char *message = error->message, *earliest = error_detail(error, "earliest_cursor");
    if (!outcome.code) {
        log_error(request->server->id, "%s %s: %s", request->method, request->path, message);
        outcome = (struct outcome){"UNAVAILABLE", 503};
        message = "the feed cannot answer just now; the host's log says why";
    }
    struct buffer body = {0};
    struct json_writer json = {.out = &body};
    buffer_put_text(&body, "{\"errors\":[{");
    json_text_field(&json, "code", outcome.code);
    json_text_field(&json, "message", message);
    if (earliest)
        json_text_field(&json, "earliestCursor", earliest);
    buffer_put_text(&body, "}]}");
    struct http_field extra = {0};
    if (outcome.status == 401)
        extra = (struct http_field){"WWW-Authenticate", "Bearer"};
    else if (outcome.status == 405)
        extra = (struct http_field){"Allow", error_detail(error, "allow")};
    else if (outcome.status == 503)
        extra = (struct http_field){"Retry-After", "1"};
    respond(request, outcome.status, "application/json", extra, &body);
    error_free(error);
}

void call_discard_data(struct call *call) {
    buffer_clear(&call->out);
    buffer_put_text(&call->out, "{\"data\":");
    call->json = (struct json_writer){.out = &call->out};
}

struct call *call_create(struct http_request *request, const struct key *key, const char *site) {
    struct call *call = memory_alloc(sizeof *call);
    *call = (struct call){.request = request, .feed = key->feed, .key = key, .site = site};
    call->status = 200;
    call_discard_data(call);
    feed_task_begin(call->feed, &call->task);
    return call;
}

static void give_up_waiting(void *data) {
    call_fail(data, api_error("UNAVAILABLE", "the server has no room for this answer just now"));
}

static void hurry_waiting(struct feed_task *task) {
    give_up_waiting(CONTAINER_OF(task, struct call, task));
}

static void on_turn(void *data) {
    struct call *call = data;
    timer_stop(call->deadline);
    call->task.hurry = NULL;
    struct error *error =
        feed_ready(call->feed) ? call->deferred(call) : key_unavailable(call->key);
    if (error)
        call_fail(call, error);
}

struct error *call_run_in_turn(struct call *call, route_fn *route) {
    if (http_request_take_turn(call->request, on_turn, call))
        return route(call);
    call->deferred = route;
    call->task.hurry = hurry_waiting;
    call->deadline = timer_create_for(give_up_waiting, call);
    timer_start(call->deadline, LONGEST_WAIT_MS);
    return NULL;
}

static void call_destroy(struct call *call) {
    timer_destroy(call->deadline);
    buffer_free(&call->out);
    cJSON_Delete(call->body);
    free(call->id);
    feed_task_end(call->feed, &call->task);
    free(call);
}

void call_begin_meta(struct call *call) {
    JSON_KEY(&call->json, "meta");
    json_open(&call->json, '{');
}

void call_succeed(struct call *call) {
    buffer_put_text(&call->out, "}}");
    reply(call->request, call->status, "application/json", &call->out);
    call_destroy(call);
}

void call_succeed_with_total(struct call *call, uint64_t total) {
    call_begin_meta(call);
    json_integer_field(&call->json, "total", (int64_t)total);
    call_succeed(call);
}

void call_fail(struct call *call, struct error *error) {
    reply_error(call->request, error);
    call_destroy(call);
}

void call_confirm(struct call *call, struct error *error, const char *name) {
    if (error) {
        call_fail(call, error);
        return;
    }
    json_open(&call->json, '{');
    json_text_field(&call->json, "id", call->id);
    json_boolean_field(&call->json, name, true);
    json_close(&call->json, '}');
    call_begin_meta(call);
    call_succeed(call);
}
