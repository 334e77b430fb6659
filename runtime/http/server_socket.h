/* The listening socket of an `http.server`. */
#pragma once

#include <netinet/in.h>

#include "runtime/base/error.h"

struct listen_address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
};

/* Reads `127.0.0.1:8080`, `[::1]:8080`, `localhost:8080` or `:8080`. */
MUST_CHECK struct error *listen_address_parse(const char *text, struct listen_address *address);
bool listen_address_is_loopback(const struct listen_address *address);
/* Sets `*fd` to a socket that listens there and never blocks. */
MUST_CHECK struct error *listen_address_open(const struct listen_address *address, int *fd);

/* How many of `wanted` connections the process's limit on open files has room for. */
unsigned listen_connections_that_fit(unsigned wanted);
