/* HTTP and HTTPS requests on the loop, through libcurl. Connections are kept alive, certificates
 * are verified, and a redirect is an answer like any other. libcurl starts with the first request,
 * and an idle client keeps no handle open. */
#pragma once

#include <sys/socket.h>

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct http_call;

struct http_field {
    const char *name;
    const char *value;
};

/* A limit on the bodies that several calls have received so far, together. */
struct http_allowance {
    size_t limit;
    size_t used;
};

/* What a request is signed with, by AWS Signature Version 4. */
struct aws_signing {
    const char *region;
    const char *service;
    const char *access_key_id;
    const char *secret_access_key;
};

/* All of it is copied, but for `allowance` and `guard_data`, which must last until the call ends.
 */
struct http_call_options {
    const char *method;
    const char *url;
    const struct http_field *headers;
    size_t header_count;
    struct slice body;
    uint64_t timeout_ms;              /* for the whole exchange; 0 for 30 s */
    size_t max_body;                  /* of the answer; 0 for the most, which is 64 MiB */
    bool cuts_body;                   /* what passes `max_body` is dropped, and is no failure */
    struct http_allowance *allowance; /* optional; a call that would pass it fails */
    const struct aws_signing *aws;    /* optional */

    /* Optional. Judges each address before connecting to it, and the address of a kept connection
     * before anything is sent on it. A guarded call ignores the proxy variables. If it allows no
     * address, the call fails with ERROR_PERMISSION_DENIED. */
    bool (*guard)(void *guard_data, const struct sockaddr *address);
    void *guard_data;
};

struct http_answer {
    int status;
    struct http_field *headers; /* in order, with names in lower case */
    size_t header_count;
    struct buffer body;
    char *redirect_url;     /* the absolute URL that a 3xx names, or NULL */
    int64_t retry_after_ms; /* the wait that Retry-After asks for, or 0 */
};

/* Gets `answer`, with any status, or else `error`, and owns what it gets. The call is gone. */
typedef void http_done_fn(void *data, struct http_answer *answer, struct error *error);

/* Fails with ERROR_INVALID, without calling `done`, for a URL that is not http or https, and for a
 * method or header that could alter the request. Otherwise `done` is called on a later turn. No
 * error holds more of the URL than its host and port. */
MUST_CHECK struct error *http_call_start(const struct http_call_options *options,
                                         http_done_fn *done, void *data, struct http_call **call);
/* Ends a call whose `done` has not been called, and never will be. Accepts NULL. */
void http_call_cancel(struct http_call *call);

/* Accepts NULL. */
void http_answer_free(struct http_answer *answer);

/* Where a URL leads, as libcurl itself reads it. The host is in lower case; an IPv6 address keeps
 * its brackets. Any thread may parse. */
struct http_origin {
    bool secure;
    char host[256];
    int port; /* 80 or 443 where the URL names none */
};

MUST_CHECK struct error *http_origin_parse(const char *url, struct http_origin *origin);

/* Closes the kept connections. Called once, when no call is left. */
void http_client_shutdown(void);
