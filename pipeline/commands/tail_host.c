/* `moontail tail`, in the host: copies a stream to the client as fast as it reads. */
#include "pipeline/commands/commands.h"
#include "pipeline/stream/stream.h"
#include "runtime/commands/progress.h"
#include "runtime/loop/loop.h"

enum { BATCH_BYTES = 128 << 10 };

struct tail {
    struct stream stream;
    struct control_call *call;
    struct post resume;
    struct buffer lines;
    struct progress_watch *progress;
    bool has_written; /* since progress was last told */
    bool announced;
    bool blocked;
    bool readable;
    bool color;
};

static void finish(struct tail *tail, struct error *error) {
    struct control_call *call = tail->call;
    loop_unpost(&tail->resume);
    progress_stop(tail->progress);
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
    tail->has_written |= tail->lines.size > 0;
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

/* Progress notes are queued behind the output. They would pile up for a client that has stopped
 * reading, so such a client gets none. */
static void note_progress(void *data, const char *id, const char *line) {
    struct tail *tail = data;
    if (strcmp(id, tail->stream.source_id) != 0 || (tail->blocked && !tail->has_written))
        return;
    control_note(tail->call, "%s", line);
    tail->has_written = false;
}

/* Tells the user when `--tables` names a table that is not captured. That is no error: the journal
 * may hold changes of a table that was dropped, and the table may yet be created. */
static void note_if_absent(struct control_call *call, const struct source *source,
                           const char *name) {
    const struct relations *tables = source_tables(source);
    for (size_t i = 0; i < tables->count; i++)
        if (relation_matches(tables->items[i], name))
            return;
    control_note(call, "%s captures no table named %s at present", source_entry(source)->id, name);
}

static struct error *attach(struct stream *stream, struct control_call *call) {
    const cJSON *params = call->params;
    struct source *source;
    TRY(source_named(json_get_text(params, "target"), &source));
    *stream = (struct stream){
        .source_id = text_copy(source_entry(source)->id),
        .ops = json_get(params, "ops") ? 0 : OPS_CHANGES,
        .max_bytes = STREAM_DEFAULT_BYTES,
        .after = text_copy(json_get_text(params, "after")),
        .has_since = json_get(params, "since_us"),
        .since_us = json_get_integer(params, "since_us"),
        .snapshot = json_get_flag(params, "snapshot"),
        .passes_gaps = json_get_flag(params, "passes_gaps"),
        .wake = pump,
    };
    CONFIG_EACH (name, json_get(params, "tables"))
        if (cJSON_IsString(name))
            stream_add_table(stream, name->valuestring);
    CONFIG_EACH (name, json_get(params, "ops"))
        if (cJSON_IsString(name))
            TRY(stream_add_op(stream, name->valuestring));
    TRY(stream_attach(stream, source));
    for (size_t i = 0; i < stream->table_count; i++)
        note_if_absent(call, source, stream->tables[i]);
    return NULL;
}

void tail_handle(struct control_call *call) {
    struct tail *tail = memory_alloc(sizeof *tail);
    tail->call = call;
    tail->resume.run = on_resume;
    tail->readable =
        json_get_flag(call->params, "terminal") && !json_get_flag(call->params, "json");
    tail->color = json_get_flag(call->params, "color");
    call->data = tail;
    call->drained = on_drained;
    call->canceled = on_canceled;
    if (json_get_flag(call->params, "progress"))
        tail->progress = progress_watch(note_progress, tail);
    struct error *error = attach(&tail->stream, call);
    if (error)
        finish(tail, error);
    else if (tail->stream.stage == STREAM_ATTACHED || tail->stream.error)
        pump(&tail->stream);
}
