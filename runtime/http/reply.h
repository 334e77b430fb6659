/* The two shapes of an answer of the HTTP API: a body of some type, and a refusal. */
#pragma once

#include "runtime/http/server.h"

/* An error whose `code` has a status in runtime/base/codes.c. */
#define api_error(code, ...) error_with_code(error_new(ERROR_INVALID, __VA_ARGS__), code)

/* These take `body` and `error`. An error that is not the client's fault may name anything, so it
 * is logged, and the client learns only that it should retry. */
void reply(struct http_request *request, int status, const char *type, struct buffer *body);
void reply_error(struct http_request *request, struct error *error);
