#include "consumers/verify/digest.h"

/* The finalizer of SplitMix64, after which every bit depends on all of the input's. */
static uint64_t mix(uint64_t hash) {
    hash = (hash ^ hash >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    hash = (hash ^ hash >> 27) * UINT64_C(0x94d049bb133111eb);
    return hash ^ hash >> 31;
}

static uint64_t tagged(enum value_tag tag, uint64_t content) {
    return mix(mix(tag + 1) ^ content);
}

static uint64_t hash_value(struct value value) {
    uint64_t bits;
    switch (value.tag) {
    case VALUE_FALSE:
    case VALUE_TRUE:
        return tagged(VALUE_INTEGER, value.tag == VALUE_TRUE);
    case VALUE_INTEGER:
        return tagged(VALUE_INTEGER, (uint64_t)value.integer);
    case VALUE_FLOAT:
        memcpy(&bits, &(double){value.real}, sizeof bits);
        return tagged(VALUE_FLOAT, bits);
    case VALUE_TEXT:
    case VALUE_JSON:
    case VALUE_MASKED:
    case VALUE_MASKED_CHANGED:
        return tagged(VALUE_TEXT, slice_hash(value.bytes));
    case VALUE_BYTES:
    case VALUE_ARRAY:
        return tagged(value.tag, slice_hash(value.bytes) + (uint64_t)value.integer);
    default:
        return tagged(VALUE_NULL, 0);
    }
}

uint64_t digest_key(const struct relation *table) {
    uint64_t key = 0;
    for (size_t i = 0; i < table->column_count && i < 64; i++)
        key |= (uint64_t)(table->columns[i].key != 0) << i;
    return key;
}

uint64_t digest_hash(struct slice row, uint64_t key) {
    uint64_t hash = 0, key_hash = 0, rest = key;
    for (struct bytes in = bytes_of(row); bytes_left(&in); rest >>= 1) {
        uint64_t value = hash_value(value_read(&in));
        hash = mix(hash + value);
        key_hash = rest & 1 ? mix(key_hash + value) : key_hash;
    }
    return key ? hash - hash % DIGEST_BUCKETS + key_hash % DIGEST_BUCKETS : hash;
}

static void change(struct digest *digest, uint64_t hash, uint64_t amount) {
    uint64_t *sum = &digest->sums[hash % DIGEST_BUCKETS];
    digest->nonzero_buckets -= *sum != 0;
    *sum += amount;
    digest->nonzero_buckets += *sum != 0;
}

void digest_add(struct digest *digest, uint64_t hash) {
    change(digest, hash, hash);
}

void digest_remove(struct digest *digest, uint64_t hash) {
    change(digest, hash, -hash);
}

bool digest_differs(const struct digest *digest, uint64_t hash) {
    return digest->sums[hash % DIGEST_BUCKETS] != 0;
}
