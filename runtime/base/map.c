#include "runtime/base/map.h"

#define uthash_malloc memory_alloc
#include <uthash.h>

/* The key's bytes follow the value. */
struct map_entry {
    UT_hash_handle hh;
    _Alignas(max_align_t) char value[];
};

static struct map_entry *entry_of(const void *value) {
    return CONTAINER_OF(value, struct map_entry, value);
}

static void *value_of(struct map_entry *entry) {
    return entry ? entry->value : NULL;
}

/* uthash picks a bucket by the low bits, so the high ones are folded into them. */
static unsigned hash_bytes(struct slice key) {
    uint64_t hash = slice_hash(key);
    return (unsigned)(hash ^ hash >> 32);
}

static unsigned hash_number(uint64_t key) {
    return (unsigned)((key ^ key >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static inline void *find(const struct map *map, const void *key, size_t size, unsigned hash) {
    struct map_entry *entry;
    HASH_FIND_BYHASHVALUE(hh, map->entries, key, size, hash, entry);
    return value_of(entry);
}

static void *find_bytes(const struct map *map, struct slice key, unsigned hash) {
    return find(map, key.size ? key.data : "", key.size, hash);
}

static void *insert(struct map *map, struct map_entry *entry, size_t value_size, struct slice key,
                    unsigned hash) {
    char *copy = entry->value + value_size;
    if (key.size)
        memcpy(copy, key.data, key.size);
    HASH_ADD_KEYPTR_BYHASHVALUE(hh, map->entries, copy, key.size, hash, entry);
    return entry->value;
}

static void *add(struct map *map, size_t value_size, struct slice key, unsigned hash) {
    struct map_entry *entry = memory_alloc(sizeof *entry + value_size + key.size);
    return insert(map, entry, value_size, key, hash);
}

static void detach(struct map *map, struct map_entry *entry) {
    HASH_DELETE(hh, map->entries, entry);
}

static struct slice bytes_of_number(const uint64_t *key) {
    return (struct slice){(const char *)key, sizeof *key};
}

void *map_find(const struct map *map, struct slice key) {
    return find_bytes(map, key, hash_bytes(key));
}

void *map_find_number(const struct map *map, uint64_t key) {
    return find(map, &key, sizeof key, hash_number(key));
}

void *map_put(struct map *map, struct slice key, size_t size) {
    unsigned hash = hash_bytes(key);
    void *value = find_bytes(map, key, hash);
    return value ? value : add(map, size, key, hash);
}

void *map_put_number(struct map *map, uint64_t key, size_t size) {
    void *value = map_find_number(map, key);
    return value ? value : add(map, size, bytes_of_number(&key), hash_number(key));
}

struct slice map_key(const void *value) {
    return (struct slice){entry_of(value)->hh.key, entry_of(value)->hh.keylen};
}

size_t map_count(const struct map *map) {
    return HASH_COUNT(map->entries);
}

void map_remove(struct map *map, void *value) {
    if (!value)
        return;
    detach(map, entry_of(value));
    free(entry_of(value));
}

void map_clear(struct map *map) {
    struct map_entry *entry = map->entries;
    HASH_CLEAR(hh, map->entries);
    for (struct map_entry *next; entry; entry = next) {
        next = entry->hh.next;
        free(entry);
    }
}

void *map_first(const struct map *map) {
    return value_of(map->entries);
}

void *map_next(const void *value) {
    return value_of(entry_of(value)->hh.next);
}

void *map_cache_add(struct map_cache *cache, uint64_t key, size_t size) {
    struct map *map = &cache->map;
    cache->last_key = key;
    if (map_count(map) < MAP_CACHE_CAPACITY)
        return cache->last_value = add(map, size, bytes_of_number(&key), hash_number(key));
    struct map_entry *oldest = map->entries;
    detach(map, oldest);
    return cache->last_value = insert(map, oldest, size, bytes_of_number(&key), hash_number(key));
}

void map_cache_clear(struct map_cache *cache) {
    map_clear(&cache->map);
    *cache = (struct map_cache){0};
}
