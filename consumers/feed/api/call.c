#include "consumers/feed/api/call.h"

void call_discard_data(struct call *call) {
    buffer_clear(&call->out);
    buffer_put_text(&call->out, "{\"data\":");
    call->json = (struct json_writer){.out = &call->out};
}

struct call *call_create(struct http_request *request, const struct key *key, const char *site) {
    struct call *call = memory_alloc(sizeof *call);
    *call = (struct call){.request = request, .feed = key->feed, .key = key, .site = site};
    call_discard_data(call);
    feed_task_begin(call->feed, &call->task);
    return call;
}

void call_destroy(struct call *call) {
    buffer_free(&call->out);
    cJSON_Delete(call->input);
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
