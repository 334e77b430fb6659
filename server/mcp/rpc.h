/* JSON-RPC 2.0 on stdin and stdout, one message or batch to a line. */
#pragma once

#include "runtime/json/parser.h"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
};

/* Borrowed for the length of the handler's call. */
struct rpc_message {
    const char *id; /* as JSON text; NULL for a notification, which gets no answer */
    const char *method;
    const cJSON *params; /* an object, or NULL */
};

/* Runs the loop until no work is left. A line that is no request or notification is answered here.
 * `ended` is called after the last message, once stdin or stdout has closed. */
MUST_CHECK struct error *rpc_serve(void (*handle)(const struct rpc_message *message),
                                   void (*ended)(void));

/* An id as JSON text, for the caller to free; NULL if `value` cannot be one. */
char *rpc_id(const cJSON *value);

/* The caller writes the members of the result between these two. */
struct json_writer *rpc_begin_result(const char *id);
void rpc_send(void);

void rpc_refuse(const char *id, enum rpc_code code, const char *message);

/* The answers to a batch go out together. A handler that will answer later holds the batch of its
 * message, which is NULL if it came alone, and releases it when it has answered or never will. */
struct rpc_batch *rpc_hold(void);
void rpc_release(struct rpc_batch *batch);
/* Makes the answers that follow part of `batch`; with NULL, they go out alone again. */
void rpc_resume(struct rpc_batch *batch);
