/* Sums of row hashes, in buckets that the hash picks. One side's rows are added and the other's are
 * taken away, in any order, so a bucket that does not end at zero holds a row that differs. */
#pragma once

#include "data/value/relation.h"
#include "data/value/value.h"

enum { DIGEST_BUCKETS = 1 << 16 };

struct digest {
    uint64_t sums[DIGEST_BUCKETS];
    size_t nonzero_buckets; /* how many are not zero */
};

/* A bit for each of the first 64 columns that is in the table's key. */
uint64_t digest_key(const struct relation *table);
/* Values that a copy stores alike hash alike: a boolean as 0 or 1, and JSON or a mask as text. The
 * columns of `key` alone pick the bucket, so a row that is being updated stays in one. */
uint64_t digest_hash(struct slice row, uint64_t key);
void digest_add(struct digest *digest, uint64_t hash);
void digest_remove(struct digest *digest, uint64_t hash);
/* Whether a row with this hash may be one that differs. */
bool digest_differs(const struct digest *digest, uint64_t hash);
