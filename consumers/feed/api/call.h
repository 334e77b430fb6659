/* A call: one authenticated request to a feed's API, and the shapes of its answers. */
#pragma once

#include "consumers/feed/api/keys.h"
#include "runtime/http/reply.h"

struct call;

/* A route either returns an error, or leads to one call_succeed or call_fail. */
typedef struct error *route_fn(struct call *call);

/* Valid until it is answered. The feed waits for it before it stops. */
struct call {
    struct feed_task task;
    struct http_request *request;
    struct feed *feed;
    const struct key *key;
    const char *site;
    cJSON *input; /* its parameters and fields, checked and with their defaults */
    int status;   /* of its success */
    struct buffer out;
    /* The writer is positioned where the value of the answer's `data` goes. */
    struct json_writer json;
    void *data; /* the route's own */
};

struct call *call_create(struct http_request *request, const struct key *key, const char *site);
/* For a call that was answered in some other way than those below. */
void call_destroy(struct call *call);
void call_discard_data(struct call *call);
/* Ends `data` and begins the fields of `meta`. */
void call_begin_meta(struct call *call);
/* After call_begin_meta. */
void call_succeed(struct call *call);
/* Succeeds, after `data`, with a `meta` that says how long the whole list is. */
void call_succeed_with_total(struct call *call, uint64_t total);
/* Takes `error`. */
void call_fail(struct call *call, struct error *error);
