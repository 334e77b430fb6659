/* A message set is a run of messages that were read together: their events, and where each came
 * from. */
#pragma once

#include "pipeline/event/chunk.h"
#include "runtime/base/list.h"

struct receipt {
    const char *topic; /* the member's decoder owns it */
    int32_t partition;
    bool has_event; /* a tombstone has none, and still needs its offset committed */
    int64_t offset;
    uint64_t sequence; /* its event's: the same for the same message, in any process */
};

struct message_set {
    struct list link;
    struct chunk *chunk;
    struct chunk_cursor cursor;
    struct receipt *receipts;
    size_t count;
    size_t given;   /* so many receipts are passed, by the subscription's reading… */
    size_t handled; /* …and by its handling */
};

static inline void message_set_free(struct message_set *set) {
    list_remove(&set->link);
    chunk_release(set->chunk);
    free(set->receipts);
    free(set);
}
