#include "runtime/http/reply.h"

#include "runtime/log/log.h"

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
        message = "the host cannot answer just now; its log says why";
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
