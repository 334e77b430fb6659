/* A connected socket, in the clear or under TLS, whose calls never block. A call that cannot go on
 * sets `*blocked` to UV_READABLE or UV_WRITABLE. The caller repeats it when the socket is ready for
 * that. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

struct transport {
    int fd;
    struct ssl_st *tls; /* NULL in the clear */
};

/* The texts are PEM, and each may be NULL. */
struct tls_options {
    const char *server_name; /* required: a name or an IP address */
    const char *ca;          /* trusted in place of the system's authorities */
    const char *certificate; /* the client's, followed by its chain */
    const char *key;
    bool verify;
};

MUST_CHECK struct error *transport_begin_tls(struct transport *transport,
                                             const struct tls_options *options);
MUST_CHECK struct error *transport_handshake(struct transport *transport, int *blocked);

/* Adds what has arrived to `input`. The end of the stream is an error with the code CLOSED. */
MUST_CHECK struct error *transport_read(struct transport *transport, struct buffer *input,
                                        int *blocked);
/* Sends the start of `output`, and cuts that off. */
MUST_CHECK struct error *transport_write(struct transport *transport, struct slice *output,
                                         int *blocked);

void transport_close(struct transport *transport);
/* Frees the system's authorities, which all transports share. */
void transports_shutdown(void);
