#include "modules/feed/api/routes.h"

#include "modules/feed/api/input.h"
#include "runtime/base/embedded.h"
#include "runtime/json/parser.h"

#define CDC "/api/v1/cdc"

enum need { NEEDS_MANAGE, NEEDS_READ, NEEDS_KEY };

struct route {
    const char *method;
    const char *path; /* `*` is one segment: the id */
    route_fn *run;
    enum need need;
    bool takes_body;
    bool lists;         /* its answer may be large */
    bool uses_webhooks; /* it acts on what it finds in them */
    const char *const *query;
    struct error *(*open)(struct http_request *request); /* in place of `run`: needs no key */
};

static struct error *serve_file(struct http_request *request);

static const struct route ROUTES[] = {
    {"GET", CDC "/events", events_read, NEEDS_READ,
     .query = NAMES("cursor", "collections", "operations", "limit", "wait", "subscription")},
    {"GET", CDC "/status", status_read, NEEDS_KEY, .query = NAMES("since")},
    {"GET", CDC "/subscriptions", subscriptions_list, .lists = true},
    {"POST", CDC "/subscriptions", subscriptions_create, .takes_body = true, .uses_webhooks = true},
    {"GET", CDC "/subscriptions/*", .run = subscriptions_get},
    {"PATCH", CDC "/subscriptions/*", subscriptions_patch, .takes_body = true},
    {"DELETE", CDC "/subscriptions/*", .run = subscriptions_delete},
    {"POST", CDC "/subscriptions/*/ack", subscriptions_ack, NEEDS_KEY, .takes_body = true},
    {"POST", CDC "/subscriptions/*/replay", subscriptions_replay, .takes_body = true},
    {"POST", CDC "/subscriptions/*/backfill", backfills_request, .takes_body = true},
    {"DELETE", CDC "/subscriptions/*/backfill", .run = backfills_cancel},
    {"POST", CDC "/subscriptions/*/accept", backfills_accept, .takes_body = true},
    {"POST", CDC "/subscriptions/*/dispatch", .run = subscriptions_dispatch},
    {"GET", CDC "/subscriptions/*/deliveries", subscriptions_deliveries, .lists = true,
     .query = NAMES("limit", "page")},
    {"GET", "/api/v1/webhooks", webhooks_list, .lists = true},
    {"POST", "/api/v1/webhooks", webhooks_create, .takes_body = true, .uses_webhooks = true},
    {"GET", "/api/v1/webhooks/*", .run = webhooks_get},
    {"PATCH", "/api/v1/webhooks/*", webhooks_patch, .takes_body = true, .uses_webhooks = true},
    {"DELETE", "/api/v1/webhooks/*", webhooks_delete, .uses_webhooks = true},
    {"GET", "/healthz", .open = monitor_health},
    {"GET", "/metrics", .open = monitor_metrics},
    {"GET", "/openapi.yaml", .open = serve_file},
    {"GET", "/", .open = serve_file},
    {"GET", "/console/*", .open = serve_file},
};

static struct error *no_such_path(void) {
    return error_new(ERROR_NOT_FOUND, "there is no such path; /openapi.yaml lists them");
}

static struct error *serve_file(struct http_request *request) {
    static const struct http_field types[] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".yaml", "application/yaml"},
    };
    char *path =
        text_format("modules/feed%s", request->path[1] ? request->path : "/console/index.html");
    const struct embedded_file *file = embedded_find(path);
    free(path);
    for (size_t i = 0; file && i < COUNT_OF(types); i++) {
        if (strcmp(strrchr(file->path, '.'), types[i].name) == 0) {
            struct buffer body = {0};
            buffer_put(&body, file->data, file->size);
            reply(request, 200, types[i].value, &body);
            return NULL;
        }
    }
    return no_such_path();
}

static bool path_matches(const char *pattern, const char *path, struct slice *id) {
    *id = (struct slice){0};
    for (; *pattern; pattern++) {
        if (*pattern == '*') {
            *id = (struct slice){path, strcspn(path, "/")};
            path += id->size;
            if (!id->size)
                return false;
        } else if (*pattern != *path++) {
            return false;
        }
    }
    return !*path;
}

static const struct route *find_route(const struct http_request *request, struct slice *id) {
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    for (const struct route *route = ROUTES; route < ROUTES + COUNT_OF(ROUTES); route++)
        if (strcmp(route->method, method) == 0 && path_matches(route->path, request->path, id))
            return route;
    return NULL;
}

static struct error *no_such_route(const struct http_request *request) {
    struct buffer allowed = {0};
    struct slice id;
    for (const struct route *route = ROUTES; route < ROUTES + COUNT_OF(ROUTES); route++)
        if (path_matches(route->path, request->path, &id))
            buffer_printf(&allowed, "%s%s", allowed.size ? ", " : "", route->method);
    if (!allowed.size)
        return no_such_path();
    const char *methods = buffer_text(&allowed);
    struct error *error =
        error_with(api_error("METHOD_NOT_ALLOWED", "use %s", methods), "allow", methods);
    buffer_free(&allowed);
    return error;
}

static struct error *run_route(const struct route *route, struct call *call) {
    if (route->need == NEEDS_MANAGE)
        TRY(key_check_manages(call->key));
    if (route->need == NEEDS_READ && !call->key->reads)
        TRY(key_check_reads(call->key, NULL));
    const char *stray =
        http_request_stray_query(call->request, route->query ? route->query : NAMES(NULL));
    if (stray)
        return error_new(ERROR_INVALID, "the parameter \"%s\" is unknown here, or repeated", stray);
    if (route->takes_body) {
        TRY(error_wrap(json_parse(call->request->body, &call->body), "the body"));
        if (!cJSON_IsObject(call->body))
            return error_new(ERROR_INVALID, "the body must be a JSON object");
    }
    if (route->lists)
        return call_run_in_turn(call, route->run);
    return route->uses_webhooks ? webhooks_when_saved(call, route->run) : route->run(call);
}

static struct error *dispatch(struct http_request *request) {
    const struct key *key;
    const char *site;
    struct slice id;
    TRY(error_copy(request->refusal));
    const struct route *route = find_route(request, &id);
    if (!route)
        return no_such_route(request);
    if (route->open)
        return route->open(request);
    TRY(keys_identify(request, &key, &site));
    if (!feed_ready(key->feed))
        return key_unavailable(key);
    struct call *call = call_create(request, key, site);
    call->id = id.size ? text_copy_n(id.data, id.size) : NULL;
    struct error *error = run_route(route, call);
    if (error)
        call_fail(call, error);
    return NULL;
}

void routes_handle(struct http_request *request) {
    struct error *error = dispatch(request);
    if (error)
        reply_error(request, error);
}
