#include "pipeline/stream/stream.h"

#include "pipeline/event/chunk.h"
#include "pipeline/event/table_change.h"
#include "pipeline/source/admission.h"

/* A search for the start. It outlives a stream that detaches first, and always ends before its
 * source does. */
struct stream_search {
    struct stream *stream;
    struct source *source;
};

void stream_add_table(struct stream *stream, const char *name) {
    stream->tables = memory_resize(stream->tables, stream->table_count + 1, sizeof(char *));
    stream->tables[stream->table_count++] = text_copy(name);
}

static bool wants_table(void *data, const struct relation *relation) {
    const struct stream *stream = data;
    for (size_t i = 0; i < stream->table_count; i++)
        if (relation_matches(relation, stream->tables[i]))
            return true;
    return false;
}

static void release(struct stream *stream) {
    struct source *source = stream->reader ? reader_source(stream->reader) : NULL;
    if (stream->search) {
        source = stream->search->source;
        stream->search->stream = NULL;
    }
    if (source)
        admission_leave(source_admission(source), stream->max_bytes);
    reader_close(stream->reader);
    stream->reader = NULL;
    stream->search = NULL;
    chunk_release(stream->held.chunk);
    stream->held.chunk = NULL;
    stream->is_holding = false;
    stream->ahead = NULL;
}

struct error *stream_add_op(struct stream *stream, const char *name) {
    const unsigned named = OPS_CHANGES | OP_BIT(OP_SCHEMA) | OP_BIT(OP_MESSAGE);
    for (int op = OP_INSERT; op <= OP_MESSAGE; op++) {
        if (OP_BIT(op) & named && strcmp(name, op_name(op)) == 0) {
            stream->ops |= OP_BIT(op);
            return NULL;
        }
    }
    return error_new(ERROR_INVALID,
                     "%s is not one of insert, update, delete, truncate, schema and message", name);
}

/* A schema event can report that changes of its table were missed. A stream that does not get
 * schema events would never learn of that, so for it such an event counts as a gap. */
static bool is_gap(const struct stream *stream, const struct event *event) {
    if (event->op != OP_SCHEMA || stream->ops & OP_BIT(OP_SCHEMA))
        return event->op == OP_GAP;
    struct table_change change = table_change_of(event);
    return change.rows == ROWS_UNKNOWN && !change.lossless;
}

static bool is_passed_over(const struct stream *stream, const struct event *event) {
    if (is_gap(stream, event))
        return stream->passes_gaps;
    return event->op == OP_SNAPSHOT_END ||
           (event->op == OP_SCHEMA && !(stream->ops & OP_BIT(OP_SCHEMA)));
}

static struct error *gap_error(const struct stream *stream, const struct event *event) {
    if (event->op == OP_GAP)
        return reader_gap_error(&stream->origin, event);
    struct slice reason = table_change_of(event).reason;
    char *text = text_format("%s: %.*s", event->relation->name, (int)reason.size, reason.data);
    struct event gap = *event;
    gap.after = slice_of(text);
    struct error *error = reader_gap_error(&stream->origin, &gap);
    free(text);
    return error;
}

static const struct event *peek(struct stream *stream) {
    while (!stream->ahead && stream->reader) {
        const struct event *event = reader_next(stream->reader);
        if (!event)
            break;
        stream->ahead = is_passed_over(stream, event) ? NULL : event;
    }
    return stream->ahead;
}

static void hold(struct stream *stream, const struct event *event) {
    if (stream->held.chunk != event->chunk) {
        chunk_release(stream->held.chunk);
        chunk_retain(event->chunk);
    }
    stream->held = *event;
    stream->is_holding = true;
}

/* Gives the held change once it is known whether it ends its transaction. The journal shows only
 * whole transactions, so a reader that has caught up is at the end of one. Otherwise this waits
 * only for the next chunk to be loaded, and never for a commit. */
static const struct event *give_held(struct stream *stream) {
    struct event *held = &stream->held;
    const struct event *next = peek(stream);
    bool is_last = !next && reader_caught_up(stream->reader);
    if (!next && !is_last && !reader_error(stream->reader))
        return NULL;
    held->ends_transaction = next ? next->sequence - next->ordinal > held->sequence : is_last;
    stream->is_holding = false;
    return held;
}

const struct event *stream_next(struct stream *stream) {
    if (stream->is_holding)
        return give_held(stream);
    const struct event *event = peek(stream);
    stream->ahead = NULL;
    if (event && event->in_snapshot)
        return event;
    if (event && !is_gap(stream, event)) {
        hold(stream, event);
        return give_held(stream);
    }
    chunk_release(stream->held.chunk);
    stream->held.chunk = NULL;
    if (event)
        stream->error = gap_error(stream, event);
    else if (stream->reader)
        stream->error = error_copy(reader_error(stream->reader));
    if (stream->error)
        release(stream);
    return NULL;
}

/* A stream that begins with a snapshot counts as attached once the snapshot's instant is fixed. The
 * reader's first event, OP_SNAPSHOT_BEGIN, signals that, and is dropped here. */
static void await_snapshot(struct stream *stream) {
    if (reader_next(stream->reader))
        stream->stage = STREAM_ATTACHED;
    else if ((stream->error = error_copy(reader_error(stream->reader))))
        release(stream);
}

static void on_wake(void *data) {
    struct stream *stream = data;
    if (stream->stage == STREAM_ATTACHING)
        await_snapshot(stream);
    if (stream->stage == STREAM_ATTACHED || stream->error)
        stream->wake(stream);
}

/* The caller has passed admission_enter. If the reader cannot be opened, this gives that capacity
 * back. */
static struct error *open_reader(struct stream *stream, struct source *source,
                                 struct read_point start, bool snapshot) {
    struct reader_options options = {
        .start = start,
        .snapshot = snapshot,
        .ops = stream->ops | OP_BIT(OP_SCHEMA),
        .wants = stream->table_count ? wants_table : NULL,
        .wake = on_wake,
        .data = stream,
        .sleeps_through_filtered = true,
        .read_ahead_bytes = (size_t)stream->max_bytes,
    };
    struct error *error = reader_open(source, &options, &stream->reader);
    if (error) {
        admission_leave(source_admission(source), stream->max_bytes);
        return error;
    }
    stream->stage = snapshot ? STREAM_ATTACHING : STREAM_ATTACHED;
    if (snapshot)
        await_snapshot(stream);
    return NULL;
}

static void on_found(void *data, struct error *error, struct read_point start) {
    struct stream_search *search = data;
    struct stream *stream = search->stream;
    if (!stream) {
        error_free(error);
    } else if (error) {
        stream->error = error;
        release(stream);
    } else {
        stream->search = NULL;
        stream->error = open_reader(stream, search->source, start, false);
    }
    free(search);
    if (stream)
        stream->wake(stream);
}

static struct error *read_cursor(const struct stream *stream, struct source *source,
                                 struct cursor *cursor) {
    if (!source_traits(source)->resumable)
        return error_new(ERROR_INVALID, "%s is temporary, so a stream cannot resume on it",
                         source_entry(source)->id);
    if (!cursor_parse(slice_of(stream->after), cursor))
        return error_new(ERROR_INVALID, "the cursor is malformed");
    TRY(source_check_open(source));
    return source_parse_cursor(source, slice_of(stream->after), cursor);
}

struct error *stream_check_cursor(const struct stream *stream, struct source *source) {
    struct error *error = stream->after ? read_cursor(stream, source, &(struct cursor){0}) : NULL;
    if (!error || error->kind != ERROR_UNAVAILABLE)
        return error;
    error_free(error);
    return NULL;
}

struct error *stream_attach(struct stream *stream, struct source *source) {
    TRY(source_check_open(source));
    struct cursor cursor = {.in_snapshot = stream->snapshot && !stream->has_since};
    if (stream->after)
        TRY(read_cursor(stream, source, &cursor));
    else if (!stream->has_since)
        TRY(source_check_running(source));
    TRY(admission_enter(source_admission(source), stream->max_bytes));
    stream->origin = *source_origin(source);
    stream->origin.source_id = stream->source_id;
    if (stream->after || cursor.in_snapshot)
        return open_reader(stream, source,
                           (struct read_point){cursor.sequence - (cursor.part != 0), 0},
                           cursor.in_snapshot);

    stream->stage = STREAM_ATTACHING;
    stream->search = memory_alloc(sizeof *stream->search);
    *stream->search = (struct stream_search){stream, source};
    if (stream->has_since)
        source_find_time(source, stream->since_us, on_found, stream->search);
    else
        source_find_now(source, on_found, stream->search);
    return NULL;
}

void stream_detach(struct stream *stream) {
    release(stream);
    error_free(stream->error);
    stream->error = NULL;
    stream->stage = STREAM_IDLE;
}

void stream_free(struct stream *stream) {
    stream_detach(stream);
    for (size_t i = 0; i < stream->table_count; i++)
        free(stream->tables[i]);
    free(stream->tables);
    free(stream->after);
    free(stream->source_id);
    *stream = (struct stream){0};
}
