#include "runtime/script/heap.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Freed blocks are kept in bins by size. The sizes in a bin are those that malloc rounds up to the
 * same block, which holds 8 bytes less than a multiple of 16. The checked build keeps no blocks, so
 * that AddressSanitizer sees every allocation and every free. */
enum { STEP = 16, SLACK = 8, BIN_COUNT = 66, MOST_KEPT = 4 << 20 };
#ifdef MOONTAIL_FAULTS
enum { LARGEST_KEPT = 0 };
#else
enum { LARGEST_KEPT = (BIN_COUNT - 1) * STEP + SLACK };
#endif

struct spare {
    struct spare *next;
};

/* All scripts run on one thread, and share these. */
static struct spare *spares[BIN_COUNT];
static size_t kept;

static size_t bin_of(size_t size) {
    return (size + STEP - SLACK - 1) / STEP;
}

static size_t room_of(size_t bin) {
    return bin * STEP + SLACK;
}

void heap_trim(void) {
    for (size_t bin = 0; bin < BIN_COUNT; bin++) {
        for (struct spare *spare; (spare = spares[bin]);) {
            spares[bin] = spare->next;
            free(spare);
        }
    }
    kept = 0;
}

static void *take_spare(size_t size) {
    size_t bin = bin_of(size);
    struct spare *spare = size <= LARGEST_KEPT ? spares[bin] : NULL;
    if (spare) {
        spares[bin] = spare->next;
        kept -= room_of(bin);
    }
    return spare;
}

static bool keep_spare(void *block, size_t size) {
    if (size > LARGEST_KEPT || kept > MOST_KEPT)
        return false;
    size_t bin = bin_of(size);
    struct spare *spare = block;
    spare->next = spares[bin];
    spares[bin] = spare;
    kept += room_of(bin);
    return true;
}

static void *take(size_t size) {
    void *spare = take_spare(size);
    return spare ? spare : malloc(size <= LARGEST_KEPT ? room_of(bin_of(size)) : size);
}

static void give_back(void *block, size_t size) {
    if (kept > MOST_KEPT)
        heap_trim();
    if (!keep_spare(block, size))
        free(block);
}

static void *resize(void *block, size_t old_size, size_t new_size) {
    if (old_size > LARGEST_KEPT && new_size > LARGEST_KEPT)
        return realloc(block, new_size);
    void *moved = take(new_size);
    if (moved) {
        memcpy(moved, block, old_size < new_size ? old_size : new_size);
        give_back(block, old_size);
    }
    return moved;
}

__attribute__((noinline)) static void *allocate_in_general(struct heap *heap, void *block,
                                                           size_t old_size, size_t new_size) {
    if (!block)
        old_size = 0; /* Lua passes the type of the new object instead */
    if (new_size == 0) {
        if (block)
            give_back(block, old_size);
        heap->used -= old_size;
        return NULL;
    }
    if (new_size > heap->limit - (heap->used - old_size))
        return NULL;
    block = block ? resize(block, old_size, new_size) : take(new_size);
    if (block)
        heap->used += new_size - old_size;
    return block;
}

/* Nearly every call takes or returns a spare, and is done here without calling anything. */
void *heap_allocate(void *data, void *block, size_t old_size, size_t new_size) {
    struct heap *heap = data;
    if (!block && new_size && new_size <= heap->limit - heap->used) {
        void *spare = take_spare(new_size);
        if (spare) {
            heap->used += new_size;
            return spare;
        }
    } else if (block && !new_size && keep_spare(block, old_size)) {
        heap->used -= old_size;
        return NULL;
    }
    return allocate_in_general(heap, block, old_size, new_size);
}
