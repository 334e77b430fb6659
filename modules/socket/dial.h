/* Makes a TCP connection from the loop. libcurl looks the name up and tries its addresses. */
#pragma once

#include "runtime/http/client.h"

struct dial;

/* Gets a non-blocking descriptor, or else `error`, and owns what it gets. The dial is gone. */
typedef void dial_done_fn(void *data, int fd, struct error *error);

/* Reads a host and a port as a URL's are read, so that one host has one spelling for the
 * permission check. */
MUST_CHECK struct error *dial_parse(const char *host, int64_t port, struct http_origin *address);

/* Unless this fails, `done` is called on a later turn. */
MUST_CHECK struct error *dial_start(const struct http_origin *address, uint64_t timeout_ms,
                                    dial_done_fn *done, void *data, struct dial **dial);
/* Ends a dial whose `done` has not been called, and never will be. Accepts NULL. */
void dial_cancel(struct dial *dial);
