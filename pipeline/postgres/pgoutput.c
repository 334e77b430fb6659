#include "pipeline/postgres/pgoutput.h"

/* Postgres counts time from the year 2000. */
static const uint64_t EPOCH_US = 946684800000000;

static int64_t read_time(struct bytes *in) {
    return (int64_t)(bytes_u64(in) + EPOCH_US);
}

static struct slice read_rest(struct bytes *in) {
    return bytes_take(in, bytes_left(in));
}

bool pgoutput_parse_frame(struct slice input, struct pgoutput_frame *frame) {
    struct bytes in = bytes_of(input);
    frame->kind = bytes_u8(&in);
    frame->lsn = bytes_u64(&in);
    if (frame->kind == PGOUTPUT_DATA)
        bytes_take(&in, sizeof(uint64_t)); /* the same position again */
    frame->sent_us = read_time(&in);
    frame->wants_reply = frame->kind == PGOUTPUT_KEEPALIVE && bytes_u8(&in);
    frame->data = read_rest(&in);
    return !in.failed && (frame->kind == PGOUTPUT_DATA || frame->kind == PGOUTPUT_KEEPALIVE);
}

void pgoutput_put_status(struct buffer *out, uint64_t received, uint64_t durable, int64_t now_us,
                         bool wants_reply) {
    const uint64_t fields[] = {received, durable, durable, (uint64_t)now_us - EPOCH_US};
    buffer_put_byte(out, 'r');
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        bytes_put_fixed(out, fields[i], sizeof fields[i]);
    buffer_put_byte(out, wants_reply);
}

struct pgoutput_column pgoutput_column(struct bytes *in) {
    struct pgoutput_column column = {.in_identity = bytes_u8(in) & 1};
    column.name = bytes_string(in);
    column.type = bytes_u32(in);
    column.modifier = (int32_t)bytes_u32(in);
    return column;
}

void pgoutput_put_cell(struct buffer *out, struct pgoutput_cell cell) {
    buffer_put_byte(out, cell.kind);
    if (cell.kind == PGOUTPUT_TEXT) {
        bytes_put_fixed(out, cell.text.size, sizeof(uint32_t));
        buffer_put(out, cell.text.data, cell.text.size);
    }
}

static void parse_begin(struct bytes *in, struct pgoutput_message *message) {
    message->commit_lsn = bytes_u64(in);
    message->time_us = read_time(in);
    message->xid = bytes_u32(in);
}

static void parse_commit(struct bytes *in, struct pgoutput_message *message) {
    bytes_u8(in); /* flags */
    message->commit_lsn = bytes_u64(in);
    message->end_lsn = bytes_u64(in);
    message->time_us = read_time(in);
}

static void parse_name(struct bytes *in, struct pgoutput_message *message) {
    message->oid = bytes_u32(in);
    const char *schema = bytes_string(in);
    message->schema = *schema ? schema : "pg_catalog";
    message->name = bytes_string(in);
}

static void parse_relation(struct bytes *in, struct pgoutput_message *message) {
    parse_name(in, message);
    message->identity = (char)bytes_u8(in);
    message->count = bytes_u16(in);
    message->items = (struct slice){in->at, bytes_left(in)};
    for (uint32_t i = 0; i < message->count && !in->failed; i++)
        pgoutput_column(in);
}

static struct slice read_row(struct bytes *in) {
    const char *start = in->at;
    for (unsigned left = bytes_u16(in); left > 0 && !in->failed; left--)
        pgoutput_cell(in);
    return (struct slice){start, (size_t)(in->at - start)};
}

static void parse_change(struct bytes *in, struct pgoutput_message *message) {
    message->oid = bytes_u32(in);
    message->old_row = message->new_row = (struct slice){0};
    uint8_t part = bytes_u8(in);
    if (message->kind != PGOUTPUT_INSERT && (part == 'K' || part == 'O')) {
        message->old_row = read_row(in);
        if (message->kind == PGOUTPUT_DELETE)
            return;
        part = bytes_u8(in);
    }
    if (part != 'N' || message->kind == PGOUTPUT_DELETE)
        bytes_fail(in);
    message->new_row = read_rest(in);
}

static void parse_truncate(struct bytes *in, struct pgoutput_message *message) {
    message->count = bytes_u32(in);
    bytes_u8(in); /* CASCADE and RESTART IDENTITY */
    message->items = bytes_take(in, (size_t)message->count * sizeof(uint32_t));
}

static void parse_message(struct bytes *in, struct pgoutput_message *message) {
    message->transactional = bytes_u8(in) & 1;
    message->end_lsn = bytes_u64(in);
    message->name = bytes_string(in);
    message->items = bytes_take(in, bytes_u32(in));
}

bool pgoutput_parse(struct slice input, bool in_stream, struct pgoutput_message *message) {
    struct bytes in = bytes_of(input);
    message->kind = bytes_u8(&in);
    bool has_xid = in_stream
                       ? message->kind != PGOUTPUT_STREAM_STOP && message->kind != PGOUTPUT_ORIGIN
                       : message->kind == PGOUTPUT_STREAM_START ||
                             message->kind == PGOUTPUT_STREAM_COMMIT ||
                             message->kind == PGOUTPUT_STREAM_ABORT;
    message->xid = has_xid ? bytes_u32(&in) : 0;
    message->body = (struct slice){in.at, bytes_left(&in)};
    switch (message->kind) {
    case PGOUTPUT_INSERT:
    case PGOUTPUT_UPDATE:
    case PGOUTPUT_DELETE:
        parse_change(&in, message);
        break;
    case PGOUTPUT_BEGIN:
        parse_begin(&in, message);
        break;
    case PGOUTPUT_COMMIT:
    case PGOUTPUT_STREAM_COMMIT:
        parse_commit(&in, message);
        break;
    case PGOUTPUT_RELATION:
        parse_relation(&in, message);
        break;
    case PGOUTPUT_TYPE:
        parse_name(&in, message);
        break;
    case PGOUTPUT_TRUNCATE:
        parse_truncate(&in, message);
        break;
    case PGOUTPUT_MESSAGE:
        parse_message(&in, message);
        break;
    case PGOUTPUT_STREAM_ABORT:
        message->aborted_xid = bytes_u32(&in);
        break;
    case PGOUTPUT_ORIGIN:
    case PGOUTPUT_STREAM_START:
    case PGOUTPUT_STREAM_STOP:
        read_rest(&in);
        break;
    default:
        return false;
    }
    return !in.failed && bytes_left(&in) == 0;
}
