/* What travels on a control connection. The client sends one request, and the host answers with
 * output and notes, then one end. A client cancels by closing its sending side.
 *
 *   type (1 byte) | size (4 bytes, big-endian) | payload
 */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"

enum frame_type {
    FRAME_REQUEST = 'Q', /* JSON: name, params */
    FRAME_OUTPUT = 'O',
    FRAME_NOTE = 'N',
    FRAME_END = 'E', /* empty, or an error as JSON: kind, message, code */
};

void frame_put(struct buffer *out, enum frame_type type, struct slice payload);
/* Takes the first frame off `in`; false, with nothing taken, if it is not whole yet. */
bool frame_take(struct slice *in, enum frame_type *type, struct slice *payload);

void frame_put_end(struct buffer *out, const struct error *error);
struct error *frame_read_end(struct slice payload);

/* Binds `fd` to the socket of a state directory, or connects it, however long the path. Returns
 * what that system call does. */
enum socket_side { SOCKET_BIND, SOCKET_CONNECT };
int frame_attach_socket(int fd, enum socket_side side, const char *state_dir);

#define CONTROL_SOCKET "control.sock"
