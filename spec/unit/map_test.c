/* The map and the cache, against plain arrays. */
#undef NDEBUG
#include <assert.h>

#include "runtime/base/map.h"

enum { KEYS = 20000 };

static void keeps_numbers_in_order(void) {
    struct map map = {0};
    for (uint64_t i = 0; i < KEYS; i++)
        *(uint64_t *)map_put_number(&map, i << 40, sizeof i) += i;
    MAP_EACH (uint64_t, value, &map)
        if (*value % 3)
            map_remove(&map, value);
    uint64_t expected = 0;
    MAP_EACH (const uint64_t, value, &map) {
        assert(*value == expected && map_put_number(&map, expected << 40, sizeof *value) == value);
        assert(!map_find_number(&map, (expected + 1) << 40));
        expected += 3;
    }
    assert(map_count(&map) == (KEYS + 2) / 3 && expected >= KEYS);
    map_clear(&map);
    assert(!map_count(&map) && !map_find_number(&map, 0));
}

static void copies_keys_whole(void) {
    struct map set = {0};
    char key[] = "a\0b";
    void *first = map_put(&set, (struct slice){key, 3}, 0);
    key[2] = 'c';
    assert(!map_find(&set, (struct slice){key, 3}) && !map_find(&set, slice_of("a")));
    assert(map_find(&set, (struct slice){"a\0b", 3}) == first);
    assert(slice_equal(map_key(first), (struct slice){"a\0b", 3}));
    map_clear(&set);
}

static void caches_only_the_newest(void) {
    struct map_cache cache = {0};
    for (uint64_t key = 0; key < KEYS; key++) {
        assert(!map_cache_find(&cache, key));
        uint64_t *value = map_cache_add(&cache, key, sizeof *value);
        assert(*value == (key < MAP_CACHE_CAPACITY ? 0 : key - MAP_CACHE_CAPACITY));
        *value = key;
        assert(map_cache_find(&cache, key) == value);
    }
    for (uint64_t key = 0; key < KEYS; key++) {
        const uint64_t *value = map_cache_find(&cache, key);
        assert(key < KEYS - MAP_CACHE_CAPACITY ? !value : value && *value == key);
    }
    map_cache_clear(&cache);
    assert(!map_cache_find(&cache, KEYS - 1));
}

int main(void) {
    keeps_numbers_in_order();
    copies_keys_whole();
    caches_only_the_newest();
    return 0;
}
