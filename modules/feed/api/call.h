/* A call: one authenticated request to a feed's API, and the shapes of its answers. */
#pragma once

#include "modules/feed/api/keys.h"

/* An error whose `code` is in the table in call.c, which gives it a status. */
#define api_error(code, ...) error_with_code(error_new(ERROR_INVALID, __VA_ARGS__), code)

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
    char *id;    /* from the path, or of what it created; may be NULL */
    cJSON *body; /* an object, for a route that takes one */
    int status;  /* of its success */
    struct buffer out;
    struct json_writer json; /* stands where the value of `data` goes */
    void *data;              /* the route's own */
    route_fn *deferred;      /* runs when it leaves the list that it waits in */
    struct list waiting;
    struct timer *deadline; /* of its wait for a turn */
};

struct call *call_create(struct http_request *request, const struct key *key, const char *site);
/* Runs a route whose answer may be large, now or when the server has room for it. */
MUST_CHECK struct error *call_run_in_turn(struct call *call, route_fn *route);
void call_discard_data(struct call *call);
/* Ends `data` and begins the fields of `meta`. */
void call_begin_meta(struct call *call);
/* After call_begin_meta. */
void call_succeed(struct call *call);
/* Succeeds, after `data`, with a `meta` that says how long the whole list is. */
void call_succeed_with_total(struct call *call, uint64_t total);
/* Takes `error`. */
void call_fail(struct call *call, struct error *error);
/* Fails with `error`, or else answers with the id and `name` set to true. */
void call_confirm(struct call *call, struct error *error, const char *name);

/* For requests that are no calls. These take `body` and `error`. An error that is not the client's
 * fault may name anything, so it is logged, and the client learns only that it should retry. */
void reply(struct http_request *request, int status, const char *type, struct buffer *body);
void reply_error(struct http_request *request, struct error *error);
