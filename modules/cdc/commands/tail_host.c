/* `moontail tail`, in the host: copies a stream to the client as fast as it reads. */
#include "modules/cdc/commands/commands.h"
#include "modules/cdc/stream/stream.h"
#include "runtime/loop/loop.h"

enum { BATCH_BYTES = 128 << 10 };

struct tail {
    struct stream stream;
    struct control_call *call;
    struct post resume;
    struct buffer lines;
    bool announced;
    bool blocked;
    bool readable;
    bool color;
};

static void finish(struct tail *tail, struct error *error) {
    struct control_call *call = tail->call;
    loop_unpost(&tail->resume);
    stream_free(&tail->stream);
    buffer_free(&tail->lines);
    free(tail);
    control_finish(call, error);
}

static void put_line(struct tail *tail, const struct event *event) {
    if (tail->readable)
        tail_put_readable(&tail->lines, event, tail->color);
    else
        change_write_json(&(struct json_writer){.out = &tail->lines}, &tail->stream.origin, event);
    buffer_put_byte(&tail->lines, '\n');
}

static void pump(struct stream *stream) {
    struct tail *tail = CONTAINER_OF(stream, struct tail, stream);
    if (tail->blocked)
        return;
    if (!tail->announced && !stream->error)
        control_note(tail->call, "listening to %s", stream->source_id);
    tail->announced = true;

    const struct event *event = NULL;
    buffer_clear(&tail->lines);
    while (tail->lines.size < BATCH_BYTES && (event = stream_next(stream)))
        put_line(tail, event);
    tail->blocked = tail->lines.size && !control_write(tail->call, buffer_slice(&tail->lines));
    if (stream->error)
        finish(tail, error_copy(stream->error));
    else if (event && !tail->blocked)
        loop_post(&tail->resume);
}

static void on_resume(struct post *post) {
    pump(&CONTAINER_OF(post, struct tail, resume)->stream);
}

static void on_drained(struct control_call *call) {
    struct tail *tail = call->data;
    tail->blocked = false;
    pump(&tail->stream);
}

static void on_canceled(struct control_call *call) {
    finish(call->data, NULL);
}

static struct error *attach(struct stream *stream, const cJSON *params) {
    struct source *source;
    TRY(source_named(config_text(params, "target"), &source));
    *stream = (struct stream){
        .source_id = text_copy(source_entry(source)->id),
        .ops = OPS_CHANGES,
        .max_bytes = STREAM_DEFAULT_BYTES,
        .after = text_copy(config_text(params, "after")),
        .has_since = config_get(params, "since_us"),
        .since_us = config_integer(params, "since_us"),
        .snapshot = config_flag(params, "snapshot"),
        .passes_gaps = config_flag(params, "passes_gaps"),
        .wake = pump,
    };
    CONFIG_EACH (name, config_get(params, "tables"))
        if (cJSON_IsString(name))
            stream_add_table(stream, name->valuestring);
    return stream_attach(stream, source);
}

void tail_handle(struct control_call *call) {
    struct tail *tail = memory_alloc(sizeof *tail);
    tail->call = call;
    tail->resume.run = on_resume;
    tail->readable = config_flag(call->params, "terminal") && !config_flag(call->params, "json");
    tail->color = config_flag(call->params, "color");
    call->data = tail;
    call->drained = on_drained;
    call->canceled = on_canceled;
    struct error *error = attach(&tail->stream, call->params);
    if (error)
        finish(tail, error);
    else if (tail->stream.stage == STREAM_ATTACHED || tail->stream.error)
        pump(&tail->stream);
}
