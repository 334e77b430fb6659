#include "pipeline/source/snapshot.h"

#include "pipeline/event/mask.h"
#include "pipeline/source/private.h"
#include "runtime/base/clock.h"
#include "runtime/base/fault.h"

enum { QUEUE_CHUNKS = 4 };

struct snapshot {
    struct source_job job;
    struct worker *worker;
    struct interrupt interrupt;
    struct list link; /* in the source's list, until closed */
    struct relations known_tables;
    bool ended;
    struct error *error;

    /* Only the snapshot's thread uses the next four. */
    struct chunk_builder builder;
    struct event row_event;
    struct buffer scratch;
    uint64_t ordinal;

    pthread_mutex_t lock;
    pthread_cond_t has_room;
    struct post *progress; /* NULL once closed */
    bool (*wants)(void *data, const struct relation *relation);
    void *data;
    bool begun;
    struct snapshot_start start;
    struct chunk *queue[QUEUE_CHUNKS];
    size_t taken;
    size_t queued;
    char *waiting;
    uint64_t estimated_rows;
    uint64_t taken_rows;
};

static pthread_mutex_t *lock_of(const struct snapshot *snapshot) {
    return (pthread_mutex_t *)&snapshot->lock;
}

const struct interrupt *snapshot_interrupt(const struct snapshot *snapshot) {
    return &snapshot->interrupt;
}

bool snapshot_wants(const struct snapshot *snapshot, const struct relation *relation) {
    pthread_mutex_lock(lock_of(snapshot));
    bool wanted =
        snapshot->progress && (!snapshot->wants || snapshot->wants(snapshot->data, relation));
    pthread_mutex_unlock(lock_of(snapshot));
    return wanted;
}

void snapshot_waiting(struct snapshot *snapshot, const char *reason) {
    pthread_mutex_lock(&snapshot->lock);
    free(snapshot->waiting);
    snapshot->waiting = text_copy(reason);
    pthread_mutex_unlock(&snapshot->lock);
}

static void unlock_with_progress(struct snapshot *snapshot) {
    if (snapshot->progress)
        loop_post(snapshot->progress);
    pthread_mutex_unlock(&snapshot->lock);
}

/* Marks a table's masked columns. If they have changed since capture last checked them, a value may
 * have moved out from under its mask, so the snapshot fails. */
static struct error *mask_table(const struct snapshot *snapshot, struct relation *table) {
    const cJSON *mask = config_get(snapshot->job.source->entry->config, "mask");
    const struct relation *known =
        relations_find(&snapshot->known_tables, table->schema, table->table);
    if (known && mask_names_table(mask, table) && !relation_extends(table, known))
        return error_new(ERROR_UNAVAILABLE,
                         "the columns of the masked table %s have changed; the source will ask for "
                         "`moontail source accept`",
                         table->name);
    for (size_t i = 0; !known && i < snapshot->known_tables.count; i++) {
        const struct relation *other = snapshot->known_tables.items[i];
        if (mask_names_table(mask, other) && relation_extends(table, other))
            return error_new(ERROR_UNAVAILABLE,
                             "%s may be the masked table %s under a new name; try again once the "
                             "source has seen it",
                             table->name, other->name);
    }
    return mask_mark(mask, table);
}

struct error *snapshot_begin(struct snapshot *snapshot, uint64_t cutoff,
                             const struct relations *tables, uint64_t estimated_rows) {
    for (size_t i = 0; i < tables->count; i++) {
        tables->items[i]->id = (uint32_t)i + 1;
        TRY(mask_table(snapshot, tables->items[i]));
    }
    pthread_mutex_lock(&snapshot->lock);
    snapshot->start.point.cutoff = cutoff;
    snapshot->start.time_us = clock_wall_us();
    snapshot->estimated_rows = estimated_rows;
    snapshot->begun = true;
    unlock_with_progress(snapshot);
    return NULL;
}

static struct error *hand_over(struct snapshot *snapshot) {
    if (FAULT(snapshot_chunk))
        return error_new(ERROR_UNAVAILABLE, "fault point snapshot_chunk");
    pthread_mutex_lock(&snapshot->lock);
    while (snapshot->progress && snapshot->queued - snapshot->taken == QUEUE_CHUNKS)
        pthread_cond_wait(&snapshot->has_room, &snapshot->lock);
    bool closed = !snapshot->progress;
    if (!closed)
        snapshot->queue[snapshot->queued++ % QUEUE_CHUNKS] =
            chunk_finish(&snapshot->builder, snapshot->start.point.sequence);
    unlock_with_progress(snapshot);
    return closed ? error_new(ERROR_CANCELED, "the snapshot was called off") : NULL;
}

struct error *snapshot_row(struct snapshot *snapshot, struct relation *relation, struct slice row) {
    struct chunk_builder *builder = &snapshot->builder;
    if (!builder->chunk.count) {
        struct transaction whole = {.position = snapshot->start.point.cutoff,
                                    .time_us = snapshot->start.time_us};
        chunk_put_transaction(builder, &whole, snapshot->ordinal);
    }
    struct event *event = &snapshot->row_event;
    event->relation = relation;
    event->after = row;
    event->is_spent = true;
    mask_event(event, &snapshot->scratch);
    chunk_put_event(builder, event);
    snapshot->ordinal++;
    return builder->chunk.records.size >= CHUNK_BYTES ? hand_over(snapshot) : NULL;
}

static struct error *take_snapshot(struct source_job *job) {
    struct snapshot *snapshot = CONTAINER_OF(job, struct snapshot, job);
    TRY(job->source->driver->snapshot(job->source->self, snapshot));
    return snapshot->builder.chunk.count ? hand_over(snapshot) : NULL;
}

static void snapshot_free(struct snapshot *snapshot) {
    for (size_t i = snapshot->taken; i < snapshot->queued; i++)
        chunk_release(snapshot->queue[i % QUEUE_CHUNKS]);
    chunk_builder_free(&snapshot->builder);
    buffer_free(&snapshot->scratch);
    relations_free(&snapshot->known_tables);
    error_free(snapshot->error);
    free(snapshot->waiting);
    interrupt_free(&snapshot->interrupt);
    pthread_cond_destroy(&snapshot->has_room);
    pthread_mutex_destroy(&snapshot->lock);
    free(snapshot);
}

static void on_ended(struct source_job *job, struct error *error) {
    struct snapshot *snapshot = CONTAINER_OF(job, struct snapshot, job);
    worker_destroy(snapshot->worker);
    snapshot->ended = true;
    snapshot->error = error_wrap(error, "the snapshot failed");
    if (snapshot->progress)
        loop_post(snapshot->progress);
    else
        snapshot_free(snapshot);
}

struct error *snapshot_open(struct source *source,
                            bool (*wants)(void *data, const struct relation *relation), void *data,
                            struct post *progress, struct snapshot **opened) {
    TRY(source_check_running(source));
    TRY(admission_enter_snapshot(&source->admission));
    struct snapshot *snapshot = memory_alloc(sizeof *snapshot);
    pthread_mutex_init(&snapshot->lock, NULL);
    pthread_cond_init(&snapshot->has_room, NULL);
    struct error *error = interrupt_init(&snapshot->interrupt);
    if (error) {
        admission_leave_snapshot(&source->admission);
        snapshot_free(snapshot);
        return error;
    }
    snapshot->row_event.op = OP_SNAPSHOT;
    snapshot->progress = progress;
    snapshot->wants = wants;
    snapshot->data = data;
    snapshot->start.point.sequence = source_head(source);
    relations_add_all(&snapshot->known_tables, &source->tables);
    list_append(&source->snapshots, &snapshot->link);
    snapshot->worker = worker_create("snapshot");
    snapshot->job = (struct source_job){.work = take_snapshot, .done = on_ended};
    source_submit(source, snapshot->worker, &snapshot->job);
    *opened = snapshot;
    return NULL;
}

void snapshot_close(struct snapshot *snapshot) {
    if (!snapshot)
        return;
    admission_leave_snapshot(&snapshot->job.source->admission);
    list_remove(&snapshot->link);
    pthread_mutex_lock(&snapshot->lock);
    snapshot->progress = NULL;
    pthread_cond_signal(&snapshot->has_room);
    pthread_mutex_unlock(&snapshot->lock);
    interrupt_raise(&snapshot->interrupt);
    if (snapshot->ended)
        snapshot_free(snapshot);
}

const struct snapshot_start *snapshot_started(struct snapshot *snapshot) {
    pthread_mutex_lock(&snapshot->lock);
    bool begun = snapshot->begun;
    pthread_mutex_unlock(&snapshot->lock);
    return begun ? &snapshot->start : NULL;
}

struct chunk *snapshot_take(struct snapshot *snapshot) {
    struct chunk *chunk = NULL;
    pthread_mutex_lock(&snapshot->lock);
    if (snapshot->taken < snapshot->queued) {
        chunk = snapshot->queue[snapshot->taken++ % QUEUE_CHUNKS];
        snapshot->taken_rows += chunk->count;
        pthread_cond_signal(&snapshot->has_room);
    }
    pthread_mutex_unlock(&snapshot->lock);
    return chunk;
}

bool snapshot_ended(const struct snapshot *snapshot, const struct error **error) {
    *error = snapshot->error;
    return snapshot->ended;
}

void snapshots_write_status(struct list *snapshots, struct json_writer *json) {
    LIST_EACH (link, snapshots) {
        struct snapshot *snapshot = CONTAINER_OF(link, struct snapshot, link);
        pthread_mutex_lock(&snapshot->lock);
        int64_t elapsed_us = clock_wall_us() - snapshot->start.time_us;
        int64_t rows = (int64_t)snapshot->taken_rows;
        json_open(json, '{');
        json_integer_field(json, "rows", rows);
        json_integer_field(json, "estimated_rows", (int64_t)snapshot->estimated_rows);
        json_integer_field(json, "rate", elapsed_us > 0 ? rows * 1000000 / elapsed_us : 0);
        json_text_field(json, "waiting", snapshot->waiting);
        json_close(json, '}');
        pthread_mutex_unlock(&snapshot->lock);
    }
}
