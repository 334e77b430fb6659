/* Sums of row hashes, in buckets that the hash picks. One side's rows are added and the other's are
 * taken away, in any order, so a bucket that does not end at zero holds a row that differs. */
#pragma once

#include "modules/value/value.h"

enum { DIGEST_BUCKETS = 1 << 16 };

struct digest {
    uint64_t sums[DIGEST_BUCKETS];
    size_t uneven; /* how many are not zero */
};

/* Values that a copy stores alike hash alike: a boolean as 0 or 1, and JSON or a mask as text. */
uint64_t digest_hash(struct slice row);
void digest_add(struct digest *digest, uint64_t hash);
void digest_remove(struct digest *digest, uint64_t hash);
/* Whether a row with this hash may be one that differs. */
bool digest_differs(const struct digest *digest, uint64_t hash);
