#include "consumers/subscription/collisions.h"

#include <search.h>

#include "consumers/subscription/naming.h"

enum { MOST_KEYS = 100000 };

struct written {
    uint64_t key;
    uint64_t row;
};

static int compare_keys(const void *a, const void *b) {
    uint64_t left = ((const struct written *)a)->key, right = ((const struct written *)b)->key;
    return (left > right) - (left < right);
}

void collisions_free(struct collisions *collisions) {
    tdestroy(collisions->written, free);
    *collisions = (struct collisions){0};
}

static struct written *find(const struct collisions *collisions, uint64_t key) {
    struct written **found =
        tfind(&(struct written){.key = key}, &collisions->written, compare_keys);
    return found ? *found : NULL;
}

static void note_write(struct collisions *collisions, uint64_t key, struct slice row) {
    struct written *written = find(collisions, key);
    if (!written && collisions->count == MOST_KEYS) {
        collisions->is_incomplete = true;
        return;
    }
    if (!written) {
        written = memory_alloc(sizeof *written);
        written->key = key;
        collisions->count++;
        if (!tsearch(written, &collisions->written, compare_keys))
            abort();
    }
    written->row = slice_hash(row);
}

/* Such a table has REPLICA IDENTITY FULL, so an old row tells which of two it is. */
bool collisions_notice(struct collisions *collisions, const struct event *change,
                       uint64_t started_after) {
    const struct column *key = change->op <= OP_DELETE ? relation_key(change->relation, 1) : NULL;
    if (!key || !key->deferrable)
        return false;
    uint64_t transaction = change->sequence - change->ordinal;
    if (transaction != collisions->transaction) {
        collisions_free(collisions);
        collisions->transaction = transaction;
        collisions->is_incomplete = transaction <= started_after;
    }
    uint64_t from = change->before.data ? key_hash(change->relation, change->before) : 0;
    uint64_t to = change->after.data ? key_hash(change->relation, change->after) : 0;
    const struct written *written = from ? find(collisions, from) : NULL;
    /* A row that came to its key in this transaction may have shared it with an older one. */
    bool collides = written ? from != to || written->row != slice_hash(change->before)
                            : from && from != to && collisions->is_incomplete;
    if (to && (to != from || written))
        note_write(collisions, to, change->after);
    return collides;
}
