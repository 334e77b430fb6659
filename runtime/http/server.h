/* The kind `http.server`: libmicrohttpd, driven by the loop. It enforces the limits on size, time
 * and connections, and hands each whole request to one handler, which may answer later. */
#pragma once

#include "runtime/entry/entry.h"
#include "runtime/http/client.h"

extern const struct kind http_server_kind;

/* Valid until it is answered. */
struct http_request {
    const struct entry *server;
    bool loopback; /* whether the server listens on a loopback address */
    const char *method;
    const char *path; /* decoded */
    struct slice body;
    /* Unless NULL, the request is malformed, or has the code PAYLOAD_TOO_LARGE or UNAVAILABLE:
     * answer with this. */
    const struct error *refusal;
};

struct http_handler {
    /* Leads to exactly one http_respond. */
    void (*handle)(struct http_request *request);
    void (*started)(const struct entry *server);
    /* Answers the server's requests that are still kept. Whatever else keeps one must have
     * answered it by now, so its entry refers to the server's. */
    void (*stopping)(const struct entry *server);
};

/* Every server has the same one. */
void http_server_set_handler(const struct http_handler *handler);

/* NULL for one that is absent. */
const char *http_request_header(const struct http_request *request, const char *name);
/* Calls `each` for every query parameter, decoded. The value of one with no `=` is empty. */
void http_request_each_parameter(const struct http_request *request,
                                 void (*each)(void *data, const char *name, const char *value),
                                 void *data);

/* For a request that is kept for later: calls `left` once, should the client close its side before
 * the answer. It must still be answered. A second call changes nothing. */
void http_request_watch(struct http_request *request, void (*left)(void *data), void *data);
void http_request_unwatch(struct http_request *request);

/* An answer that may be large is made only during a turn; see budget.h. This is true if the request
 * has one. Otherwise `resume` is called when it has, so the caller needs a deadline of its own. */
bool http_request_take_turn(struct http_request *request, void (*resume)(void *data), void *data);
/* Gives up the turn, or the wait for one. Answering does that too. */
void http_request_end_turn(struct http_request *request);
/* Whether other requests are waiting for a turn. */
bool http_request_holds_up_others(const struct http_request *request);
/* The size at which an answer that can be cut short should end. */
size_t http_request_room(const struct http_request *request);

/* Takes the contents of `body`. `headers` ends with a NULL name. */
void http_respond(struct http_request *request, int status, const struct http_field *headers,
                  struct buffer *body);
