/* What clients send: control frames, and a writer's context. */
#include "consumers/feed/envelope/actor.h"
#include "runtime/control/frame.h"
#include "runtime/json/parser.h"

/* The frames that are taken are written back as the same bytes. */
static void read_frames(struct slice input) {
    struct buffer copy = {0};
    struct slice rest = input, payload;
    for (enum frame_type type; frame_take(&rest, &type, &payload);)
        frame_put(&copy, type, payload);
    if (!slice_equal(buffer_slice(&copy), (struct slice){input.data, input.size - rest.size}))
        abort();
    buffer_free(&copy);
    error_free(frame_read_end(input));
}

static void read_context(struct slice input) {
    struct buffer out = {0};
    struct json_writer json = {.out = &out};
    json_open(&json, '{');
    actor_write(&json, input);
    json_close(&json, '}');
    if (!json_well_formed(buffer_slice(&out)))
        abort();
    buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct slice input = {(const char *)data, size};
    read_frames(input);
    read_context(input);
    return 0;
}
