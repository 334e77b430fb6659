/* What clients send: control frames, the body of a request to a feed, and a writer's context. */
#include "modules/feed/api/input.h"
#include "modules/feed/envelope/actor.h"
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

static void read_body(struct slice input) {
    static const struct field name = {.name = "name", .required = true};
    static const struct field note = {.name = "note", .max_length = 8, .clearable = true};
    static const struct field headers = {.name = "headers", .type = FIELD_OBJECT};
    static const struct field *const fields[] = {
        &name, &note, &headers, &COLLECTIONS_FIELD, &OPERATIONS_FIELD, NULL};
    cJSON *body;
    error_free(json_parse(input, &body));
    if (cJSON_IsObject(body)) {
        struct error *error = input_check_body(body, fields, input.size % 2);
        cJSON *settings = cJSON_CreateObject();
        if (!error)
            input_merge(settings, body);
        cJSON_Delete(settings);
        error_free(error);
    }
    cJSON_Delete(body);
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
    read_body(input);
    read_context(input);
    return 0;
}
