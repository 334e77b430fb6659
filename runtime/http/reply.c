#include "runtime/http/reply.h"

#include "runtime/base/codes.h"
#include "runtime/log/log.h"

/* NULL for an error that is not the client's to see. */
static const struct error_code *code_of(const struct error *error) {
    const struct error_code *own = error_code_find(error_detail(error, "code"));
    if (own && own->http_status)
        return own;
    return error_code_find(error->kind == ERROR_INVALID     ? "VALIDATION_ERROR"
                           : error->kind == ERROR_NOT_FOUND ? "NOT_FOUND"
                           : error->kind == ERROR_CONFLICT  ? "CONFLICT"
                                                            : NULL);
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
    const struct error_code *code = code_of(error);
    const char *message = error->message, *earliest = error_detail(error, "earliest_cursor");
    if (!code) {
        log_error(request->server->id, "%s %s: %s", request->method, request->path, message);
        code = error_code_find("UNAVAILABLE");
        message = "the host cannot answer just now; its log says why";
    }
    struct buffer body = {0};
    struct json_writer json = {.out = &body};
    buffer_put_text(&body, "{\"errors\":[{");
    json_text_field(&json, "code", code->name);
    json_text_field(&json, "message", message);
    if (earliest)
        json_text_field(&json, "earliestCursor", earliest);
    buffer_put_text(&body, "}]}");
    struct http_field extra = {0};
    if (code->http_status == 401)
        extra = (struct http_field){"WWW-Authenticate", "Bearer"};
    else if (code->http_status == 405)
        extra = (struct http_field){"Allow", error_detail(error, "allow")};
    else if (code->http_status == 503)
        extra = (struct http_field){"Retry-After", "1"};
    respond(request, code->http_status, "application/json", extra, &body);
    error_free(error);
}
