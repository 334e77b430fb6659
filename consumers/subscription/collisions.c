#include "consumers/subscription/collisions.h"

#include "consumers/subscription/naming.h"

enum { MOST_KEYS = 100000 };

void collisions_free(struct collisions *collisions) {
    map_clear(&collisions->written);
    *collisions = (struct collisions){0};
}

static void note_write(struct collisions *collisions, uint64_t key, struct slice row) {
    struct map *written = &collisions->written;
    if (map_count(written) == MOST_KEYS && !map_find_number(written, key))
        collisions->is_incomplete = true;
    else
        *(uint64_t *)map_put_number(written, key, sizeof(uint64_t)) = slice_hash(row);
}

/* A table with a deferrable key has REPLICA IDENTITY FULL. When two rows share a key, the old row
 * of a change therefore shows which of them it is about. */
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
    const uint64_t *written = from ? map_find_number(&collisions->written, from) : NULL;
    /* A row that came to its key in this transaction may have shared it with an older one. */
    bool collides = written ? from != to || *written != slice_hash(change->before)
                            : from && from != to && collisions->is_incomplete;
    if (to && (to != from || written))
        note_write(collisions, to, change->after);
    return collides;
}
