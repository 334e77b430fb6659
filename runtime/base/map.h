/* The one hash map, on uthash. It copies each key, and holds each value in place, so a value's
 * address stays the same until it is removed. A map has keys of one sort: bytes or numbers. It
 * belongs to one thread at a time. */
#pragma once

#include "runtime/base/buffer.h"

/* A zeroed one is empty. */
struct map {
    struct map_entry *entries;
};

/* The value of a key, or NULL. */
void *map_find(const struct map *map, struct slice key);
void *map_find_number(const struct map *map, uint64_t key);
/* The value of a key. If there is none, this adds a zeroed one of `size` bytes. */
void *map_put(struct map *map, struct slice key, size_t size) __attribute__((returns_nonnull));
void *map_put_number(struct map *map, uint64_t key, size_t size) __attribute__((returns_nonnull));
struct slice map_key(const void *value);
size_t map_count(const struct map *map);

/* Neither frees what a value points to. map_remove accepts NULL. */
void map_remove(struct map *map, void *value);
void map_clear(struct map *map);

void *map_first(const struct map *map);
void *map_next(const void *value);

/* Each value, oldest first, as a pointer to `type`. The body may remove `value`, but no other. */
#define MAP_EACH(type, value, map)                                                                 \
    for (__typeof__(type) *(value) = map_first(map), *value##_next;                                \
         (value) && (value##_next = map_next(value), true); (value) = value##_next)

enum { MAP_CACHE_CAPACITY = 1024 };

/* A map from numbers that keeps only its newest MAP_CACHE_CAPACITY keys. A zeroed one is empty. */
struct map_cache {
    struct map map;
    uint64_t last_key;
    void *last_value;
};

static inline void *map_cache_find(struct map_cache *cache, uint64_t key) {
    if (cache->last_key != key) {
        cache->last_key = key;
        cache->last_value = map_find_number(&cache->map, key);
    }
    return cache->last_value;
}

/* Adds a key that map_cache_find did not find. Its value is zeroed, unless the cache is full: then
 * it is the oldest key's value as it stands, for the caller to free or to use again. */
void *map_cache_add(struct map_cache *cache, uint64_t key, size_t size)
    __attribute__((returns_nonnull));
/* As map_clear. */
void map_cache_clear(struct map_cache *cache);
