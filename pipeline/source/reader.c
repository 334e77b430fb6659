#include "pipeline/source/reader.h"

#include "pipeline/source/private.h"
#include "pipeline/source/snapshot.h"
#include "runtime/base/map.h"

enum {
    /* How many chunks one call may pass over before it lets the loop do something else. */
    CHUNKS_AT_A_TIME = 16,
};

/* A chunk on its way from the disk. The readers that ask for it meanwhile share it, so one commit
 * that wakes many of them costs one copy. It outlives readers that close first. */
struct load {
    struct source_job job;
    struct list link;
    struct list readers; /* that wait for it */
    size_t references;   /* of the job and the readers */
    uint64_t after;
    bool done;
    struct chunk *chunk;
    struct error *error;
};

struct reader {
    struct source *source; /* NULL once it has gone */
    struct reader_options options;
    struct list link;
    struct read_point point;
    struct error *error;

    struct chunk *chunk;
    struct chunk_cursor cursor;
    struct load *load;
    struct list load_link;

    struct snapshot *snapshot;
    bool snapshot_announced;
    struct event marker;

    bool is_waiting; /* it found nothing, and has not been woken since */
    struct list waiting_link;
    struct post wake;

    struct map_cache wanted; /* what `options.wants` has said, by the relation's serial */
};

static struct list loads; /* under way */

static void wake(struct reader *reader) {
    if (!reader->is_waiting)
        return;
    reader->is_waiting = false;
    list_remove(&reader->waiting_link);
    reader->options.wake(reader->options.data);
}

static void on_wake(struct post *post) {
    wake(CONTAINER_OF(post, struct reader, wake));
}

static void release_load(struct load *load) {
    if (--load->references)
        return;
    chunk_release(load->chunk);
    error_free(load->error);
    free(load);
}

static struct error *load_chunk(struct source_job *job) {
    struct load *load = CONTAINER_OF(job, struct load, job);
    return archive_load(&job->source->archive, load->after, &load->chunk);
}

static void on_loaded(struct source_job *job, struct error *error) {
    struct load *load = CONTAINER_OF(job, struct load, job);
    load->done = true;
    load->error = error;
    list_remove(&load->link);
    for (struct list *link; (link = list_pop(&load->readers));)
        wake(CONTAINER_OF(link, struct reader, load_link));
    release_load(load);
}

static struct load *load_of(struct source *source, uint64_t after) {
    LIST_EACH (link, &loads) {
        struct load *load = CONTAINER_OF(link, struct load, link);
        if (load->job.source == source && load->after == after)
            return load;
    }
    struct load *load = memory_alloc(sizeof *load);
    *load = (struct load){
        .job = {.work = load_chunk, .done = on_loaded}, .references = 1, .after = after};
    list_append(&loads, &load->link);
    source_submit(source, source->disk_worker, &load->job);
    return load;
}

static void start_load(struct reader *reader, uint64_t after) {
    reader->load = load_of(reader->source, after);
    reader->load->references++;
    list_append(&reader->load->readers, &reader->load_link);
}

static void drop_load(struct reader *reader) {
    list_remove(&reader->load_link);
    if (reader->load)
        release_load(reader->load);
    reader->load = NULL;
}

static bool wants_relation(struct reader *reader, const struct relation *relation) {
    if (!reader->options.wants)
        return true;
    bool *wanted = map_cache_find(&reader->wanted, relation->serial);
    if (!wanted) {
        wanted = map_cache_add(&reader->wanted, relation->serial, sizeof *wanted);
        *wanted = reader->options.wants(reader->options.data, relation);
    }
    return *wanted;
}

static bool wants_chunk(struct reader *reader, const struct chunk *chunk) {
    if (chunk->ops & (OP_BIT(OP_GAP) | (reader->options.ops & OP_BIT(OP_MESSAGE))))
        return true;
    if (chunk->ops & reader->options.ops)
        for (size_t i = 0; i < chunk->relations.count; i++)
            if (wants_relation(reader, chunk->relations.items[i]))
                return true;
    return false;
}

/* Moves the read point past an event of the journal, and returns whether the reader's owner is to
 * get that event. */
static bool passes(struct reader *reader, const struct event *event) {
    if (event->sequence <= reader->point.sequence)
        return false;
    reader->point.sequence = event->sequence;
    if (event->op != OP_GAP && event->transaction.position < reader->point.cutoff)
        return false;
    reader->point.cutoff = 0;
    if (event->op == OP_GAP)
        return true;
    return reader->options.ops & OP_BIT(event->op) &&
           (event->op == OP_MESSAGE || wants_relation(reader, event->relation) ||
            (event->previous && wants_relation(reader, event->previous)));
}

/* Returns the chunk after the read point if it is cached or has been loaded. Otherwise it makes
 * sure that a load is under way, and returns NULL. */
static struct chunk *take_chunk(struct reader *reader) {
    struct journal *journal = &reader->source->journal;
    struct chunk *chunk = NULL;
    if (reader->point.sequence < journal->tail) {
        reader->error = journal_expired(journal);
    } else if (!reader->load) {
        chunk = journal_cached(journal, reader->point.sequence);
        if (!chunk)
            start_load(reader, reader->point.sequence);
    } else if (reader->load->done) {
        chunk = reader->load->chunk ? chunk_retain(reader->load->chunk) : NULL;
        reader->error = error_copy(reader->load->error);
        drop_load(reader);
    }
    return chunk;
}

static void read_ahead(struct reader *reader, const struct chunk *chunk) {
    struct journal *journal = &reader->source->journal;
    uint64_t last = chunk_last_sequence(chunk);
    size_t allowed = reader->options.read_ahead_bytes;
    if (last >= journal->head || (allowed && allowed < 2 * (size_t)CHUNK_BYTES))
        return;
    struct chunk *next = journal_cached(journal, last);
    if (!next)
        start_load(reader, last);
    chunk_release(next);
}

static void set_chunk(struct reader *reader, struct chunk *chunk) {
    chunk_release(reader->chunk);
    reader->chunk = chunk;
    if (chunk)
        chunk_cursor_init(&reader->cursor, chunk);
}

/* Finds the next chunk that may hold a wanted event. Otherwise it arranges to be woken. */
static bool advance_in_journal(struct reader *reader, int *budget) {
    struct source *source = reader->source;
    while (reader->point.sequence < source->journal.head) {
        if (--*budget < 0) {
            loop_post(&reader->wake);
            return false;
        }
        struct chunk *chunk = take_chunk(reader);
        if (!chunk)
            return false;
        read_ahead(reader, chunk);
        if (wants_chunk(reader, chunk)) {
            set_chunk(reader, chunk);
            return true;
        }
        reader->point.sequence = chunk_last_sequence(chunk);
        chunk_release(chunk);
    }
    if (list_empty(&reader->waiting_link))
        list_append(&source->waiting_readers, &reader->waiting_link);
    return false;
}

static const struct event *snapshot_marker(struct reader *reader, enum op op,
                                           const struct snapshot_start *start) {
    reader->marker = (struct event){
        .op = op,
        .sequence = start->point.sequence,
        .transaction = {.position = start->point.cutoff, .time_us = start->time_us},
    };
    return &reader->marker;
}

/* Gives one of the snapshot's two markers, or else moves to its next chunk if there is one. */
static const struct event *advance_in_snapshot(struct reader *reader) {
    const struct error *error;
    bool ended = snapshot_ended(reader->snapshot, &error);
    const struct snapshot_start *start = snapshot_started(reader->snapshot);
    reader->error = error_copy(error);
    if (error || !start)
        return NULL;
    if (!reader->snapshot_announced) {
        reader->snapshot_announced = true;
        reader->point = start->point;
        return snapshot_marker(reader, OP_SNAPSHOT_BEGIN, start);
    }
    set_chunk(reader, snapshot_take(reader->snapshot));
    if (reader->chunk || !ended)
        return NULL;
    const struct event *end = snapshot_marker(reader, OP_SNAPSHOT_END, start);
    snapshot_close(reader->snapshot);
    reader->snapshot = NULL;
    return end;
}

const struct event *reader_next(struct reader *reader) {
    for (int budget = CHUNKS_AT_A_TIME; !reader->error;) {
        if (reader->chunk) {
            while (chunk_next(&reader->cursor))
                if (reader->snapshot || passes(reader, &reader->cursor.event))
                    return &reader->cursor.event;
            if (reader->cursor.in.failed)
                reader->error = error_new(ERROR_INTERNAL, "a chunk of events is malformed");
            set_chunk(reader, NULL);
        } else if (reader->snapshot) {
            const struct event *marker = advance_in_snapshot(reader);
            if (marker)
                return marker;
            if (!reader->chunk)
                break;
        } else if (!advance_in_journal(reader, &budget)) {
            break;
        }
    }
    reader->is_waiting = !reader->error;
    return NULL;
}

/* Whether to wake the reader's owner now that the journal has grown. With
 * `sleeps_through_filtered`, chunks that hold nothing for it are skipped here, and it is not woken
 * for them. */
static bool has_news(struct reader *reader) {
    if (!reader->options.sleeps_through_filtered)
        return true;
    int budget = CHUNKS_AT_A_TIME;
    return reader->chunk || advance_in_journal(reader, &budget) || reader->error;
}

void readers_wake(struct source *source) {
    struct list due = {0};
    list_move(&due, &source->waiting_readers);
    for (struct list *link; (link = list_pop(&due));) {
        struct reader *reader = CONTAINER_OF(link, struct reader, waiting_link);
        if (!reader->is_waiting)
            continue;
        if (reader->point.sequence >= source->journal.head)
            list_append(&source->waiting_readers, link);
        else if (has_news(reader))
            wake(reader);
    }
}

static void detach(struct reader *reader) {
    list_remove(&reader->link);
    list_remove(&reader->waiting_link);
    drop_load(reader);
    snapshot_close(reader->snapshot);
    reader->snapshot = NULL;
    reader->source = NULL;
}

void readers_detach(struct source *source) {
    LIST_EACH (link, &source->readers) {
        struct reader *reader = CONTAINER_OF(link, struct reader, link);
        if (!reader->error)
            reader->error = source_gone(source);
        detach(reader);
        loop_post(&reader->wake);
    }
}

struct error *reader_open(struct source *source, const struct reader_options *options,
                          struct reader **opened) {
    TRY(source_check_open(source));
    struct reader *reader = memory_alloc(sizeof *reader);
    reader->source = source;
    reader->options = *options;
    reader->point = options->start;
    reader->wake.run = on_wake;
    struct error *error = options->snapshot ? snapshot_open(source, options->wants, options->data,
                                                            &reader->wake, &reader->snapshot)
                                            : NULL;
    if (error) {
        free(reader);
        return error;
    }
    list_append(&source->readers, &reader->link);
    *opened = reader;
    return NULL;
}

void reader_close(struct reader *reader) {
    if (!reader)
        return;
    detach(reader);
    loop_unpost(&reader->wake);
    chunk_release(reader->chunk);
    map_cache_clear(&reader->wanted);
    error_free(reader->error);
    free(reader);
}

struct source *reader_source(const struct reader *reader) {
    return reader->source;
}

const struct error *reader_error(const struct reader *reader) {
    return reader->error;
}

struct read_point reader_point(const struct reader *reader) {
    return reader->point;
}

bool reader_caught_up(const struct reader *reader) {
    return reader->source && !reader->snapshot &&
           reader->point.sequence >= reader->source->journal.head;
}

struct error *reader_gap_error(const struct origin *origin, const struct event *gap) {
    char text[CURSOR_TEXT_SIZE];
    cursor_format(text, cursor_of_event(origin->journal, gap));
    struct error *error = error_new(
        ERROR_CONFLICT,
        "%s has a gap here, and changes may be missing: %.*s; once it runs again (after "
        "`moontail source reset %s`, if it is faulted), take a new snapshot, or go on "
        "from the cursor %s",
        origin->source_id, (int)gap->after.size, gap->after.data, origin->source_id, text);
    return error_with(error_with_code(error, "GAP"), "cursor", text);
}
