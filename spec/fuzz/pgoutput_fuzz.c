/* Frames and messages of any bytes are parsed, and their parts read, within bounds. */
#include "pipeline/postgres/pgoutput.h"

/* A row's cells are written back as the bytes that they were read from. */
static void copy_row(struct slice row) {
    struct bytes in = bytes_of(row);
    struct buffer copy = {0};
    unsigned count = bytes_u16(&in);
    const char *start = in.at;
    for (unsigned i = 0; i < count && !in.failed; i++)
        pgoutput_put_cell(&copy, pgoutput_cell(&in));
    if (!in.failed &&
        !slice_equal(buffer_slice(&copy), (struct slice){start, (size_t)(in.at - start)}))
        abort();
    buffer_free(&copy);
}

static void read_message(struct slice input, bool in_stream) {
    struct pgoutput_message message = {0};
    if (!pgoutput_parse(input, in_stream, &message))
        return;
    copy_row(message.old_row);
    copy_row(message.new_row);
    struct bytes items = bytes_of(message.items);
    for (uint32_t i = 0; i < message.count; i++) {
        if (message.kind == PGOUTPUT_TRUNCATE)
            bytes_u32(&items);
        else if (strlen(pgoutput_column(&items).name) >= input.size)
            abort();
    }
    if (items.failed)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct slice input = {(const char *)data, size};
    struct pgoutput_frame frame;
    if (pgoutput_parse_frame(input, &frame))
        input = frame.data;
    read_message(input, false);
    read_message(input, true);
    return 0;
}
