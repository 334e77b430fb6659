/* A Kafka message: its value, its key and then its headers, with NULs between. */
#include "consumers/kafka/format/parse.h"
#include "data/value/value_json.h"
#include "runtime/json/parser.h"

static struct slice take_part(struct bytes *in) {
    const char *end = memchr(in->at, '\0', bytes_left(in));
    struct slice part = bytes_take(in, end ? (size_t)(end - in->at) : bytes_left(in));
    bytes_u8(in);
    return part.size ? part : (struct slice){0};
}

/* Whatever is read must be fit to show as JSON. */
static void check_row(const struct relation *relation, struct slice row) {
    struct buffer text = {0};
    row_write_json(&(struct json_writer){.out = &text}, relation, row);
    if (!json_well_formed(buffer_slice(&text)))
        abort();
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct bytes in = bytes_of((struct slice){(const char *)data, size});
    struct message message = {.topic = "shop.public.t"};
    message.value = take_part(&in);
    message.key = take_part(&in);
    message.table_header = take_part(&in);
    message.exact_header = take_part(&in);
    message.identities_header = take_part(&in);
    message.truncate_header = take_part(&in);
    message.prefix_header = take_part(&in);
    message.follows_hole = size % 3 == 0;
    struct input_options options = {.exact = size % 2};
    struct parser *parser = parser_create("shop", &options);
    struct event event;
    struct error *error = parse_message(parser, &message, &event);
    if (!error && event.relation) {
        check_row(event.relation, event.before);
        check_row(event.relation, event.after);
    }
    error_free(error);
    parser_destroy(parser);
    return 0;
}
