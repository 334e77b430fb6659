/* A binary search for where a key belongs, even if it is absent or repeated, which bsearch cannot
 * tell. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How many items of a sorted array come before `key`. */
static inline size_t sorted_count_before(const void *items, size_t count, size_t size,
                                         const void *key,
                                         bool (*is_before)(const void *item, const void *key)) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (is_before((const char *)items + middle * size, key))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
