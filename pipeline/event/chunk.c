/* A chunk's records:
 *
 *   transaction = 0x80, varint position, varint xid, zigzag time, varint ordinal, sized context
 *   event       = byte: op | HAS_* flags
 *                 varint relation id             unless it is a gap or a message
 *                 varint previous relation id    with HAS_PREVIOUS
 *                 zigzag (position - lsn)        with HAS_LSN
 *                 sized row                      with HAS_BEFORE
 *                 sized row                      with HAS_AFTER
 *                 sized table change             with HAS_CHANGE
 *                 sized message                  if it is one
 *
 * A schema event has no rows or lsn, and uses the bits of their flags for its own. */
#include "pipeline/event/chunk.h"

#include "pipeline/event/message.h"
#include "runtime/base/sorted.h"

enum {
    TRANSACTION = 0x80,
    OP_MASK = 0x0f,
    HAS_BEFORE = 0x10,
    HAS_AFTER = 0x20,
    HAS_LSN = 0x40,
    HAS_PREVIOUS = HAS_BEFORE,
    WAS_DROPPED = HAS_AFTER,
    HAS_CHANGE = HAS_LSN,
    CHUNK_SPARE_BYTES = 64, /* for the trailer that the journal adds */
    FULL_CAPACITY = CHUNK_BYTES + CHUNK_BYTES / 8,
};

struct chunk *chunk_retain(struct chunk *chunk) {
    chunk->references++;
    return chunk;
}

static void free_contents(struct chunk *chunk) {
    relations_free(&chunk->relations);
    buffer_free(&chunk->records);
}

void chunk_release(struct chunk *chunk) {
    if (!chunk || --chunk->references)
        return;
    free_contents(chunk);
    free(chunk);
}

static bool has_lower_id(const void *relation, const void *id) {
    return (*(struct relation *const *)relation)->id < *(const uint64_t *)id;
}

/* The index of the first relation whose id is not below `id`. */
static size_t index_of(const struct relations *relations, uint64_t id) {
    return sorted_count_before(relations->items, relations->count, sizeof *relations->items, &id,
                               has_lower_id);
}

void chunk_use_relation(struct chunk_builder *builder, struct relation *relation) {
    if (relation == builder->last_relation)
        return;
    struct relations *used = &builder->chunk.relations;
    size_t index = index_of(used, relation->id);
    if (index == used->count || used->items[index]->id != relation->id) {
        relations_add(used, relation);
        memmove(used->items + index + 1, used->items + index,
                (used->count - 1 - index) * sizeof(struct relation *));
        used->items[index] = relation;
    }
    builder->last_relation = used->items[index];
}

void chunk_put_transaction(struct chunk_builder *builder, const struct transaction *transaction,
                           uint64_t ordinal) {
    struct buffer *out = &builder->chunk.records;
    buffer_put_byte(out, TRANSACTION);
    bytes_put_varint(out, transaction->position);
    bytes_put_varint(out, transaction->xid);
    bytes_put_signed(out, transaction->time_us);
    bytes_put_varint(out, ordinal);
    bytes_put_sized(out, transaction->context);
    builder->position = transaction->position;
}

static void put_relation(struct chunk_builder *builder, struct relation *relation) {
    if (!relation)
        return;
    chunk_use_relation(builder, relation);
    bytes_put_varint(&builder->chunk.records, relation->id);
}

/* Once the records pass an eighth of a chunk, this allocates a full chunk's capacity at once. A
 * buffer that grew by doubling would overshoot, and chunk_finish would shrink it. That fragments
 * the heap, since the freed part is too small for the next chunk. */
static void expect_full(struct buffer *records) {
    if (records->size < CHUNK_BYTES / 8 || records->capacity >= FULL_CAPACITY)
        return;
    records->capacity = FULL_CAPACITY;
    records->data = memory_resize(records->data, records->capacity, 1);
}

static void put_row(struct buffer *out, const struct event *event, struct slice row) {
    bytes_put_varint(out, row.size);
    if (event->is_spent)
        buffer_put_spent(out, row);
    else
        buffer_put(out, row.data, row.size);
}

void chunk_put_event(struct chunk_builder *builder, const struct event *event) {
    struct buffer *out = &builder->chunk.records;
    expect_full(out);
    buffer_put_byte(out, (int)event->op | (event->before.data ? HAS_BEFORE : 0) |
                             (event->after.data ? HAS_AFTER : 0) | (event->lsn ? HAS_LSN : 0) |
                             (event->previous ? HAS_PREVIOUS : 0) |
                             (event->dropped ? WAS_DROPPED : 0) |
                             (event->op == OP_SCHEMA && event->change.data ? HAS_CHANGE : 0));
    if (event->op != OP_MESSAGE)
        put_relation(builder, event->relation);
    put_relation(builder, event->previous);
    if (event->lsn)
        bytes_put_signed(out, (int64_t)(builder->position - event->lsn));
    if (event->before.data)
        put_row(out, event, event->before);
    if (event->after.data)
        put_row(out, event, event->after);
    if (event->change.data)
        bytes_put_sized(out, event->change);
    builder->chunk.ops |= OP_BIT(event->op);
    builder->chunk.count++;
}

void chunk_builder_move(struct chunk_builder *to, struct chunk_builder *from) {
    if (to->chunk.records.size == 0) {
        struct buffer spare = to->chunk.records;
        to->chunk.records = from->chunk.records;
        from->chunk.records = spare;
    } else {
        expect_full(&to->chunk.records);
        buffer_put(&to->chunk.records, from->chunk.records.data, from->chunk.records.size);
    }
    for (size_t i = 0; i < from->chunk.relations.count; i++)
        chunk_use_relation(to, from->chunk.relations.items[i]);
    to->chunk.count += from->chunk.count;
    to->chunk.ops |= from->chunk.ops;

    relations_free(&from->chunk.relations);
    buffer_clear(&from->chunk.records);
    *from = (struct chunk_builder){.chunk.records = from->chunk.records};
}

struct chunk *chunk_finish(struct chunk_builder *builder, uint64_t first_sequence) {
    struct chunk *chunk = memory_alloc(sizeof *chunk);
    *chunk = builder->chunk;
    size_t needed = chunk->records.size + CHUNK_SPARE_BYTES;
    if (needed < CHUNK_BYTES || needed > FULL_CAPACITY ||
        chunk->records.capacity != FULL_CAPACITY) {
        chunk->records.capacity = needed;
        chunk->records.data = memory_resize(chunk->records.data, needed, 1);
    }
    chunk->references = 1;
    chunk->first_sequence = first_sequence;
    *builder = (struct chunk_builder){0};
    return chunk;
}

void chunk_builder_free(struct chunk_builder *builder) {
    free_contents(&builder->chunk);
    *builder = (struct chunk_builder){0};
}

void chunk_cursor_init(struct chunk_cursor *cursor, struct chunk *chunk) {
    *cursor = (struct chunk_cursor){
        .in = bytes_of(buffer_slice(&chunk->records)),
        .event = {.chunk = chunk, .sequence = chunk->first_sequence - 1},
    };
}

static struct relation *take_relation(struct chunk_cursor *cursor, struct relation *likely) {
    uint64_t id = bytes_varint(&cursor->in);
    if (likely && likely->id == id)
        return likely;
    const struct relations *used = &cursor->event.chunk->relations;
    size_t index = index_of(used, id);
    if (index < used->count && used->items[index]->id == id)
        return used->items[index];
    bytes_fail(&cursor->in);
    return NULL;
}

static void take_transaction(struct bytes *in, struct event *event) {
    event->transaction.position = bytes_varint(in);
    event->transaction.xid = bytes_varint(in);
    event->transaction.time_us = bytes_signed(in);
    event->ordinal = bytes_varint(in);
    event->transaction.context = bytes_sized(in);
}

bool chunk_next(struct chunk_cursor *cursor) {
    struct bytes *in = &cursor->in;
    struct event *event = &cursor->event;
    if (!bytes_left(in))
        return false;
    event->ordinal++;
    uint8_t head;
    while ((head = bytes_u8(in)) == TRANSACTION) {
        take_transaction(in, event);
        if (!bytes_left(in))
            return false;
    }
    /* The relation of a message is not the chunk's, so its id must not match the next event's. */
    struct relation *likely = event->op == OP_MESSAGE ? NULL : event->relation;
    event->op = head & OP_MASK;
    bool is_message = event->op == OP_MESSAGE;
    if ((event->op > OP_GAP && !is_message) || head & TRANSACTION) {
        bytes_fail(in);
        return false;
    }
    bool is_schema = event->op == OP_SCHEMA;
    event->in_snapshot = event->op == OP_SNAPSHOT;
    event->sequence = event->in_snapshot ? event->chunk->first_sequence : event->sequence + 1;
    event->relation = event->op < OP_GAP ? take_relation(cursor, likely) : NULL;
    event->previous = is_schema && head & HAS_PREVIOUS ? take_relation(cursor, NULL) : NULL;
    event->dropped = is_schema && head & WAS_DROPPED;
    event->change = is_schema && head & HAS_CHANGE ? bytes_sized(in) : (struct slice){0};
    event->lsn =
        !is_schema && head & HAS_LSN ? event->transaction.position - (uint64_t)bytes_signed(in) : 0;
    event->before = !is_schema && head & HAS_BEFORE ? bytes_sized(in) : (struct slice){0};
    event->after = !is_schema && head & HAS_AFTER ? bytes_sized(in) : (struct slice){0};
    if (is_message) {
        event->relation = message_relation();
        event->change = bytes_sized(in);
    }
    return !in->failed;
}
