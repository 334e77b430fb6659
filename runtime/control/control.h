/* The host's side of commands: named requests, which modules list as their `handlers`. A handler
 * is the same whether its client is another process, on the state directory's socket, or this one
 * (commands/client.h). Handlers run once the host is ready. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"
#include "runtime/entry/config.h"

/* Valid until control_finish. The handler may set the last three. Neither callback runs from inside
 * a control_ function. */
struct control_call {
    const cJSON *params;
    const char *actor; /* who asks, for the audit log */
    void *data;
    /* There is room again, after control_write returned false. */
    void (*drained)(struct control_call *call);
    /* The client has gone or was interrupted, or the host is about to stop its entries. Called at
     * most once. Wind up, and call control_finish now or later: with NULL for a clean end. */
    void (*canceled)(struct control_call *call);
};

struct control_handler {
    const char *name; /* by custom, that of its command */
    /* Leads to exactly one control_finish, now or later. */
    void (*handle)(struct control_call *call);
};

/* Copies bytes to the client's stdout. It always takes them; false asks for no more until
 * `drained`. Write in batches, of about 64 KiB when there is that much. */
bool control_write(struct control_call *call, struct slice bytes);
/* One line on the client's stderr. */
void control_note(struct control_call *call, const char *format, ...) PRINTF_LIKE(2);
/* Takes `error`, which the client prints and turns into its exit code as command_exit does. */
void control_finish(struct control_call *call, struct error *error);

/* A request from the host's own loop, such as the HTTP API's. What it points to outlives it. */
struct control_request {
    const char *name;
    const cJSON *params;
    const char *actor;
    /* Otherwise it is refused while the host starts or reloads. It cannot wait for that to end,
     * since a reload may be waiting for whoever asks. */
    bool even_if_busy;
    /* Called on a later turn, with the output and notes. Owns `error`. */
    void (*done)(void *data, struct slice output, struct error *error);
    void *data;
};

void control_run(const struct control_request *request);
