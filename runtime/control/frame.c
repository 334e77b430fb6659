#include "runtime/control/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/bytes.h"
#include "runtime/entry/config.h"
#include "runtime/json/parser.h"
#include "runtime/json/writer.h"

void frame_put(struct buffer *out, enum frame_type type, struct slice payload) {
    buffer_put_byte(out, (int)type);
    bytes_put_fixed(out, payload.size, 4);
    buffer_put(out, payload.data, payload.size);
}

bool frame_take(struct slice *in, enum frame_type *type, struct slice *payload) {
    struct bytes bytes = bytes_of(*in);
    *type = bytes_u8(&bytes);
    *payload = bytes_take(&bytes, bytes_u32(&bytes));
    if (!bytes.failed)
        *in = (struct slice){bytes.at, bytes_left(&bytes)};
    return !bytes.failed;
}

void frame_put_end(struct buffer *out, const struct error *error) {
    struct buffer payload = {0};
    if (error) {
        struct json_writer json = {.out = &payload};
        json_open(&json, '{');
        json_integer_field(&json, "kind", error->kind);
        json_text_field(&json, "message", error->message);
        json_text_field(&json, "code", error_detail(error, "code"));
        json_close(&json, '}');
    }
    frame_put(out, FRAME_END, buffer_slice(&payload));
    buffer_free(&payload);
}

struct error *frame_read_end(struct slice payload) {
    if (payload.size == 0)
        return NULL;
    cJSON *fields;
    error_free(json_parse(payload, &fields));
    const char *message = json_get_text(fields, "message");
    struct error *error = error_new((uint64_t)json_get_integer(fields, "kind") % ERROR_KIND_COUNT,
                                    "%s", message ? message : "the host's answer is malformed");
    if (json_get_text(fields, "code"))
        error_with_code(error, json_get_text(fields, "code"));
    cJSON_Delete(fields);
    return error;
}

static int attach(int fd, enum socket_side side, const struct sockaddr_un *address) {
    const struct sockaddr *any = (const struct sockaddr *)address;
    return side == SOCKET_BIND ? bind(fd, any, sizeof *address) : connect(fd, any, sizeof *address);
}

int frame_attach_socket(int fd, enum socket_side side, const char *state_dir) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t room = sizeof address.sun_path;
    if ((size_t)snprintf(address.sun_path, room, "%s/" CONTROL_SOCKET, state_dir) < room)
        return attach(fd, side, &address);
    int folder = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -1;
    snprintf(address.sun_path, room, "/proc/self/fd/%d/" CONTROL_SOCKET, folder);
    int result = attach(fd, side, &address);
    int saved_errno = errno;
    close(folder);
    errno = saved_errno;
    return result;
}
