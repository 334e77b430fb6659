/* A chunk is a run of encoded events with the relations that they use: the unit that the journal
 * stores, a snapshot hands over, and readers share. Once built it never changes, and any thread may
 * hold a reference. */
#pragma once

#include "pipeline/event/event.h"

/* A chunk is closed once its records are this large. */
enum { CHUNK_BYTES = 256 * 1024 };

struct chunk {
    atomic_size_t references;
    uint64_t first_sequence;
    uint64_t count;
    unsigned ops;               /* an OP_BIT for each op in it */
    struct relations relations; /* in order of id */
    struct buffer records;
};

struct chunk *chunk_retain(struct chunk *chunk);
/* Accepts NULL. */
void chunk_release(struct chunk *chunk);

static inline uint64_t chunk_last_sequence(const struct chunk *chunk) {
    return chunk->first_sequence + chunk->count - 1;
}

/* Builds chunks. A zeroed builder is empty and ready. The relations of one
 * chunk need distinct ids. */
struct chunk_builder {
    struct chunk chunk;
    const struct relation *last_relation;
    uint64_t position; /* of the last transaction put */
};

/* The events that follow belong to `transaction`, from its event number `ordinal`. Every chunk
 * starts with this. */
void chunk_put_transaction(struct chunk_builder *builder, const struct transaction *transaction,
                           uint64_t ordinal);
void chunk_put_event(struct chunk_builder *builder, const struct event *event);
/* Lists a relation, for records that are copied in as they are. */
void chunk_use_relation(struct chunk_builder *builder, struct relation *relation);
/* Moves everything in `from` to the end of `to`. */
void chunk_builder_move(struct chunk_builder *to, struct chunk_builder *from);
/* Hands over what was put, and leaves the builder empty. */
struct chunk *chunk_finish(struct chunk_builder *builder, uint64_t first_sequence);
void chunk_builder_free(struct chunk_builder *builder);

/* Walks a chunk, which it does not retain. */
struct chunk_cursor {
    struct bytes in;
    struct event event;
};

void chunk_cursor_init(struct chunk_cursor *cursor, struct chunk *chunk);
/* Fills `cursor->event`. False at the end, and for malformed bytes, which set `in.failed`. */
bool chunk_next(struct chunk_cursor *cursor);
